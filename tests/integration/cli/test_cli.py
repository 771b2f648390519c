"""The installed command, in a subprocess."""

import json

import pytest

from semgen import api
from tests.support.cli import run_cli
from tests.support.shops import DATE


def list_imported_modules(result):
    return {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_stats_prints_its_record_and_needs_no_torch(shop):
    # With SIDs that semgen has built, `stats` runs more of the code than with the source's.
    shop.items = shop.items.rename(columns={"sid": "embedding"})
    api.tokenize(shop.spark, shop.write_config(tokenize={"levels": 2, "codebook_size": 16}), DATE)
    arguments = ("stats", "--config", shop.directory / "semgen.yaml", "--date", DATE)
    noisy = "--set=spark={spark.driver.extraJavaOptions: '-XX:+PrintCommandLineFlags'}"
    result = run_cli(*arguments, noisy, python_options=("-X", "importtime"), TZ="Asia/Tokyo")
    assert "-XX:+PrintCommandLineFlags" in result.stderr  # The JVM prints that to its stdout.
    assert json.loads(result.stdout)["row_counts"]["clicks"] == len(shop.clicks)
    assert "WARNING:" not in result.stderr  # the JVM's module warnings
    assert "Warning:" not in result.stderr  # Python's, such as pyspark's about pandas
    assert "pyspark" in list_imported_modules(result)
    assert "torch" not in list_imported_modules(result)


def test_a_refusal_exits_3_with_no_stack_trace(shop):
    shop.write_config()
    result = run_cli("run", "--config", shop.directory / "semgen.yaml", "--date", "2026-03-01")
    assert (result.returncode, result.stdout) == (3, "")
    assert result.stderr.endswith("Run `semgen train --date 2026-03-01` first.\n")
    assert len(result.stderr.splitlines()) < 8


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--set", "pcp.gama=1"], {}, "The nearest is gamma"),
        (["--date", "31.03.2026"], {}, "YYYY-MM-DD"),
        (["--override", "lists_valid"], {}, "not a check that can be overridden"),
        ([], {"PATH": "", "JAVA_HOME": ""}, "Java 25 or newer is required"),
        (["--set", "delta_jars=."], {}, "holds no delta-spark jar"),
    ],
)
def test_bad_set_up_exits_2_in_a_line_or_two(shop, arguments, environment, message):
    shop.write_config()
    result = run_cli("run", "--config", shop.directory / "semgen.yaml", *arguments, **environment)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 2


def test_help_loads_neither_spark_nor_torch():
    result = run_cli("--help", python_options=("-X", "importtime"))
    assert "recall" in result.stdout
    assert not {"pyspark", "torch", "mlflow"} & list_imported_modules(result)
