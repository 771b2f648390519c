import datetime as dt
import json
import os
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
import torch

from semgen.core.alpha import AlphaEstimator
from semgen.core.bundle import Bundle
from semgen.core.bundle_format import ITEM_IDS_FILE, BundleContents, ServingData
from semgen.core.catalog import PoolPlan
from semgen.core.file_digests import CorruptFileError
from semgen.core.models.encoder import Architecture
from semgen.core.models.files import (
    NEXT_CLICK_BACKBONES,
    UnknownFormatError,
    load_backbone,
    save_backbone,
)
from semgen.core.models.kinds import MASKED
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from tests.support.problems import build_catalog, build_problem, group_by_user

pytest.importorskip("safetensors")

CUTOFF = dt.datetime(2026, 3, 31, tzinfo=dt.UTC)
SIZES = (6, 5, 4)
ITEM_IDS = [f"item-{item}" for item in range(60)]


@pytest.fixture
def contents():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    problem = build_problem(rng.integers(SIZES, size=(len(ITEM_IDS), 3)).tolist())
    problem.eligible = [item % 3 > 0 for item in range(len(ITEM_IDS))]
    problem.categories = rng.integers(-1, 4, len(ITEM_IDS)).tolist()
    problem.log_ratio = {(code,): code / 4 for code in range(SIZES[0])}
    problem.boost = {(0,): 1.0}
    architecture = Architecture(SIZES, embedded_items=0, width=16)
    backbones = {
        kind: backbone_type(architecture).eval()
        for kind, backbone_type in NEXT_CLICK_BACKBONES.items()
    }
    pools = {
        "main": PoolPlan(PcpSettings(k=5, mmr=0.5), item_filter="pool", log_ratio="log_ratio"),
        "diverse": PoolPlan(RegenSettings(k=4, rounds=2), precision="bfloat16", boost="boost"),
    }
    return BundleContents(backbones, build_catalog(problem), pools)


@pytest.fixture
def bundle_directory(contents, tmp_path):
    contents.save(tmp_path, ITEM_IDS, save_backbone)
    return tmp_path


def decode_pools(contents):
    clicks = Ragged.from_lists([[], [1, 2, 40]])
    requests = Requests(clicks, clicks, dict.fromkeys(contents.pools, torch.ones(2)))
    decoder = BatchDecoder(contents.backbones, contents.catalog, contents.pools)
    return {name: group_by_user(lists) for name, lists in decoder(requests).items()}


def test_round_trip_without_serving_data(contents, bundle_directory):
    loaded = BundleContents.load(bundle_directory, load_backbone)
    assert loaded.serving is None
    assert list(loaded.pools.items()) == list(contents.pools.items())
    assert json.loads((bundle_directory / ITEM_IDS_FILE).read_text()) == ITEM_IDS
    lists = decode_pools(loaded)
    assert {name: list(map(len, rows)) for name, rows in lists.items()} == {
        "main": [5, 5],
        "diverse": [4, 4],
    }
    assert lists == decode_pools(contents)


def test_event_types_round_trip_in_format_2(contents, tmp_path):
    pools = {"main": PoolPlan(PcpSettings(exclude_seen=("purchase", "cart")))}
    replace(contents, pools=pools).save(tmp_path, ITEM_IDS, save_backbone)
    assert json.loads((tmp_path / "bundle.json").read_text())["format_version"] == 2
    assert BundleContents.load(tmp_path, load_backbone).pools == pools


def test_bundle_requires_serving_data(bundle_directory):
    with pytest.raises(ValueError, match="has no serving data"):
        Bundle(bundle_directory)


@pytest.mark.parametrize("file_name", ["bundle.json", f"{MASKED}/config.json"])
def test_unknown_format_version_raises(bundle_directory, file_name):
    path = bundle_directory / file_name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UnknownFormatError, match=r"later version of semgen.*99"):
        BundleContents.load(bundle_directory, load_backbone)


def export_bundle(contents, directory, item_ids=ITEM_IDS):
    estimator = AlphaEstimator(0.5, 4, 0.5, 0.5, 5, 30, 30, None, False, "UTC")
    serving = ServingData(
        CUTOFF,
        dict.fromkeys(contents.pools, estimator),
        popularity=torch.rand(len(item_ids), generator=torch.Generator().manual_seed(0)).double(),
        has_sid=torch.ones(len(item_ids), dtype=torch.bool),
    )
    replace(contents, serving=serving).save(directory, item_ids, save_backbone)
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize(("umask", "expected"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_file_modes_follow_the_umask(contents, tmp_path, umask, expected):
    previous_umask = os.umask(umask)
    try:
        files = export_bundle(contents, tmp_path)
    finally:
        os.umask(previous_umask)
    assert {file.stat().st_mode & 0o777 for file in files} == {expected}


def test_a_change_to_an_exported_file_is_detected(contents, tmp_path):
    files = set(export_bundle(contents, tmp_path)) - {tmp_path / "bundle.json"}
    assert len(files) == 7
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(CorruptFileError, match=f"{file.name} is corrupt"):
            Bundle(tmp_path)
        file.write_bytes(content)


@pytest.mark.parametrize("exponent", [0, -2, -18])
def test_decimal_ids_keep_their_type_and_match_by_value(contents, tmp_path, exponent):
    item_ids = [Decimal(item).scaleb(exponent) for item in range(len(ITEM_IDS))]
    export_bundle(contents, tmp_path, item_ids)
    clicked = item_ids[10]
    forms = [clicked, clicked.normalize(), f"{clicked:f}", "unknown"]
    histories = [[(form, CUTOFF - dt.timedelta(days=1))] for form in forms]
    *warm, unknown, cold = Bundle(tmp_path).recommend([*histories, []], now=CUTOFF)
    assert {type(item_id) for item_id in cold.item_ids} == {Decimal}
    assert set(cold.item_ids) <= set(item_ids)
    assert warm[0].alpha == warm[1].alpha == warm[2].alpha != cold.alpha == unknown.alpha
