"""The settings of a pool with `seed: item`."""

import pytest

from semgen.config import load_config
from semgen.config.pools import PoolConfig
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.models.properties import FORMAT_1_PROPERTIES, ModelProperties
from semgen.errors import InputError

CONFIG = """
clicks: {source: shop.clicks}
items: {source: shop.items}
users: shop.users
output: ./warehouse
pools: {similar: {seed: item}, main: {}}
"""


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "semgen.yaml").write_text(CONFIG)
    return tmp_path / "semgen.yaml"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("exclude_seen", "false"),
        ("exclude_seen", "[purchase]"),
        ("personalize", "true"),
        ("users", "clicks > 1"),
        ("match", "{region: regions}"),
        ("refresh_days", "3"),
        ("min_kept_share", "0.5"),
    ],
)
def test_keys_about_users_are_refused(config_file, key, value):
    load_config(config_file, [f"pools.main.{key}={value}"])
    with pytest.raises(InputError, match=f"(?s)similar.*{key} can't be used with seed: item"):
        load_config(config_file, [f"pools.similar.{key}={value}"])


@pytest.mark.parametrize("properties", [FORMAT_1_PROPERTIES, ModelProperties(excludes_seen=False)])
def test_seed_is_excluded_and_diversity_is_off_unless_it_is_set(properties):
    default, diverse = (
        PoolConfig(seed="item", decoder="regen", **keys).build_settings(properties)
        for keys in ({}, {"coverage_weight": 2})
    )
    assert (default.exclude_seen, default.strength, default.coverage_weight) == (True, 0, 0)
    assert (diverse.strength, diverse.coverage_weight) == (0, 2)


def test_dumped_pools_are_valid_and_only_item_pools_have_the_key(config_file):
    config = load_config(config_file)
    dumped = config.dump_redacted()["pools"]
    assert "seed" not in dumped["main"]
    assert PoolConfig(**dumped["similar"]).model_dump() == config.pools["similar"].model_dump()


def test_item_pool_does_not_decide_what_training_validates_on(config_file):
    assert load_config(config_file).get_validation_exclusion(AUTOREGRESSIVE) is None
