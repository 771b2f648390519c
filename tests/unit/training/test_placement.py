import pytest
import torch

from semgen.errors import InputError
from semgen.training import placement
from semgen.training.placement import Cluster, resolve_worker_count

GPUS = {"spark.task.resource.gpu.amount": "0.25", "spark.executor.instances": "4"}
TLS = {"spark.ssl.enabled": "true"}


@pytest.mark.parametrize(
    ("workers", "settings", "driver_device", "share", "expected"),
    [
        (None, {}, "cpu", 0.1, 0),
        (None, GPUS, "cuda", 0.1, 0),
        (None, GPUS | {"spark.task.resource.gpu.amount": "0"}, "cpu", 1, 0),
        (None, GPUS, "cpu", 1, 1),
        (None, GPUS, "cpu", 0.4, 3),
        (None, GPUS, "cpu", 0.1, 4),
        (0, GPUS, "cpu", 0.1, 0),
        (2, {}, "cuda", 1, 2),
        (2, TLS | {"pytorch.spark.distributor.ignoreSsl": "true"}, "cpu", 1, 2),
    ],
)
def test_the_worker_count(monkeypatch, workers, settings, driver_device, share, expected):
    monkeypatch.setattr(placement, "select_device", lambda: torch.device(driver_device))
    assert resolve_worker_count(workers, Cluster(settings, False), 1000, share) == expected


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        (Cluster(GPUS, is_remote=True), "Spark Connect"),
        (Cluster(GPUS | {"spark.dynamicAllocation.enabled": "True"}, False), "dynamicAllocation"),
        (Cluster(GPUS | TLS, False), "not encrypted"),
    ],
)
def test_an_obstacle_refuses_a_request_but_not_the_default(monkeypatch, caplog, cluster, cause):
    monkeypatch.setattr(placement, "select_device", lambda: torch.device("cpu"))
    with pytest.raises(InputError, match=rf"train.workers=2 .*{cause}.*\n.*train.workers to 0"):
        resolve_worker_count(2, cluster, 1000, 1)
    assert resolve_worker_count(None, cluster, 1000, 1) == 0
    assert cause in caplog.text


def test_too_many_workers_are_refused():
    with pytest.raises(InputError, match="only 2 tasks at once"):
        resolve_worker_count(3, Cluster({}, False, local_task_slots=2), 1000, 1)
    with pytest.raises(InputError, match=r"too many for 50 users.*\nSet it to 2 or less"):
        resolve_worker_count(3, Cluster({}, False), 50, 1)
