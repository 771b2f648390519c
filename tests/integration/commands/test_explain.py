"""What `explain` says about the items that no pool can list."""

from semgen import api
from tests.support.shops import DATE


def test_explain_tells_unavailable_items_from_those_without_a_sid(shop):
    shop.add_items(("unassigned", "c0", None, True))
    shop.items["title"] = "Title of\n" + shop.items.item_id
    api.stats(shop.spark, shop.write_config(), DATE)
    shop.items.loc[shop.items.item_id == "unclicked", "available"] = False
    config = shop.write_config()
    expected_reasons = {
        "retired": f"it was unavailable on {DATE}",
        "unassigned": "it has no SID",
        "unclicked": f"it has become unavailable since the statistics of {DATE} were computed",
    }
    for item, reason in expected_reasons.items():
        result = api.explain(shop.spark, config, DATE, user=0, item=item)
        assert result.sentence.startswith(f"The item was never searched: {reason}. ")
        shown_items = {item, *result.history, *result.item_ids}
        assert result.titles == {item_id: f"Title of {item_id}" for item_id in shown_items}
