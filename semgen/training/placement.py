"""Resolves `train.workers`: whether training runs on the driver or on executors."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

from semgen.errors import InputError
from semgen.training.device import select_device

log = logging.getLogger(__name__)

# Users are assigned by a hash, and no worker may be left without one.
MIN_USERS_PER_WORKER = 20


@dataclass(frozen=True)
class Cluster:
    spark_settings: Mapping[str, str]
    is_remote: bool  # whether the session is Spark Connect's
    local_task_slots: int | None = None  # None: the master is not local

    def find_obstacle(self, worker_count: int) -> str | None:
        """Return why `worker_count` workers can't train here, and the remedy; None if they can."""
        if self.is_remote:
            return "the session is Spark Connect's.\nSubmit `train` with spark-submit"
        if self._is_enabled(key := "spark.dynamicAllocation.enabled"):
            return f"Spark can't schedule a barrier stage under {key}.\nSet that to false"
        if self._is_enabled("spark.ssl.enabled") and not self._is_enabled(
            key := "pytorch.spark.distributor.ignoreSsl"
        ):
            return (
                "spark.ssl.enabled is set, and the workers' traffic is not encrypted.\n"
                f"Allow that with the Spark setting {key}=true"
            )
        if self.local_task_slots is not None and worker_count > self.local_task_slots:
            return f"Spark runs only {self.local_task_slots} tasks at once.\nLower train.workers"
        return None

    def _is_enabled(self, key: str) -> bool:
        return self.spark_settings.get(key, "").strip().lower() == "true"


def require_schedulable_workers(workers: int | None, cluster: Cluster) -> None:
    """Raise `InputError` if `cluster` can't run the number of `workers` in train.workers."""
    if workers and (obstacle := cluster.find_obstacle(workers)):
        raise InputError(
            f"train.workers={workers} can't be used: {obstacle}, or set train.workers to 0 to "
            "train on the driver."
        )


def resolve_worker_count(
    workers: int | None, cluster: Cluster, sampled_user_count: int, sampled_share: float
) -> int:
    """Return the number of workers on `cluster` for train.workers=`workers`; 0 for the driver.

    The driver's sample has `sampled_user_count` users, which are the `sampled_share` of all. By
    default there is a worker for each sample's worth of clicks, up to one for each executor.
    """
    require_schedulable_workers(workers, cluster)
    user_count = round(sampled_user_count / sampled_share)
    max_count = max(user_count // MIN_USERS_PER_WORKER, 1)
    if workers is not None:
        if workers > max_count:
            raise InputError(
                f"train.workers={workers} is too many for {user_count:,} users: each worker needs "
                f"{MIN_USERS_PER_WORKER}.\nSet it to {max_count} or less."
            )
        return workers
    settings = cluster.spark_settings
    if (
        not float(settings.get("spark.task.resource.gpu.amount", 0))
        or select_device().type != "cpu"
    ):
        return 0
    if obstacle := cluster.find_obstacle(1):
        log.warning("Training on the driver's CPU, not the executors' GPUs: %s.", obstacle)
        return 0
    executor_count = int(settings.get("spark.executor.instances", 1))
    return max(min(math.ceil(1 / sampled_share), executor_count, max_count), 1)
