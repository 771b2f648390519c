from pathlib import Path

CONF = Path(__file__).parents[3] / "conf/spark-cluster.conf"


def test_the_sample_conf_has_what_kubernetes_requires():
    lines = CONF.read_text().splitlines()
    settings = dict(line.split() for line in lines if line.startswith("spark."))
    assert settings["spark.executor.resource.gpu.vendor"] == "nvidia.com"
    core_count = int(settings["spark.executor.instances"]) * int(settings["spark.executor.cores"])
    assert core_count == int(settings["spark.sql.shuffle.partitions"])
