"""The checks that read DataFrames."""

import datetime as dt

import pytest

from semgen import api
from semgen.commands.steps import decoding
from semgen.errors import RefusedError
from semgen.run_date import RunDate
from semgen.sources.clicks import count_clicks_by_day
from tests.support.frames import create_frame
from tests.support.shops import DATE


def test_days_are_those_of_the_jobs_zone(spark):
    midnight = RunDate(DATE, "Asia/Tokyo").micros
    clicks = create_frame(spark, [(midnight - 1,), (midnight,), (midnight + 1,)], "ts long")
    daily = {day.date: day.rows for day in count_clicks_by_day(clicks, "Asia/Tokyo")}
    assert daily == {DATE - dt.timedelta(days=1): 1, DATE: 2}


def test_faulty_lists_are_never_published(published_shop, monkeypatch):
    shop = published_shop
    config, decode_candidates = shop.write_config(), decoding.decode_candidates
    for corrupt_rows, message in [
        (lambda rows: rows.where("user_id != 5"), "123 lists for 124 users"),
        (lambda rows: rows.withColumn("is_valid", rows.user_id != 5), "1 of 124 lists .* repeated"),
        (lambda rows: rows.withColumn("is_full", rows.user_id != 5), "1 of 124 lists .* shorter"),
    ]:

        def decode_and_corrupt(requests, stage, corrupt_rows=corrupt_rows):
            return corrupt_rows(decode_candidates(requests, stage))

        monkeypatch.setattr(decoding, "decode_candidates", decode_and_corrupt)
        with pytest.raises(RefusedError, match=message):
            api.recall(shop.spark, config, DATE)
    assert [shop.store.read_version(table) for table in shop.list_published_tables()] == [0] * 7
