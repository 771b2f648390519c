import re

import pytest

from tools.reference.cli import collect_commands

COMMANDS = collect_commands()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_the_command_and_each_option_in_a_sentence(name):
    command = COMMANDS[name]
    texts = {name: command.help} | {option.name: option.help for option in command.params}
    # A default alone, or a label of under four words, explains nothing.
    sentence = re.compile(r"(?!Default)[A-Z]\S*( \S+){3,}\.")
    assert [key for key, text in texts.items() if not sentence.fullmatch(text or "")] == []


def test_every_command_with_a_result_has_a_json_option():
    has_json = {
        name: any("--json" in option.opts for option in command.params)
        for name, command in COMMANDS.items()
    }
    assert [name for name in COMMANDS if not has_json[name]] == ["semgen demo"]
