"""Keeps credentials out of logs, the `runs` table and MLflow."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

REDACTED = "***"
_MIN_SECRET_LENGTH = 6  # Replacing a short value, such as `true`, would corrupt a message.
_FREE_FORM_SECTIONS = ("spark", "options")
_SENSITIVE = re.compile(r"secret|pass|pwd|env\.|token|credential|key|auth|sas\b|sig=|cookie", re.I)
# Narrower than _SENSITIVE: a model's `tokenizer`, `padding_token` or `key_size` is no credential.
_CREDENTIAL_NAME = re.compile(
    r"secret|passw|passphrase|pwd|credential|authorization|cookie|(^|[_.-])(auth|sas)$"
    r"|(api|access|account|private|license|auth|bearer|refresh|hf|hub)[_.-]?(key|token)"
    r"|(^|\.)(key|token|pass)$",
    re.I,
)
# Under any other name with `key` or `token`, a credential is recognized by its value.
_AMBIGUOUS_NAME = re.compile(r"(key|token|pass)(?!iz)", re.I)
_CREDENTIAL_VALUE = re.compile(r"(?=.*[A-Z\d])[\w+/=.~:-]{12,}")
_PUBLIC_NAME = re.compile(r"(name|provider|type|endpoint|file|path)$", re.I)
_URI_USERINFO = re.compile(r"(?<=://)[^\s:/@]*:[^\s]*@|(?<=http://)[^\s/]*@|(?<=https://)[^\s/]*@")
_URI_PARAMETERS = re.compile(r"(://[^\s?;]*[?;])[^\s'\"`]+")
# A server's error quotes the request's path and query, without a scheme.
_SENSITIVE_PARAMETER = re.compile(
    rf"([?&;][\w.-]{{0,40}}(?:{_SENSITIVE.pattern}|sig)[\w.-]{{0,40}}=)(?P<value>[^\s&;'\"`]+)",
    re.I,
)

_registered_secrets: set[str] = set()


def register_secrets(config: Mapping[str, Any]) -> None:
    """Make `redact_text` mask the credentials of the dumped `config` from now on."""
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI")
    _registered_secrets.update(find_secrets({**config, "tracking_uri": tracking_uri}))


def redact_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask `secrets`, the registered ones, and the userinfo and parameters of URIs in `text`."""
    for secret in sorted({*secrets, *_registered_secrets}, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return _SENSITIVE_PARAMETER.sub(rf"\1{REDACTED}", _redact_uris(text))


def find_secrets(config: Mapping[str, Any]) -> list[str]:
    """Return the credentials in the dumped `config`, in case an error quotes one."""
    settings = {key: value for key, value in config.items() if key != "pools"}
    secrets = _iterate_secrets(settings, redact_config(settings))
    return [secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH]


def redact_config(value: Any, is_free_form: bool = False) -> Any:
    """Return the dumped config `value` with URI credentials masked.

    Spark settings and reader options are masked entirely if their name or value looks sensitive.
    `is_free_form` is true inside those sections. Stored hashes depend on the result, so it doesn't
    depend on the registered secrets.
    """
    if not isinstance(value, dict):
        return _redact_uris(value) if isinstance(value, str) else value
    redacted: dict[str, Any] = {}
    for key, child in value.items():
        if is_free_form and _SENSITIVE.search(f"{key} {child}"):
            redacted[key] = REDACTED
        elif key == "arguments":
            redacted[key] = redact_arguments(child)
        else:
            redacted[key] = redact_config(child, key in _FREE_FORM_SECTIONS)
    return redacted


def redact_arguments(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Return `value`, the JSON of `model.arguments`, with its credentials masked at any depth.

    `path` has the keys above `value`.
    """
    if isinstance(value, dict):
        return {key: redact_arguments(child, (*path, key)) for key, child in value.items()}
    if isinstance(value, list):
        return [redact_arguments(child, path) for child in value]
    is_credential = any(map(_CREDENTIAL_NAME.search, path))
    if isinstance(value, str):
        if any(map(_AMBIGUOUS_NAME.search, path)) and _CREDENTIAL_VALUE.fullmatch(value):
            return REDACTED
        return REDACTED if is_credential else _redact_uris(value)
    is_long_number = isinstance(value, int) and len(str(value)) >= _MIN_SECRET_LENGTH
    return REDACTED if is_credential and is_long_number else value


def _redact_uris(text: str) -> str:
    return _URI_PARAMETERS.sub(rf"\1{REDACTED}", _URI_USERINFO.sub(f"{REDACTED}@", text))


def _iterate_secrets(value: Any, redacted: Any, name: str = "") -> Iterator[str]:
    """Yield the parts of `value`, the setting `name`, that are masked in `redacted`, its copy."""
    if value == redacted:
        return
    if isinstance(redacted, dict):
        for key, child in redacted.items():
            yield from _iterate_secrets(value[key], child, key)
    elif isinstance(redacted, list):
        for original, child in zip(value, redacted, strict=True):
            yield from _iterate_secrets(original, child, name)
    else:
        text = str(value)
        # `spark.kubernetes.authenticate.driver.serviceAccountName` is masked for its `auth`.
        if redacted == REDACTED and not _PUBLIC_NAME.search(name):
            yield text
        for uri in re.split(r",(?=\w+:/)", text):  # `spark.jars` is a list.
            parts = [login[:-1].split(":", 1)[-1] for login in _URI_USERINFO.findall(uri)]
            parts += [match["value"] for match in _SENSITIVE_PARAMETER.finditer(uri)]
            yield from (*parts, *map(unquote, parts))
