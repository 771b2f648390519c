import os

import pytest
from pyspark import TaskContext
from pyspark.resource import ResourceInformation

from semgen.errors import InputError
from semgen.spark import devices
from semgen.spark.devices import build_plan, find_device_index, is_gpu_supported

GPUS = {0: "H100", 2: "H100", 3: "L4"}


def build_strict_plan(requested, gpu_names, *, is_local=True, assigns_gpus=False):
    return build_plan(
        requested, gpu_names, is_local=is_local, assigns_gpus=assigns_gpus, is_strict=True
    )


@pytest.mark.parametrize("requested", ["auto", "cuda"])
def test_local_tasks_use_the_machines_gpus_in_turn(requested):
    plan = build_strict_plan(requested, GPUS)
    assert plan.name == "cuda (2 × H100, 1 × L4)"
    task_devices = [plan.get_local_device(index) for index in range(plan.max_workers)]
    assert task_devices == ["cuda:0", "cuda:2", "cuda:3"] * 2


@pytest.mark.parametrize(("requested", "gpu_names"), [("cpu", GPUS), ("auto", {})])
def test_local_cpu_tasks_have_no_worker_limit(requested, gpu_names):
    plan = build_strict_plan(requested, gpu_names)
    assert (plan.name, plan.max_workers, str(plan.select_task_device())) == ("cpu", None, "cpu")


@pytest.mark.parametrize(
    ("is_local", "remedy"), [(True, "nvidia-smi"), (False, "spark.task.resource.gpu.amount")]
)
def test_cuda_without_a_gpu_is_refused_only_for_decoding(is_local, remedy):
    with pytest.raises(InputError, match=rf"(?s)recall.device is cuda.*{remedy}.*to auto"):
        build_strict_plan("cuda", {}, is_local=is_local)
    plan = build_plan("cuda", {}, is_local=is_local, assigns_gpus=False, is_strict=False)
    assert plan.name == "cpu"


def test_a_cluster_never_uses_the_drivers_gpus():
    plan = build_strict_plan("auto", GPUS, is_local=False)
    assert (plan.name, plan.local_gpus) == ("cpu", ())


@pytest.fixture
def assign_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    monkeypatch.setattr(devices, "_bound_addresses", [])
    monkeypatch.setattr(TaskContext, "_taskContext", None)
    context = TaskContext()
    context._partitionId = 0

    def assign_address(address):
        context._resources = {"gpu": ResourceInformation("gpu", [address])}

    return assign_address


@pytest.mark.parametrize(
    ("requested", "expected"), [("auto", "cuda:1"), ("cuda", "cuda:1"), ("cpu", "cpu")]
)
def test_a_cluster_task_uses_its_assigned_gpu_unless_cpu_is_set(assign_gpu, requested, expected):
    assign_gpu("5")
    plan = build_strict_plan(requested, {}, is_local=False, assigns_gpus=True)
    assert (str(plan.select_task_device()), plan.max_workers) == (expected, None)
    assert plan.name.startswith(expected[:4])


def test_a_worker_is_bound_to_its_first_mig_instance(assign_gpu):
    assign_gpu("MIG-aaaa")
    assert [str(devices.get_assigned_device()) for _ in range(2)] == ["cuda:0"] * 2
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "MIG-aaaa"
    assign_gpu("MIG-bbbb")
    with pytest.raises(RuntimeError, match=r"MIG-bbbb.*only 'MIG-aaaa'.*worker.reuse"):
        devices.get_assigned_device()


@pytest.mark.parametrize(
    ("address", "visible_devices", "expected"),
    [("2", None, 2), ("5", "4, 5", 1), ("GPU-b", "GPU-a,GPU-b", 1), ("0", "MIG-a", 0)],
)
def test_visible_devices_renumber_an_address(address, visible_devices, expected):
    assert find_device_index(address, visible_devices) == expected


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((6, 1), ["sm_75", "sm_80", "compute_90"], False),
        ((8, 9), ["sm_75", "sm_86"], True),
        ((9, 0), ["sm_90a"], True),
        ((12, 0), ["sm_80", "sm_90"], False),
        ((12, 0), ["sm_80", "compute_90"], True),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_a_gpu_needs_code_for_its_architecture(capability, architectures, expected):
    assert is_gpu_supported(capability, architectures) == expected
