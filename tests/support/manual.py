"""Finds the broken links, unknown config keys and invalid commands in a Markdown page."""

import re
import shlex
from functools import cache
from itertools import pairwise, product
from pathlib import Path
from urllib.parse import unquote, urlsplit

import typer
import yaml
from markdown_it import MarkdownIt

from semgen.cli import build_app
from semgen.errors import InputError
from tools.reference.settings import ANY_NAME, collect_settings, iterate_settings

ROOT = Path(__file__).parents[2]
_FILE_SUFFIX = re.compile(r"\.(parquet|csv|jsonl?|yaml|db|safetensors|py|md|html)$")
# The pages' examples of nested source columns, which look like keys.
_SOURCE_COLUMNS = {"items.item_id", "items.price"}
_COMMAND = re.compile(r"(?:^|[\s/])(?:semgen|jobs/submit\.py) (?=[a-z]|--help)")


def parse_page(page):
    """Return the block and inline tokens of `page`."""
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`, and its explicit ones."""
    tokens, anchors = parse_page(page), []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            suffixes = ("", *(f"-{index}" for index in range(1, len(anchors) + 1)))
            anchors.append(next(slug + end for end in suffixes if slug + end not in anchors))
    return anchors + _list_html_attributes(tokens, "id|name")


def find_broken_links(page):
    """Return the relative links and images of `page` whose file or anchor is missing."""
    tokens = parse_page(page)
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
    broken = []
    for target in [*filter(None, targets), *_list_html_attributes(tokens, "href|src|srcset")]:
        url = urlsplit(target)
        if url.scheme or url.netloc:
            continue
        file, anchor = page.parent / unquote(url.path or page.name), unquote(url.fragment)
        has_headings = anchor and file.suffix == ".md"
        if not file.exists() or (has_headings and anchor not in list_anchors(file)):
            broken.append(target)
    return broken


def find_unknown_keys(page):
    """Return the unknown config keys in the code spans, YAML and `--set` options of `page`.

    A code span names a key if it is a dotted name that starts with a section, or `name: value`.
    """
    settings, paths, unknown = collect_settings(), [], []
    names = {key.rpartition(".")[2] for key, _ in iterate_settings(settings)}
    for token in parse_page(page):
        if token.type == "fence" and token.info == "yaml":
            paths += _list_key_paths(yaml.safe_load(token.content))
        if token.type in ("fence", "code_inline"):
            keys = re.findall(r"--set[ =]['\"]?([a-z_][\w.]*)=", token.content)
            paths += [key.split(".") for key in keys if not key.startswith("key.")]
        if token.type != "code_inline":
            continue
        if match := re.match(r"([a-z_]+)((?:\.[\w*<>-]+)+)", token.content):
            if match[1] in settings and not _is_other_dotted_name(match[0]):
                paths.append(match[0].split("."))
        elif (match := re.match(r"([a-z_]+): \S", token.content)) and match[1] not in names:
            unknown.append(match[1])
    return unknown + [".".join(path) for path in paths if not _has_key(settings, path)]


def find_invalid_commands(page):
    """Return each `semgen` command of `page` that the CLI rejects, with the reason.

    `[--option]` counts as given, and each alternative of `a|b` is tried. A command in a code span
    may leave out required options.
    """
    invalid = []
    for token in parse_page(page):
        for line in _list_command_lines(token):
            words = shlex.split(re.sub(r"\[(--[^\]]*)\]", r"\1", line), comments=True)
            choices = [word.split("|") for word in words if word not in ("...", "…")]
            for arguments in product(*choices):
                if reason := _find_parse_error(list(arguments), token.type == "code_inline"):
                    invalid.append(f"semgen {line}: {reason}")
    return invalid


def _list_html_attributes(tokens, names):
    html = "".join(token.content for token in tokens if token.type.startswith("html"))
    return re.findall(rf'\b(?:{names})="([^"]+)"', html)


def _is_other_dotted_name(name):
    """Return whether `name` is a file, a source column, or one of semgen's modules."""
    module = ROOT / "semgen" / f"{name.replace('.', '/')}.py"
    return bool(_FILE_SUFFIX.search(name)) or name in _SOURCE_COLUMNS or module.exists()


def _list_key_paths(value, prefix=()):
    if not isinstance(value, dict) or not value:
        return [prefix] if prefix else []
    return [path for key in value for path in _list_key_paths(value[key], (*prefix, str(key)))]


def _has_key(settings, path):
    key, *rest = path
    if (setting := settings.get(key) or settings.get(ANY_NAME)) is None:
        return key == "*" and bool(settings)
    return not rest or setting.is_mapping or _has_key(setting.children, rest)


def _list_command_lines(token):
    """Return the arguments of each `semgen` command in the code `token`, up to a shell operator."""
    lines = token.content.replace("\\\n", " ").splitlines()
    if token.type == "code_inline":
        lines = [line for line in lines if line.startswith("semgen ")]
    elif token.type == "fence" and token.info in ("console", "text"):
        lines = [line for line in lines if line.startswith("$ ")]
    elif token.type != "fence" or token.info not in ("", "sh", "bash", "shell", "cron", "crontab"):
        return []
    commands = [
        part
        for line in lines
        for part in re.split(r" (?:&&|\|\||\||;) ", re.sub(r"(^|\s)#.*", "", line))
    ]
    matches = (_COMMAND.search(command) for command in commands)
    return [re.split(r" \d?>", match.string[match.end() :])[0] for match in matches if match]


@cache
def _build_command():
    return typer.main.get_command(build_app())


def _find_parse_error(arguments, may_be_incomplete):
    command = _build_command()
    while arguments and arguments[0] in getattr(command, "commands", ()):
        command = command.commands[arguments.pop(0)]
    if hasattr(command, "commands"):
        is_complete = arguments == ["--help"] or (may_be_incomplete and not arguments)
        return None if is_complete else "no such command"
    try:
        command.make_context("semgen", [word for word in arguments if word != "--help"])
    except (typer.TyperException, InputError) as error:
        is_missing = type(error).__name__ == "MissingParameter"
        if not (is_missing and (may_be_incomplete or "--help" in arguments)):
            return str(error) or type(error).__name__
    return None
