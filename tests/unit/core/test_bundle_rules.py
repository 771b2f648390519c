import datetime as dt
import json
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
import torch

from semgen.core.bundle import Bundle
from semgen.core.bundle_format import BundleContents
from semgen.core.catalog import PoolPlan
from semgen.core.match_columns import MatchColumn, format_match_value
from semgen.core.models.files import load_backbone
from semgen.core.pcp.spec import PcpSettings
from tests.unit.core.test_bundle_format import CUTOFF, ITEM_IDS, contents, export_bundle

__all__ = ["contents"]

ITEMS = np.arange(len(ITEM_IDS))
STORES = {"7": ITEMS % 2 == 0, "north": ITEMS < 9}
HISTORY = [("item-4", CUTOFF - dt.timedelta(days=1))]


@pytest.fixture
def rule_contents(contents):
    mask = np.packbits(list(STORES.values()), axis=1, bitorder="little")
    catalog = replace(
        contents.catalog,
        match_masks={"0": torch.from_numpy(mask)},
        item_groups={"brand": torch.from_numpy(ITEMS % 5).int()},
    )
    settings = PcpSettings(k=6)
    pools = contents.pools | {
        "plain": PoolPlan(settings),
        "local": PoolPlan(settings, match=("0",)),
        "capped": PoolPlan(settings, max_per=(("brand", 1),)),
    }
    columns = {"0": MatchColumn("store", "stores", list(STORES))}
    return replace(contents, catalog=catalog, pools=pools, match_columns=columns)


@pytest.fixture
def bundle(rule_contents, tmp_path):
    export_bundle(rule_contents, tmp_path)
    return Bundle(tmp_path)


def list_items(bundle, pool, user_count=1, **options):
    lists = bundle.recommend([HISTORY] * user_count, pool, CUTOFF, **options)
    return [[ITEM_IDS.index(item_id) for item_id in row.item_ids] for row in lists]


@pytest.mark.parametrize(("pool", "version"), [("plain", 1), ("local", 2), ("capped", 2)])
def test_only_a_bundle_with_rules_needs_format_2(rule_contents, tmp_path, pool, version):
    pools = {pool: rule_contents.pools[pool]}
    export_bundle(replace(rule_contents, pools=pools), tmp_path)
    manifest = json.loads((tmp_path / "bundle.json").read_text())
    assert manifest["format_version"] == version
    assert len({"match", "max_per"} & manifest["pools"][pool].keys()) == version - 1
    assert BundleContents.load(tmp_path, load_backbone).pools == pools


def test_match_values_are_compared_as_text(bundle):
    sevens = [7, "7", " 7 ", 7.0, "7.0", Decimal("7.00"), np.int64(7)]
    values = [*sevens, "north", "007", None, float("nan"), ""]
    match = [*({"store": value} for value in values), {}]
    *in_seven, north, unmatched, none, nan, blank, missing = list_items(
        bundle, "local", len(match), match=match
    )
    assert in_seven == [in_seven[0]] * len(sevens)
    assert STORES["7"][in_seven[0]].sum() == STORES["north"][north].sum() == 6
    assert unmatched == []
    assert [none] == [nan] == [blank] == [missing] == list_items(bundle, "plain")
    assert list_items(bundle, "local") == [none]
    assert list_items(bundle, "local", 0, match=[], exclude=[]) == []


def test_python_and_numpy_booleans_have_the_text_that_spark_gives():
    values = [True, np.True_, False, np.False_]
    assert list(map(format_match_value, values)) == ["true", "true", "false", "false"]


def test_caps_k_and_exclusions_apply_to_one_request(bundle):
    [capped] = list_items(bundle, "capped")
    assert sorted(item % 5 for item in capped) == [0, 1, 2, 3, 4]
    [short], [long] = (list_items(bundle, "plain", k=k) for k in (2, 200))
    assert (short, len(long)) == (long[:2], len(ITEM_IDS) - 1)
    exclude = [[ITEM_IDS[item] for item in short] + ["unknown"], []]
    without, unchanged = list_items(bundle, "plain", 2, k=200, exclude=exclude)
    assert (without, unchanged) == (long[2:], long)
    assert list_items(bundle, "plain") == [long[:6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be an integer from 1"),
        ({"k": 2.5}, "k must be an integer from 1"),
        ({"match": {"store": 7}}, "match must be a list of 1 dicts"),
        ({"match": [{"stores": 7}]}, r"no match column 'stores'; it has \['store'\]"),
        ({"match": [{"store": [7]}]}, "must be one text or number"),
        ({"exclude": ["item-1"]}, "exclude must be a list of 1 lists"),
        ({"exclude": [[], []]}, "exclude must be a list of 1 lists"),
    ],
)
def test_invalid_arguments_are_refused(bundle, options, message):
    with pytest.raises(ValueError, match=message):
        list_items(bundle, "local", **options)
