"""Compares `semgen recall` with the decoder alone on the same cores, plus Spark's minimal I/O."""

import multiprocessing
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.capture import capture_workload
from benchmarks.peers.plain_lists import LOADING_SECONDS_FILE, read_clicks_and_write_lists
from benchmarks.support.processes import Measurements, measure_interleaved
from benchmarks.support.sessions import get_session, measure_call, submit_peer
from benchmarks.support.shop import Shop
from benchmarks.support.timing import measure_seconds
from benchmarks.support.workload import PCP_POOL, Workload
from semgen import api

_WARM_UP_USER_COUNT = 500


def _measure_partition(workload_directory: Path, core_index: int, core_count: int) -> float:
    torch.set_num_threads(1)
    workload = Workload.load(workload_directory)
    decoder = workload.build_decoder(PCP_POOL)
    decoder(workload.limit_users(_WARM_UP_USER_COUNT).build_requests())
    partition = workload.select_users(torch.arange(core_index, workload.user_count, core_count))
    return measure_seconds(partial(decoder, partition.build_requests()))


def measure_decoder_alone(workload_directory: Path) -> Measurements:
    """Time one decoding process for each core, after loading and a warm-up."""
    core_count = len(os.sched_getaffinity(0))
    arguments = [(workload_directory, index, core_count) for index in range(core_count)]
    with multiprocessing.get_context("spawn").Pool(core_count) as workers:
        return {"seconds": max(workers.starmap(_measure_partition, arguments))}


def benchmark_recall(shop: Shop, repeats: int) -> dict[str, Any]:
    """The CLI command and its peer both start Spark. The API call and its peer don't."""
    spark = get_session()
    api.train(spark, shop.config_path, shop.date)
    api.stats(spark, shop.config_path, shop.date)
    workload = capture_workload(api.load_config(shop.config_path), shop.date)
    workload.save(shop.directory / "workload")
    candidates_directory = shop.output_directory / "candidates"
    peer_directory = shop.directory / "copy"
    peer_arguments = (
        str(shop.directory / "clicks"),
        str(candidates_directory / f"run_date={shop.date}"),
        str(peer_directory),
    )

    def measure_without_lists(measure: Callable[[], Measurements]) -> Measurements:
        shutil.rmtree(candidates_directory, ignore_errors=True)
        shutil.rmtree(shop.output_directory / "candidate_shards", ignore_errors=True)
        return measure()

    def exclude_loading_time(measurements: Measurements) -> Measurements:
        loading_seconds = float((peer_directory / LOADING_SECONDS_FILE).read_text())
        shutil.rmtree(peer_directory)
        return {"seconds": measurements["seconds"] - loading_seconds}

    results = measure_interleaved(
        {
            "cli": lambda: measure_without_lists(partial(shop.measure_cli, "recall")),
            "plain_process": lambda: exclude_loading_time(
                submit_peer("plain_lists.py", *peer_arguments, same_heap=True)
            ),
            "bare_decoder": lambda: measure_decoder_alone(shop.directory / "workload"),
            "api": lambda: measure_without_lists(
                partial(measure_call, partial(api.recall, spark, shop.config_path, shop.date))
            ),
            "plain_call": lambda: exclude_loading_time(
                measure_call(partial(read_clicks_and_write_lists, spark, *peer_arguments))
            ),
        },
        repeats,
    )
    seconds = {name: result["seconds"] for name, result in results.items()}
    ratios = {
        f"{interface}_ratio": seconds[interface] / (seconds["bare_decoder"] + seconds[peer])
        for interface, peer in (("cli", "plain_process"), ("api", "plain_call"))
    }
    return {"users": workload.user_count, **results, **ratios}
