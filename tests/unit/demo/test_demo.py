import pandas as pd
import pytest

from semgen.demo import tour
from semgen.demo.shop import simulate_shop
from semgen.errors import InputError
from tests.support.shops import DATE


def test_create_demo_does_not_overwrite_other_files(tmp_path):
    (tmp_path / "semgen.yaml").write_text("user config")
    with pytest.raises(InputError, match="other files"):
        tour.create_demo(tmp_path)
    assert (tmp_path / "semgen.yaml").read_text() == "user config"


def test_simulated_shop_is_deterministic_and_has_a_long_tail():
    first, second = (simulate_shop(DATE, items=500, users=500) for _ in range(2))
    assert first.clicks.equals(second.clicks)
    assert first.clicks.item_id.value_counts().iloc[:100].sum() > len(first.clicks) / 2


def test_simulated_shop_has_titles_repeats_and_trends():
    shop = simulate_shop(DATE, items=500, users=2000)
    assert shop.items.title.is_unique
    assert all(item.shelf in item.title for item in shop.items.itertuples())

    daily = shop.clicks.assign(ts=shop.clicks.ts.dt.date).drop_duplicates()
    assert daily.duplicated(["user_id", "item_id"]).mean() > 0.1

    # With constant demand, an item would have a fifth of its clicks in each of five periods.
    counts = pd.crosstab(shop.clicks.item_id, pd.cut(shop.clicks.ts, 5))
    counts = counts[counts.sum(axis=1) >= 100]
    assert (counts.max(axis=1) > 0.4 * counts.sum(axis=1)).sum() >= 5
