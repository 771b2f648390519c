"""Extracts the steps that a page tells its reader to take."""

import re
from dataclasses import dataclass

from tests.support.manual import ROOT, parse_page

README, GETTING_STARTED = ROOT / "README.md", ROOT / "docs" / "getting-started.md"
_ASSIGNMENT = re.compile(r"[A-Z_]+=")
_CRON_SCHEDULE = re.compile(r"(?:[\d*,/-]+ +){5}")
_LANGUAGES_WITHOUT_STEPS = ("mermaid", "text")


@dataclass(frozen=True)
class Step:
    """A command, or a YAML edit of the config, from a code block in `language`."""

    language: str
    text: str


def list_steps(page):
    """Return the steps of `page` in order. A code block in an unknown language is an error.

    A `console` block has `semgen` commands and their output, and an `sh` block has other commands.
    A `crontab` block gives a shell script for each entry, with the block's variables.
    """
    steps = []
    for token in parse_page(page):
        if token.type == "fence" and token.info not in _LANGUAGES_WITHOUT_STEPS:
            steps += [Step(token.info, text) for text in _split_block(token.info, token.content)]
    return steps


def _split_block(language, content):
    lines = content.splitlines()
    match language:
        case "sh" | "yaml":
            return [content]
        case "console":
            return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        case "crontab":
            assignments = [line for line in lines if _ASSIGNMENT.match(line)]
            entries = [line for line in lines if line not in assignments]
            commands = [entry[_CRON_SCHEDULE.match(entry).end() :] for entry in entries]
            return ["\n".join([*assignments, command]) for command in commands]
    raise ValueError(f"No test executes a code block in the language {language!r}.")
