"""The settings that `stats_current` compares."""

import json

import pytest

from semgen import api
from semgen.commands.steps.statistics import compute_settings_digests, describe_compared_settings

OPTIONS = {"sep": ",", "pathGlobFilter": "keys-1*", "fs.s3a.secret.key": "first-secret"}
WHERE = "url <> 'https://shop.example/?page=1'"


def build_config(where=WHERE, **options):
    clicks = {"source": "/clicks.csv", "where": where, "options": OPTIONS | options}
    return api.Config(clicks=clicks, items={"source": "/items.csv"}, output="/out")


def list_changed_keys(writer, config):
    stored, current = describe_compared_settings(writer, config)
    return [key for key, value in current.items() if stored.get(key, value) != value]


@pytest.mark.parametrize(
    ("changes", "expected", "expected_without_digests"),
    [
        ({}, [], []),
        ({"fs.s3a.secret.key": "rotated-secret", "password": "added-secret"}, [], []),
        ({"fs.s3a.endpoint": "http://127.0.0.1:9000"}, [], []),
        ({"sep": ";"}, ["clicks.options"], ["clicks.options"]),
        ({"timestampFormat": "dd/MM/yyyy"}, ["clicks.options"], ["clicks.options"]),
        ({"pathGlobFilter": "keys-2*"}, ["clicks.options"], []),
        ({"where": WHERE.replace("=1", "=2")}, ["clicks.where"], []),
        ({"where": None}, ["clicks.where"], ["clicks.where"]),
    ],
)
def test_changed_settings(changes, expected, expected_without_digests):
    original = build_config()
    earlier_row = {"config": json.dumps(original.dump_redacted())}
    row = earlier_row | {"settings_digests": compute_settings_digests(original)}
    assert "first-secret" not in json.dumps(row)
    assert list_changed_keys(row, build_config(**changes)) == expected
    assert list_changed_keys(earlier_row, build_config(**changes)) == expected_without_digests
