"""The comparison that `train` reports."""

from pyspark.sql import functions as F

from semgen.commands.context import open_context
from semgen.commands.steps.validation_verdict import compute_validation_verdicts
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.registry.resolution import ModelRequest, resolve_model
from semgen.sources.inputs import read_sources
from tests.support.shops import DATE, subtract_days


def test_only_validation_users_and_the_pools_of_the_models_are_scored(shop):
    config = shop.write_config(pools={"main": {"k": 10}, "diverse": {"decoder": "regen"}})
    held_out_users = set(shop.clicks.user_id[shop.clicks.ts >= subtract_days(7)])
    with open_context(shop.spark, config, DATE, "train") as context:
        inputs = read_sources(context.scope, config, context.run_date)
        request = ModelRequest("semgen", context.run_date)
        models = {AUTOREGRESSIVE: resolve_model(context.connect_tracker(), request).model}

        def compute_verdicts(horizon_days, predicate):
            return compute_validation_verdicts(context, inputs, models, horizon_days, predicate)

        verdicts = compute_verdicts(7, F.col("user_id") < 50)
        assert compute_verdicts(7, F.col("user_id") < 0) == {}
        assert compute_verdicts(100, F.lit(True)) == {}
    assert list(verdicts) == ["main"]
    assert (verdicts["main"].k, verdicts["main"].users) == (10, len(held_out_users & {*range(50)}))
    assert verdicts["main"].baseline in {"recent_popular", "repeat", "covisitation", "blend"}
