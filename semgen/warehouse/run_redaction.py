"""Removes erased users' IDs from the messages and SQL predicates that `runs` stores."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.spark.columns import RUN_ID, USER_ID
from semgen.warehouse.erasure import merge_rows
from semgen.warehouse.store import Store
from semgen.warehouse.tables import RUNS

MASK = "***"
_TEXT_COLUMNS = ("error", "warnings", "failed_pools", "config")
# SQL and Python escape a value by doubling these characters, or by adding a backslash.
_ESCAPE_CHARACTERS = "'\"\\"
_ESCAPES = f"[{re.escape(_ESCAPE_CHARACTERS)}]+"
_QUOTED_LENGTH = 80  # Messages truncate a longer ID.
_USER_MENTION = r"\buser(?!s\b)"


class UserRedactor:
    """Masks `user_ids` where they are whole tokens, however their quotes are escaped."""

    def __init__(self, user_ids: Collection[str]) -> None:
        texts = {*user_ids, *(user_id[:_QUOTED_LENGTH] for user_id in user_ids)}
        patterns = [
            "".join(map(_build_character_pattern, user_id))
            for user_id in sorted(texts, key=len, reverse=True)
        ]
        alternatives = "|".join(patterns) or "(?!)"
        self._token = re.compile(rf"(?<![\w@.-])(?:{alternatives})(?![\w@-]|\.\w)")
        self._quoted = re.compile(rf"""(?<=['"])(?:{alternatives})(?=['"])""")

    @classmethod
    def for_runs(cls, users: DataFrame, runs: Collection[dict[str, Any]]) -> UserRedactor:
        """Build a redactor for those of `users` (user_id, as text) that occur in `runs`."""
        texts: set[str] = set()

        def collect_text(text: str, _: bool) -> str:
            texts.add(re.sub(_ESCAPES, "", text))
            return text

        for run in runs:
            _map_texts(run, collect_text)
        unescaped_id = F.translate(F.substring(USER_ID, 1, _QUOTED_LENGTH), _ESCAPE_CHARACTERS, "")
        occurring = users.where(F.lit("\n".join(texts)).contains(unescaped_id))
        return cls([row[USER_ID] for row in occurring.collect()])

    def redact_run(self, run: dict[str, Any]) -> dict[str, Any]:
        """Return `run`, which has the text columns of `runs`, with the IDs masked."""
        return _map_texts(run, self._redact_text)

    def _redact_text(self, text: str, mentions_user: bool) -> str:
        # In any other text, an unquoted number that equals an ID is a count or a date.
        return (self._token if mentions_user else self._quoted).sub(MASK, text)


def redact_stored_runs(store: Store, users: DataFrame) -> list[str]:
    """Mask the IDs of `users` (user_id, as text) in `runs`; return the changed rows' run IDs."""
    if not store.has_table(RUNS.name):
        return []
    stored = store.read(RUNS.name).select(RUN_ID, *_TEXT_COLUMNS)
    runs = [row.asDict() for row in stored.collect()]
    redactor = UserRedactor.for_runs(users, runs)
    changed = [redacted for run in runs if (redacted := redactor.redact_run(run)) != run]
    if changed:
        assignments = ", ".join(f"{name} = source.{name}" for name in _TEXT_COLUMNS)
        merge_rows(
            store,
            RUNS.name,
            store.spark.createDataFrame(changed, stored.schema),
            f"target.{RUN_ID} = source.{RUN_ID} WHEN MATCHED THEN UPDATE SET {assignments}",
        )
    return [run[RUN_ID] for run in changed]


def _build_character_pattern(character: str) -> str:
    pattern = re.escape(character)
    return rf"[\\{pattern}]?{pattern}" if character in _ESCAPE_CHARACTERS else pattern


def _map_texts(run: dict[str, Any], convert: Callable[[str, bool], str]) -> dict[str, Any]:
    """Apply `convert(text, mentions_user)` to each text of `run` that can contain a user ID."""
    config = json.loads(run["config"])
    sources = filter(None, (config["clicks"], config.get("users")))
    id_columns = (re.escape(source["columns"]["user_id"]) for source in sources)
    mention = re.compile("|".join([_USER_MENTION, *id_columns]), re.IGNORECASE)

    def convert_message(text: str) -> str:
        mentions_user = bool(mention.search(text))
        return convert(text, mentions_user) if mentions_user or re.search(_ESCAPES, text) else text

    predicates = [
        (config["clicks"], "where"),
        *((pool, "users") for pool in config["pools"].values()),
    ]
    for section, key in predicates:
        if section[key] and mention.search(section[key]):
            section[key] = convert(section[key], True)
    return run | {
        "error": run["error"] and convert_message(run["error"]),
        "warnings": run["warnings"] and [convert_message(text) for text in run["warnings"]],
        "failed_pools": run["failed_pools"]
        and {pool: convert_message(text) for pool, text in run["failed_pools"].items()},
        "config": run["config"] if config == json.loads(run["config"]) else json.dumps(config),
    }
