import os
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Small models gain nothing from threads, which crawl when they compete with the JVM for a core.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# A subprocess's JVM is short-lived, so its optimising compiler would cost more than it saves.
os.environ.setdefault("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m")
JVM_OPTIONS = (
    "-Xmn500m -XX:ParallelGCThreads=1 -XX:+UseCompactObjectHeaders "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)

if find_spec("hypothesis"):  # tests/unit/core runs without it.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from semgen.spark.session import start_session

    settings = {
        "spark.master": "local[2]",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("catalog")),
        "spark.driver.extraJavaOptions": JVM_OPTIONS,
        # On tiny tables, these features cost more than the queries. Tests that start a separate
        # JVM (CLI, notebooks, bot, tests/system) keep Spark's defaults.
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.dataFrameQueryContext.enabled": "false",
        "spark.sql.lightweightPlanChangeValidation": "false",
        "spark.shuffle.compress": "false",
        "spark.broadcast.compress": "false",
        "spark.buffer.pageSize": "1m",
        # No result may depend on the session's zone.
        "spark.sql.session.timeZone": "Pacific/Honolulu",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SPARK_SUBMIT_OPTS")  # This JVM runs long enough to repay optimisation.
        session = start_session(settings)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def trained(spark, tmp_path_factory):
    """A shop with a registered model. Tests change a `copy` of it, never the original."""
    from semgen import api
    from tests.support.shops import DATE, Shop

    shop = Shop.create_with_edge_cases(spark, tmp_path_factory.mktemp("trained"))
    [shop.train_result] = api.train(spark, shop.write_config(), DATE).values()
    return shop


@pytest.fixture
def shop(trained, tmp_path):
    return trained.copy(tmp_path)


@pytest.fixture(scope="session")
def local_run(trained, tmp_path_factory):
    """The trained shop after one run with default settings. Tests change a copy of it."""
    from semgen import api
    from tests.support.shops import DATE

    shop = trained.copy(tmp_path_factory.mktemp("local_run"))
    shop.record = api.run(shop.spark, shop.write_config(), DATE)
    return shop


@pytest.fixture
def published_shop(local_run, tmp_path):
    return local_run.copy_with_warehouse(tmp_path)


@pytest.fixture(scope="session")
def demo(spark, tmp_path_factory):
    """A smaller demo. Each pytest-xdist worker would build its own, so use it in one file."""
    from semgen.demo import tour

    directory = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tour, "simulate_shop", partial(tour.simulate_shop, users=1500))
        return SimpleNamespace(directory=directory, text=tour.run_demo(spark, directory))
