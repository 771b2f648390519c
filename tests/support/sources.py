"""A minimal pair of source tables, and the click that they contain."""

import datetime as dt

ITEMS = "item_id,category,sid\n007,shoes,0-1\n7,,1-0\n"
CLICKS = "user_id,item_id,ts\nann,007,2026-03-30T10:00:00+08:00\n"
INSTANT = dt.datetime(2026, 3, 30, 2, tzinfo=dt.UTC)
WALL_CLOCK = dt.datetime(2026, 3, 30, 10)
SECONDS = int(INSTANT.timestamp())
MIDNIGHT = SECONDS - 36_000
EXPECTED_CLICKS = [("ann", "007", SECONDS)]
