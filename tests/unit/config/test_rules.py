import pytest
from pydantic import ValidationError

from semgen.config import Config
from semgen.config.pools import PoolConfig
from semgen.sources.users import list_identifiers

BASE = {"clicks": {"source": "clicks"}, "items": {"source": "items"}, "output": "warehouse"}


def test_match_needs_a_users_table():
    pools = {"local": {"match": {"store": "stores"}}}
    with pytest.raises(ValidationError, match=r"local\.match reads the users table"):
        Config.model_validate(BASE | {"pools": pools})
    config = Config.model_validate(BASE | {"pools": pools, "users": "users"})
    assert config.dump_redacted()["pools"]["local"]["match"] == {"store": "stores"}


@pytest.mark.parametrize(
    "keys", [{"max_per": {"brand": 0}}, {"max_per": ["brand"]}, {"match": {"store": None}}]
)
def test_invalid_rules_are_refused(keys):
    with pytest.raises(ValidationError, match=next(iter(keys))):
        PoolConfig.model_validate(keys)


def test_empty_rules_are_not_dumped_and_others_survive_a_change_of_decoder():
    assert not {"match", "max_per"} & PoolConfig().model_dump().keys()
    pool = PoolConfig(max_per={"brand": 3}).apply_changes({"decoder": "regen"})
    assert pool.max_per == {"brand": 3}


def test_a_predicate_names_no_column_in_a_literal_or_as_a_function():
    predicate = r"""Tier = 'it\'s name' AND hash(`a``b c`) > 0 OR address.city = "email" """
    assert list_identifiers(predicate) == {"tier", "and", "a`b c", "0", "or", "address", "city"}
