"""A directory with source tables and a config: a simulated shop of any size, or Amazon Beauty."""

from __future__ import annotations

import datetime as dt
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.support.processes import Measurements, measure_process
from benchmarks.support.simulation import (
    CATEGORY_COUNT,
    CODEBOOK_SIZE,
    DEPTH,
    ClickSimulator,
    ShopSize,
    simulate_sids,
)

SEMGEN_COMMAND = (sys.executable, "-m", "semgen")
_DAY_COUNT = 60
_TRAINING_STEPS = 200  # enough for the beams to reach the popular nodes, which have many children
_RUN_DATE = dt.date(2026, 3, 1)


@dataclass(frozen=True)
class Shop:
    directory: Path
    date: str
    program: tuple[object, ...] = SEMGEN_COMMAND

    @property
    def config_path(self) -> Path:
        return self.directory / "semgen.yaml"

    @property
    def output_directory(self) -> Path:
        return self.directory / "out"

    def measure_cli(self, command: str, *arguments: object) -> Measurements:
        """Measure the semgen `command` with `arguments`, on this shop's config and date."""
        date_option = () if command == "status" else ("--date", self.date)
        return measure_process(
            [*self.program, command, "--config", self.config_path, *date_option, *arguments]
        )

    def delete_output(self) -> None:
        """Delete the output tables, so that each repeat does the same work."""
        shutil.rmtree(self.output_directory, ignore_errors=True)

    @classmethod
    def simulate(
        cls, directory: Path, size: ShopSize, shape: str, seed: int, holdout_days: int = 0
    ) -> Shop:
        """Write Parquet tables of `size` and `shape` to `directory`, the clicks split by day.

        Equal values of `seed` give equal catalogs. `holdout_days` more days of clicks start at the
        run date, for evaluation.
        """
        rng, item_count = np.random.default_rng(seed), size.item_count
        sids = simulate_sids(rng, item_count, shape)
        item_ids = rng.permutation(item_count) * 7 + 10**9
        category = (sids[:, 0] * CODEBOOK_SIZE + sids[:, 1]) * CATEGORY_COUNT // CODEBOOK_SIZE**2
        category_names = pa.array([f"category {index}" for index in range(CATEGORY_COUNT)])
        offsets = np.arange(item_count + 1, dtype=np.int32) * DEPTH
        item_columns = {
            "item_id": item_ids,
            "category": category_names.take(category),
            "sid": pa.ListArray.from_arrays(offsets, sids.ravel()),
        }
        directory.mkdir(parents=True)
        pq.write_table(pa.table(item_columns), directory / "items.parquet", row_group_size=1 << 18)
        simulator = ClickSimulator(rng, sids, size.user_count, shape)
        for age_days in range(1 - holdout_days, _DAY_COUNT + 1):
            day = _RUN_DATE - dt.timedelta(days=age_days)
            users, items = simulator.sample_clicks(size.click_count // _DAY_COUNT)
            ts = np.datetime64(day, "us") + np.sort(rng.integers(86_400 * 10**6, size=len(users)))
            click_columns = {
                "user_id": users * 3 + 10**10,
                "item_id": item_ids[items],
                "ts": pa.array(ts, pa.timestamp("us", "UTC")),
            }
            (partition := directory / "clicks" / f"day={day}").mkdir(parents=True)
            pq.write_table(pa.table(click_columns), partition / "0.parquet")
        shop = cls(directory, str(_RUN_DATE))
        shop._write_config(
            {"source": "./clicks", "date_column": "day"}, {"source": "./items.parquet"}
        )
        return shop

    @classmethod
    def from_beauty(cls, directory: Path, data_directory: Path) -> Shop:
        """Write a config to `directory` that reads Amazon Beauty from `data_directory`."""
        directory.mkdir(parents=True)
        shop = cls(directory, "2014-07-01")
        shop._write_config(
            {"source": str(data_directory.absolute() / "clicks.parquet")},
            {"source": str(data_directory.absolute() / "items.parquet")},
        )
        return shop

    def _write_config(self, clicks: dict[str, str], items: dict[str, str]) -> None:
        settings = {
            "clicks": clicks,
            "items": items,
            "output": "./out",
            "train": {"max_steps": _TRAINING_STEPS},
        }
        self.config_path.write_text(yaml.safe_dump(settings))
