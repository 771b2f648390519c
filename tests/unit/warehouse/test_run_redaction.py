"""The masking of erased users' IDs in a row of `runs`."""

import json

import pytest

from semgen.warehouse.run_redaction import UserRedactor


def build_run(message=None, where=None, users=None):
    config = {
        "clicks": {"where": where, "columns": {"user_id": "visitor"}},
        "users": {"columns": {"user_id": "account_no"}},
        "pools": {"main": {"k": 20, "users": users}},
    }
    return {
        "error": message,
        "warnings": [message] if message else [],
        "failed_pools": {"main": message} if message else {},
        "config": json.dumps(config),
    }


@pytest.mark.parametrize(
    ("user_id", "message", "expected"),
    [
        ("20", "User '20' has 120 of 200 clicks.", "User '***' has 120 of 200 clicks."),
        ("20", "Most clicks are from user 20.", "Most clicks are from user ***."),
        ("20", "Drift: users is 20; it can't be 20.", "Drift: users is 20; it can't be 20."),
        ("1.2E+11", "The table has the ID '1.2E+11'.", "The table has the ID '***'."),
        ("\\N", "User '\\\\N' is a placeholder.", "User '***' is a placeholder."),
        ("ann", "User ann@shop.example, or joann", "User ann@shop.example, or joann"),
        ("f" * 128, f"User '{'f' * 80}'", "User '***'"),
        (".*", "User 'ann'", "User 'ann'"),
    ],
)
def test_messages_lose_only_the_id(user_id, message, expected):
    assert UserRedactor([user_id]).redact_run(build_run(message)) == build_run(expected)


@pytest.mark.parametrize(
    ("user_id", "predicate", "expected"),
    [
        ("20", "user_id IN (2,20,201)", "user_id IN (2,***,201)"),
        ("20", "visitor <> 20", "visitor <> ***"),
        ("20", "account_no = 20", "account_no = ***"),
        ("20", "clicks > 20", "clicks > 20"),
        ("O'Brien", r"user_id IN ('O''Brien', 'O\'Brien')", "user_id IN ('***', '***')"),
        ("李雷", "user_id = '李雷'", "user_id = '***'"),
    ],
)
def test_the_config_loses_the_id_only_in_predicates_on_users(user_id, predicate, expected):
    redacted = UserRedactor([user_id]).redact_run(build_run(where=predicate, users=predicate))
    assert redacted == build_run(where=expected, users=expected)
