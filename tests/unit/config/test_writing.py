import pytest
import yaml

from semgen.config.parsing import parse_yaml
from semgen.config.writing import dump_commented_yaml


@pytest.mark.parametrize(
    "parse", [yaml.safe_load, lambda text: parse_yaml(text, "test")], ids=["pyyaml", "semgen"]
)
def test_strings_round_trip(parse):
    texts = ["no", "007", "1e3", ".5", "null", "a: b #c", "x\ny", "\t", "'\"\\", "商品", "\x85", ""]
    texts += ["y", "on", "~", "<<", "=", "1:30", "2026-01-02", "a?b", "a:", "\u2028", "long " * 60]
    settings = {
        "a": dict.fromkeys(texts, texts),
        "b": {str(index): text for index, text in enumerate(texts)},
    }
    assert parse(dump_commented_yaml(settings, {"a": "note", "b.0": "note"})) == settings


def test_comments_follow_their_keys():
    settings = {"clicks": {"names": ["a", "b c"], "where": None, "options": {}}, "output": "./out"}
    keys = ("clicks", "clicks.names", "clicks.where", "clicks.options")
    assert dump_commented_yaml(settings, {key: f"on {key}" for key in keys}).splitlines() == [
        "clicks:  # on clicks",
        '  names: [a, "b c"]  # on clicks.names',
        "  where: null  # on clicks.where",
        "  options: {}  # on clicks.options",
        "output: ./out",
    ]
