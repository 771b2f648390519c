"""Selects the device of the executors' torch code: a plan on the driver, a device in each task."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote
lazy import torch

from semgen.errors import InputError
from semgen.spark.scope import get_scoped_session
from semgen.spark.settings import DEVICE_SETTING, TASK_GPU_SETTING, is_local_master

# One converts its rows while the other's are on the device. More would only share its time.
WORKERS_PER_GPU = 2
_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class DevicePlan:
    """Where the tasks of a session run torch code."""

    name: str = "cpu"  # as in the log and in `runs.device`
    local_gpus: tuple[int, ...] = ()  # the CUDA indices that local tasks use in turn
    uses_assigned_gpu: bool = False

    @property
    def max_workers(self) -> int | None:
        """The limit on concurrent tasks, or None if Spark's scheduler sets it."""
        return WORKERS_PER_GPU * len(self.local_gpus) or None

    def select_task_device(self) -> torch.device:
        """Return the device of the current Spark task."""
        if self.uses_assigned_gpu:
            return get_assigned_device()
        context = TaskContext.get()
        return torch.device(self.get_local_device(context.partitionId() if context else 0))

    def get_local_device(self, partition_index: int) -> str:
        """Return the device of the task for `partition_index`, if Spark assigns it none."""
        gpus = self.local_gpus
        return f"cuda:{gpus[partition_index % len(gpus)]}" if gpus else "cpu"


def plan_devices(spark: SparkSession, *, is_strict: bool = False) -> DevicePlan:
    """Apply recall.device to the open scope of `spark`; `is_strict` is as in `build_plan`."""
    conf = get_scoped_session(spark).conf
    requested = str(conf.get(DEVICE_SETTING, "auto"))
    # With Spark Connect, the tasks may be on another machine even if its master is local.
    is_local = not is_remote() and is_local_master(str(conf.get("spark.master", "")))
    return build_plan(
        requested,
        _list_usable_gpus() if is_local and requested != "cpu" else {},
        is_local=is_local,
        assigns_gpus=float(conf.get(TASK_GPU_SETTING, None) or 0) > 0,
        is_strict=is_strict,
    )


def build_plan(
    requested: str,
    gpu_names: Mapping[int, str],
    *,
    is_local: bool,
    assigns_gpus: bool,
    is_strict: bool,
) -> DevicePlan:
    """Return the plan for the `requested` recall.device.

    `gpu_names` has the driver's GPUs by index, which tasks can use if Spark `is_local`. Otherwise
    they have one only if Spark `assigns_gpus`. If `is_strict`, `cuda` without a GPU is an error;
    the stages that don't decode may run without one.
    """
    if requested == "cpu":
        return DevicePlan()
    if is_local and gpu_names:
        counts = Counter(gpu_names.values())
        names = ", ".join(f"{count} × {name}" for name, count in counts.items())
        return DevicePlan(f"cuda ({names})", tuple(gpu_names))
    if assigns_gpus and not is_local:
        return DevicePlan("cuda (assigned by Spark)", uses_assigned_gpu=True)
    if requested == "cuda" and is_strict:
        cause = (
            "torch finds no GPU that it supports on this machine.\nCheck nvidia-smi, "
            f"{_VISIBLE_DEVICES} and that torch is a CUDA build"
            if is_local
            else f"Spark assigns no GPU to its tasks.\nSet {TASK_GPU_SETTING} and "
            "spark.executor.resource.gpu.amount, as in conf/spark-cluster.conf"
        )
        raise InputError(f"recall.device is cuda, but {cause}, or set recall.device to auto.")
    # A resource profile or a platform can assign a GPU without the session's setting.
    return DevicePlan(uses_assigned_gpu=not is_local)


def is_gpu_supported(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Return whether a torch build for `architectures`, such as sm_80, runs on `capability`."""
    number = capability[0] * 10 + capability[1]
    builds = [re.fullmatch(r"(sm|compute)_(\d+)[a-z]?", name) for name in architectures]
    # Machine code runs on later minor versions, and PTX on any later version. ROCm has other names.
    return not any(builds) or any(
        int(build[2]) <= number and (build[1] == "compute" or int(build[2]) // 10 == capability[0])
        for build in builds
        if build
    )


@cache
def _list_usable_gpus() -> dict[int, str]:
    return {
        index: torch.cuda.get_device_name(index)
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        if is_gpu_supported(torch.cuda.get_device_capability(index), torch.cuda.get_arch_list())
    }


def get_assigned_device() -> torch.device:
    """Return the GPU that Spark assigned to the current task, else the CPU."""
    context = TaskContext.get()
    if not (gpu := context.resources().get("gpu") if context else None):
        return torch.device("cpu")
    address = gpu.addresses[0]
    if address.startswith("MIG-"):
        _bind_process(address)
    visible_devices = os.environ.get(_VISIBLE_DEVICES)
    if address.startswith("GPU-"):  # CUDA's order need not be that of nvidia-smi.
        uuids = (torch.cuda.get_device_properties(i).uuid for i in range(torch.cuda.device_count()))
        visible_devices = ",".join(f"GPU-{uuid}" for uuid in uuids)
    return torch.device("cuda", find_device_index(address, visible_devices))


def find_device_index(address: str, visible_devices: str | None) -> int:
    """Return the CUDA index of Spark's GPU `address`: an index, a UUID or a MIG instance.

    `visible_devices` is the value of CUDA_VISIBLE_DEVICES, which renumbers this process's GPUs.
    """
    visible_addresses = [text.strip() for text in (visible_devices or "").split(",")]
    if address in visible_addresses:
        return visible_addresses.index(address)
    if address.isdecimal():
        return int(address)
    raise RuntimeError(
        f"Spark assigned this task the GPU {address}, but its Python worker can use only "
        f"'{visible_devices or ''}'. Check the GPU discovery script. With several MIG instances "
        "for each executor, set spark.python.worker.reuse to false."
    )


_bound_addresses: list[str] = []


def _bind_process(address: str) -> None:
    """Make the first MIG `address` this process's only device: CUDA reads the variable once."""
    if not _bound_addresses:
        _bound_addresses.append(address)
        os.environ[_VISIBLE_DEVICES] = address
