import sys

from tests.support.servers import (
    SPARK_BIN,
    find_free_port,
    is_listening,
    run_process,
    start_process,
    wait_until,
    write_spark_properties,
)
from tests.support.shops import DATE, assert_same_tables

PROGRAM = """
import sys
from semgen import api

spark, date = api.start_session(), sys.argv[1]
assert "connect" in type(spark).__module__
config = api.load_config("semgen.yaml")
spark.read.parquet(config.items.source).createTempView("item_view")
config = api.load_config("semgen.yaml", ["items.source=item_view"])
spark.conf.set("spark.sql.timestampType", "TIMESTAMP_NTZ")
original_settings = spark.conf.getAll
api.run(spark, config, date)
assert spark.conf.getAll == original_settings
api.rollback(spark, config, date)
assert api.status(spark, config).published == {}
api.recall(spark, config, date)
api.maintain(spark, config, date)
"""


def test_the_job_runs_through_spark_connect(shop, local_run):
    shop.write_config()
    clicks = shop.clicks.assign(ts=shop.clicks.ts.dt.as_unit("us"))
    shop.spark.createDataFrame(clicks).write.format("delta").save(str(shop.directory / "clicks"))
    shop.write_config(clicks={"source": "clicks"}, recall={"shard_users": 70})
    port = find_free_port()
    binding = {"spark.connect.grpc.binding.address": "127.0.0.1"}
    binding |= {"spark.connect.grpc.binding.port": port}
    command = [SPARK_BIN / "spark-submit", "--master", "local[2]", "--properties-file"]
    command += [write_spark_properties(shop.spark, shop.directory / "spark.conf", **binding)]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    with start_process(command, shop.directory / "server.log") as server:
        wait_until(lambda: is_listening(port), server)
        remote = f"sc://127.0.0.1:{port}"
        run_process(
            [sys.executable, "-c", PROGRAM, DATE],
            shop.directory / "client.log",
            SPARK_REMOTE=remote,
        )
    assert_same_tables(shop.read_table, local_run.read_table)
