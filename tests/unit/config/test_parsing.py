import pytest

from semgen.config.parsing import parse_yaml
from semgen.errors import InputError


def test_scalars_and_merges_follow_yaml_1_1():
    text = "a: &a {k: 1}\nb: {<<: *a, where:}\nc: [yes, n, 010, 1e3]"
    expected = {"a": {"k": 1}, "b": {"k": 1, "where": None}, "c": [True, "n", 8, "1e3"]}
    assert parse_yaml(text, "test") == expected


@pytest.mark.parametrize("text", ["{k: 1, k: 2}", "{<<: {a: 1}, k: 1, k: 2}", "{1: a, '1': b}"])
def test_duplicate_keys_are_rejected(text):
    with pytest.raises(InputError, match=r"line 1 .* is set twice"):
        parse_yaml(text, "test")


@pytest.mark.parametrize(
    "value",
    [
        *(f"{prefix}hunter2" for prefix in ("*", "*'", "!", "!'", "@", "%", "|", '"', "a: ")),
        *(f"!!{tag} hunter2" for tag in ("int", "float", "bool", "timestamp")),
        "hunter2\npassword: hunter2",
    ],
)
def test_errors_do_not_quote_values(value, recwarn):
    with pytest.raises(InputError, match="not valid YAML") as raised:
        parse_yaml(f"password: {value}", "test")
    assert "hunter2" not in str(raised.value)
    assert not recwarn
