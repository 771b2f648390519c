"""Credentials reach no message, log or stored config."""

import json
import subprocess
import sys

import pytest

from semgen import redaction
from semgen.config.loading import apply_overrides, validate_config
from semgen.errors import InputError
from semgen.redaction import redact_arguments, redact_text, register_secrets
from tests.support.cli import run_cli

BASE = {"clicks": {"source": "a"}, "items": {"source": "b"}, "output": "out"}
ARGUMENTS = {"width": 8, "pad_token": "<pad>", "tokenizer": "bpe", "num_tokens": 1_000_000}


@pytest.fixture(autouse=True)
def isolate_registered_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_registered_secrets", set())


@pytest.mark.parametrize(
    "override",
    [
        "spark.fs.s3a.secret.key:hunter2",
        "spark.fs.s3a.secret.key:hunter2==",
        "spark.fs.s3a.secret.key hunter2",
        "mlflow.tracking_uri:https://host?token=hunter2",
        "spark={fs.s3a.secret.key:hunter2}",
    ],
)
def test_a_mistyped_override_is_refused_without_its_value(override, tmp_path):
    with pytest.raises(InputError, match=r"--set (spark|mlflow)") as raised:
        validate_config(apply_overrides(BASE, [override]), tmp_path)
    assert "hunter2" not in str(raised.value)


def test_a_category_in_an_override_may_contain_a_colon():
    settings = apply_overrides({}, ["pools.main.boosts.Home: Garden=2"])
    assert settings == {"pools": {"main": {"boosts": {"Home: Garden": 2}}}}


def test_a_value_in_a_separate_argument_is_not_echoed():
    result = run_cli("run", "--set", "spark.fs.s3a.secret.key", "hunter2")
    assert (result.returncode, "key.path=value" in result.stderr) == (2, True)
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("name", ["token", "access_token", "X-Amz-Signature", "apiKey", "sig"])
def test_a_query_that_a_server_quotes_is_masked(name):
    text = f"Max retries exceeded with url: /api?page=2&{name}=hunter2 (refused)"
    assert redact_text(text) == text.replace("hunter2", "***")


def test_the_credentials_of_uris_are_masked_wherever_they_are_quoted(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://host/?mode=strict&token=first%2Fsecret")
    register_secrets({"spark": {"spark.jars": "https://a:second@x/a.jar,ftp://b:thirdone@y/b.jar"}})
    assert redact_text("strict first/secret second thirdone") == "strict *** *** ***"


def test_a_models_arguments_are_stored_without_credentials(tmp_path):
    secrets = {"api_token": "hunter2", "hub": [{"apiKey": "hunter2", "url": "s3://a:hunter2@b"}]}
    model = {"source": "./model", "architecture": "a:B", "arguments": ARGUMENTS | secrets}
    config = validate_config(BASE | {"model": model}, tmp_path)
    stored = config.dump_redacted()["model"]["arguments"]
    assert "hunter2" not in json.dumps(stored)
    assert ARGUMENTS.items() <= stored.items()
    assert redact_arguments(config.model.arguments) == stored
    register_secrets(config.model_dump())
    assert redact_text("invalid token hunter2") == "invalid token ***"


@pytest.mark.parametrize(
    "arguments",
    [
        {"hf_key": "hunter2"},
        {"key": "hunter2"},
        {"api_tokens": ["hunter2"]},
        {"headers": {"X-Auth": "hunter2"}},
        {"openai_key": "sk-hunter2-0123456789"},
        {"token_value": "hunter2-0123456789"},
    ],
)
def test_a_credential_is_masked_under_other_names(arguments):
    assert "hunter2" not in json.dumps(redact_arguments(arguments))


def test_ordinary_arguments_are_unchanged():
    arguments = {
        "padding_token": "<pad>",
        "item_token": "<|item_begin|>",
        "separator_token": 151665,
        "second_pass": "dense",
        "embedding_key": "item_embeddings",
        "tokenizer": "Qwen/Qwen2.5-0.5B",
    }
    assert redact_arguments(arguments) == arguments


def test_an_account_name_is_not_masked_in_messages():
    register_secrets({"spark": {"spark.kubernetes.authenticate.serviceAccountName": "semgen"}})
    assert redact_text("Run `semgen train`") == "Run `semgen train`"


def test_a_login_that_the_jvm_prints_is_masked():
    program = """
import subprocess, threading
from semgen.spark.noise import redirect_jvm_output

with redirect_jvm_output():
    subprocess.run(["echo", "Can't fetch http://ann:hunter2@host/a.jar"])
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr == "Can't fetch http://***@host/a.jar\n"
