"""The local model cache, starting from an entry that release 0.1.0 wrote."""

import datetime as dt
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from semgen import api
from semgen.registry.cache import ModelCache
from semgen.registry.versions import ModelVersion
from semgen.run_date import RunDate

RELEASED_CACHE = Path(__file__).parents[2] / "data/format-1-external/cached-models/semgen-given"
MANIFEST = Path("98740d6fc83a", "note.json")
RUN_DATE = RunDate(dt.date(2026, 3, 31), "UTC")


@pytest.fixture
def cache(tmp_path):
    config_file = tmp_path / "semgen.yaml"
    config_file.write_text("{clicks: {source: a.csv}, items: {source: b.csv}, output: tables}")
    cache = ModelCache(api.load_config(config_file), "semgen-given")
    shutil.copytree(RELEASED_CACHE, cache.directory)
    return cache


@pytest.fixture
def version():
    fields = json.loads((RELEASED_CACHE / MANIFEST).read_text())["version"]
    return ModelVersion(**fields | {"cutoff": dt.datetime.fromisoformat(fields["cutoff"])})


def build_run_date(offset_days):
    return RunDate(RUN_DATE.date + dt.timedelta(days=offset_days), "UTC")


def test_store_reuses_released_entry_and_keeps_its_format(cache, version):
    cached_version, model = cache.find(RUN_DATE, None)
    assert cached_version == version
    assert str(cached_version.cutoff) == str(version.cutoff)  # Pool keys hash this text.
    cache.store(version, model, build_run_date(-1))  # A backfill keeps the later run date.
    assert list(cache.directory.iterdir()) == [cache.directory / MANIFEST.parent]
    store_time = re.compile(r'"[\d-]{10} [\d:.]+\+00:00"]}$')
    actual, expected = (
        store_time.subn("", (directory / MANIFEST).read_text())
        for directory in (cache.directory, RELEASED_CACHE)
    )
    assert actual == expected


def test_entries_with_earliest_run_dates_are_evicted(cache, version):
    _, model = cache.find(RUN_DATE, None)
    for number, days in ((2, 2), (3, 1), (4, -1)):
        cache.store(replace(version, number=number), model, build_run_date(days))
    assert cache.find(RUN_DATE, None)[0].number == 2
    assert cache.find(RUN_DATE, version)[0] == version
    assert cache.find(RUN_DATE, replace(version, number=4)) is None


@pytest.mark.parametrize("text", ["", "{}", '{"version": {"name": "a"}, "used": []}'])
def test_corrupt_manifest_is_skipped_and_then_replaced(cache, version, text):
    _, model = cache.find(RUN_DATE, None)
    (cache.directory / MANIFEST).write_text(text)
    assert cache.find(RUN_DATE, None) is None
    cache.store(version, model, RUN_DATE)
    assert cache.find(RUN_DATE, None)[0] == version
