"""The table specs, and the production of a stage's tables from them."""

import pytest

from semgen.warehouse.commits import produce_tables
from semgen.warehouse.tables import CANDIDATES, TABLES, Stage


def test_an_output_without_a_table_spec_is_an_error():
    with pytest.raises(ValueError, match=r"'misspelled' .* has no TableSpec"):
        produce_tables(Stage.STATS, {"misspelled": None})


def test_candidates_commits_after_every_other_table():
    others = [spec for spec in TABLES.values() if spec is not CANDIDATES]
    assert max(spec.commit_order for spec in others) < CANDIDATES.commit_order
