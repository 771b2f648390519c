"""Loads the `.inter.json` and `.index.json` pairs of LETTER and MiniOneRec."""

import datetime as dt
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, TypeAdapter, ValidationError

from semgen.errors import InputError
from semgen.loaders.destination import CLICKS_FILE, ITEMS_FILE, LoadResult, create_staging_directory
from semgen.spark.columns import ITEM_ID, SID, TS, USER_ID

# The files have no timestamps, so each user's clicks are placed a minute apart from START.
START = dt.datetime(2020, 1, 1, tzinfo=dt.UTC)


class _ItemDetails(BaseModel):
    title: str | None = None


def load_letter(inter: Path, index: Path, out: Path, item: Path | None = None) -> LoadResult:
    """Convert LETTER's files to clicks and items tables in the directory `out`.

    `inter` has each user's history, `index` each item's SID tokens, and `item` is the optional
    `.item.json` with the titles.
    """
    histories = _read_json_mapping(
        inter, list[int | str], '{"0": [12, 7], …}, the items of each user'
    )
    sids = _read_json_mapping(
        index, list[str], '{"12": ["<a_183>", "<b_70>"], …}, the tokens of each item'
    )
    rows = [
        (user, str(item_id), START + dt.timedelta(minutes=position))
        for user, history in histories.items()
        for position, item_id in enumerate(history)
    ]
    if not rows:
        raise InputError(f"{inter} contains no clicks. Is it the .inter.json file?")
    if unknown_ids := {row[1] for row in rows} - sids.keys():
        raise InputError(
            f"{len(unknown_ids):,} items of {inter}, such as '{min(unknown_ids)}', are not in "
            f"{index}.\nGive the two files of one data set."
        )
    items: dict[str, Any] = {
        ITEM_ID: list(sids),
        SID: ["".join(tokens) for tokens in sids.values()],
    }
    if item:
        details = _read_json_mapping(item, _ItemDetails, '{"12": {"title": "…"}, …}')
        items["text"] = pa.array(
            [details.get(item_id, _ItemDetails()).title for item_id in sids], pa.string()
        )
    with create_staging_directory(out) as directory:
        columns = [pa.array(column) for column in zip(*rows, strict=True)]
        pq.write_table(pa.table(columns, [USER_ID, ITEM_ID, TS]), directory / CLICKS_FILE)
        pq.write_table(pa.table(items), directory / ITEMS_FILE)
    return LoadResult(out, len(rows), len(sids))


def _read_json_mapping(path: Path, value_type: Any, example: str) -> dict[str, Any]:
    try:
        return TypeAdapter(dict[str, value_type]).validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = "".join(f" at '{key}'" for key in first_error["loc"][:1])
        raise InputError(
            f"Can't use {path}{location}: {first_error['msg']}.\nGive a file of the form {example}."
        ) from None
