"""The selection of the codebook version that applies to a run date."""

import pytest

from semgen.run_date import RunDate
from semgen.warehouse.item_sids import Codebooks, StoredSids, select_active_version
from tests.support.shops import DATE

RUN_DATE = RunDate(DATE, "UTC")


@pytest.mark.parametrize(
    ("fits", "expected"),
    [
        ([("text", 0), ("text", 5)], [1, 1, 2]),
        ([("clicks", 0), ("clicks", 0)], [None, 2, 2]),
        ([("clicks", 0), ("embedding", 5)], [2, 1, 2]),
    ],
)
def test_the_active_version_depends_on_the_cutoff_and_vector_source(fits, expected):
    versions = [
        StoredSids(Codebooks(number, source, RUN_DATE.add_days(days).micros, [2], ""), None, 0, 0)
        for number, (source, days) in enumerate(fits, 1)
    ]
    active = [select_active_version(versions, RUN_DATE.add_days(days)) for days in (-1, 4, 5)]
    assert [stored and stored.codebooks.version for stored in active] == expected
