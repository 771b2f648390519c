"""Separate driver processes: two on one date, and the documented spark-submit command."""

import shlex
import signal
import sys
from contextlib import ExitStack

from tests.support.servers import (
    ROOT,
    SPARK_BIN,
    SUBMIT,
    start_process,
    wait_until,
    write_spark_properties,
)
from tests.support.shops import DATE, assert_same_tables


def test_two_drivers_on_one_date_leave_the_tables_of_the_later(shop, local_run):
    java = "spark.driver.extraJavaOptions"
    shop.write_config(spark={java: shop.spark.conf.get(java)})
    command = [sys.executable, "-m", "semgen", "run", "--date", DATE]
    with ExitStack() as stack:
        drivers = [
            stack.enter_context(start_process(command, shop.directory / f"{name}.log"))
            for name in "ab"
        ]
        exit_codes = sorted(driver.wait(1800) for driver in drivers)
    assert exit_codes in ([0, 0], [0, 3]), [driver.log.read_text()[-3000:] for driver in drivers]

    earlier, later = shop.read_table("runs").sort_values("started_at").itertuples()
    assert (earlier.status, later.status) == (
        "refused" if 3 in exit_codes else "succeeded",
        "succeeded",
    )
    for table in shop.list_published_tables():
        assert set(shop.read_table(table).run_id) == {later.run_id}
    assert_same_tables(shop.read_table, local_run.read_table)


def build_documented_command(properties_file):
    """Return the command in the docstring of jobs/submit.py, in local mode."""
    text = SUBMIT.read_text().split("\n\n")[1].replace("\\", "")
    replacements = {
        "spark-submit": SPARK_BIN / "spark-submit",
        "yarn": "local[2]",
        "conf/spark-cluster.conf": properties_file,
        "jobs/submit.py": SUBMIT,
    }
    return [*(replacements.get(word, word) for word in shlex.split(text)), "--date", DATE]


def test_sigterm_to_spark_submit_cancels_a_run_that_has_the_sites_defaults(shop):
    shop.write_config()
    # Only the site's file names Delta, without which no row would be written.
    write_spark_properties(shop.spark, shop.directory / "spark-defaults.conf")
    (shop.directory / "job.conf").write_text("spark.driver.maxResultSize 1g\n")
    command, log = build_documented_command("job.conf"), shop.directory / "run.log"
    with start_process(command, log, SPARK_CONF_DIR=str(shop.directory)) as driver:
        wait_until(lambda: "Read inputs:" in log.read_text(), driver)
        driver.terminate()
        assert driver.wait(300) == 128 + signal.SIGTERM
    assert list(shop.read_table("runs").status) == ["cancelled"]


def test_the_sample_conf_is_refused_in_local_mode(shop):
    shop.write_config()
    lines = (ROOT / "conf/spark-cluster.conf").read_text().splitlines()
    gpu_settings = dict(
        line.split() for line in lines if line.startswith("spark.") and ".gpu." in line
    )
    file = write_spark_properties(shop.spark, shop.directory / "spark.conf", **gpu_settings)
    with start_process(build_documented_command(file), shop.directory / "run.log") as driver:
        assert driver.wait(300) == 2
    assert "local mode" in driver.log.read_text()
