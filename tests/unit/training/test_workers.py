"""Two workers, in real processes on loopback, against one that holds all the users."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.training import trainer
from semgen.training.device import select_device
from semgen.training.workers import WorkerGroup, join_group, select_backend
from tests.support.training_data import USER_COUNT, build_data

CASES = [
    (objective, kind)
    for objective in ("next_click", "next_days")
    for kind in (AUTOREGRESSIVE, MASKED)
]
MAX_STEPS = {"next_click": 8, "next_days": 60}


def train_cases(group):
    """Return the results of this worker of `group`, by name."""
    users = torch.arange(USER_COUNT).tensor_split([120])[group.rank] if group.size > 1 else None
    results = {
        (objective, kind): trainer.train_backbone(
            build_data(objective, group, users, max_steps=MAX_STEPS[objective]), kind
        )
        for objective, kind in CASES
    }
    data = build_data("next_days", group, users)
    results["trends"] = [vars(snapshot.items.trends) for snapshot in data.snapshots]
    results["trained users"] = {
        int(users[row] if users is not None else row)
        for snapshot in data.snapshots
        for row in snapshot.examples.users
    }
    if group.size == 1:
        return results
    # Worker 1 has only validation users.
    all_users = torch.arange(USER_COUNT)
    data = build_data(
        "next_days", group, all_users[(all_users % 5 == 0) == group.rank], max_steps=8
    )
    results["no examples"] = trainer.train_backbone(data, AUTOREGRESSIVE)
    # Only worker 1's clock passes the limit, from step 3.
    trainer._Trainer.elapsed_seconds = property(lambda self: 1e6 * group.rank * (self.step >= 3))
    results["clock"] = trainer.train_backbone(build_data("next_click", group, users), MASKED)
    return results


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, str(rank), str(port), directory / str(rank)],
            cwd=Path(__file__).parents[3],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((directory / str(rank)).read_bytes()) for rank in range(2)]


@pytest.fixture(scope="module")
def driver():
    return train_cases(WorkerGroup())


@pytest.mark.parametrize("case", [*CASES, "no examples", "clock"], ids=str)
def test_the_workers_take_the_same_decisions_and_end_with_the_same_weights(workers, case):
    first, second = (results[case] for results in workers)
    torch.testing.assert_close(
        first.backbone.state_dict(), second.backbone.state_dict(), rtol=0, atol=0
    )
    assert (first.steps, first.stopped_by) == (second.steps, second.stopped_by)
    assert [(entry.step, entry.ndcg_at_100) for entry in first.validations] == [
        (entry.step, entry.ndcg_at_100) for entry in second.validations
    ]


def test_one_workers_clock_stops_all(workers):
    assert (workers[0]["clock"].steps, workers[0]["clock"].stopped_by) == (3, "train.max_minutes")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_workers_learn_the_drivers_model(workers, driver, case):
    actual, expected = workers[0][case], driver[case]
    assert actual.backbone.shape == expected.backbone.shape
    assert actual.backbone.properties.repeat_share == pytest.approx(
        expected.backbone.properties.repeat_share
    )
    assert (actual.slots.tolist(), actual.click_count) == (
        expected.slots.tolist(),
        expected.click_count,
    )
    assert actual.best.ndcg_at_100 == pytest.approx(expected.best.ndcg_at_100, rel=0.2)
    if case[0] == "next_click":
        assert actual.example_count == expected.example_count


def test_every_worker_has_the_trends_of_the_whole_shop(workers, driver):
    for results in workers:
        torch.testing.assert_close(results["trends"], driver["trends"])


def test_the_workers_split_the_training_users_and_hold_out_the_others(workers, driver):
    first, second = (results["trained users"] for results in workers)
    assert first ^ second == driver["trained users"]
    assert all(user % 5 for user in first | second)


@pytest.mark.parametrize(
    ("gpu_ids", "uses_nccl"),
    [(["a", "b"], True), (["a"], True), (["a", "a"], False), (["", ""], False), (["a", ""], False)],
)
def test_nccl_needs_a_gpu_for_each_worker(gpu_ids, uses_nccl):
    assert ("nccl" in select_backend(gpu_ids)) == uses_nccl


if __name__ == "__main__":
    rank, port, output_file = sys.argv[1:]
    device = torch.device("cuda", 0) if select_device().type == "cuda" else select_device()
    with join_group(device, int(rank), 2, ("127.0.0.1", int(port))) as worker_group:
        Path(output_file).write_bytes(pickle.dumps(train_cases(worker_group)))
