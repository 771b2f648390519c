import sys
from pathlib import Path

from tests.support.servers import (
    SPARK_BIN,
    find_free_port,
    is_listening,
    run_process,
    start_process,
    wait_until,
)
from tests.support.shops import DATE, assert_same_tables, read_delta

SECRET = "made-up-secret-for-the-test"


def test_the_output_can_be_on_s3(shop, local_run, monkeypatch):
    import boto3  # Only ./do test-slow installs it.

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    port = find_free_port()
    endpoint = f"http://127.0.0.1:{port}"
    [hadoop] = (SPARK_BIN.parent / "jars").glob("hadoop-client-api-*.jar")
    s3a = {
        "endpoint": endpoint,
        "endpoint.region": "us-east-1",
        "path.style.access": True,
        "access.key": "made-up",
        "secret.key": SECRET,
        # Only these keys, so that nothing asks a cloud's metadata service for others.
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    spark = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    spark["spark.jars.packages"] = f"org.apache.hadoop:hadoop-aws:{hadoop.stem.split('-')[-1]}"
    spark["spark.driver.extraJavaOptions"] = shop.spark.conf.get("spark.driver.extraJavaOptions")
    shop.write_config(output="s3a://shop/semgen", spark=spark, recall={"shard_users": 70})
    login = {
        "aws_access_key_id": "made-up",
        "aws_secret_access_key": SECRET,
        "endpoint_url": endpoint,
    }

    command = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", port]
    with start_process(command, shop.directory / "moto.log") as server:
        wait_until(lambda: is_listening(port), server)
        boto3.client("s3", region_name="us-east-1", **login).create_bucket(Bucket="shop")
        command = [sys.executable, "-m", "semgen", "run", "--date", DATE]
        log = run_process(command, shop.directory / "run.log")

        def read_table(name):
            options = login | {"aws_region": "us-east-1", "aws_allow_http": "true"}
            return read_delta(f"s3://shop/semgen/{name}", storage_options=options)

        assert_same_tables(read_table, local_run.read_table)
        assert SECRET not in log + read_table("runs").config.item()
    assert SECRET.encode() not in (shop.directory / "mlflow.db").read_bytes()
