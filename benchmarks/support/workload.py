"""The input of the decoder benchmarks: a model, a catalog and users. Needs only `semgen.core`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.support.simulation import (
    CATEGORY_COUNT,
    CODEBOOK_SIZE,
    DEPTH,
    ClickSimulator,
    simulate_sids,
)
from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.encoder import Architecture
from semgen.core.models.files import (
    NEXT_CLICK_BACKBONES,
    BuiltInBackbone,
    load_backbone,
    save_backbone,
)
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from semgen.core.trie import Trie

PCP_POOL = PoolPlan(PcpSettings(k=100, beam=128), item_filter="main", log_ratio="popularity")
REGEN_POOL = PoolPlan(RegenSettings(k=10), item_filter="main", log_ratio="popularity")
_CLICKS_PER_USER = 10


@dataclass(frozen=True)
class Workload:
    backbone: BuiltInBackbone
    catalog: Catalog
    history: Ragged  # all of each user's clicks, which are also the seen items
    alpha: torch.Tensor

    @property
    def codebook_size(self) -> int:
        return int(self.catalog.features.sids.max()) + 1

    @property
    def user_count(self) -> int:
        return len(self.history)

    def select_users(self, rows: torch.Tensor) -> Workload:
        """Return the workload of the users at `rows`."""
        return replace(self, history=self.history.select_rows(rows), alpha=self.alpha[rows])

    def limit_users(self, user_count: int) -> Workload:
        """Return the workload of the first `user_count` users."""
        return self.select_users(torch.arange(min(user_count, self.user_count)))

    def build_requests(self) -> Requests:
        """Build the requests of all users for the pool "main"."""
        return Requests(self.history, self.history, {"main": self.alpha})

    def build_decoder(self, pool: PoolPlan, device: str = "cpu") -> BatchDecoder:
        """Build a decoder on `device` with `pool` as the pool "main"."""
        return BatchDecoder(self.backbone, self.catalog, {"main": pool}, device)

    def save(self, directory: Path) -> None:
        """Write the workload to `directory`."""
        save_backbone(self.backbone, directory)
        self.catalog.save(directory / "catalog.safetensors")
        np.savez(
            directory / "users.npz",
            values=self.history.values,
            offsets=self.history.offsets,
            alpha=self.alpha,
            **self.history.features,
        )

    @classmethod
    def load(cls, directory: Path) -> Workload:
        """Read the workload that `save` wrote to `directory`."""
        with np.load(directory / "users.npz") as arrays:
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        values, offsets, alpha = (tensors.pop(name) for name in ("values", "offsets", "alpha"))
        return cls(
            load_backbone(directory),
            Catalog.load(directory / "catalog.safetensors"),
            Ragged(values, offsets, features=tensors),
            alpha,
        )

    @classmethod
    def simulate(
        cls,
        item_count: int,
        shape: str = "even",
        user_count: int = 4096,
        backbone_kind: str = AUTOREGRESSIVE,
    ) -> Workload:
        """Simulate a workload from a random seed, with an untrained model of `backbone_kind`."""
        rng = np.random.default_rng()
        sids = simulate_sids(rng, item_count, shape)
        trie = Trie.build(sids)
        catalog = Catalog(
            ItemFeatures(torch.from_numpy(sids), torch.zeros(item_count, dtype=torch.int32)),
            trie,
            torch.randperm(item_count, dtype=torch.int32),
            {"main": torch.ones(item_count, dtype=torch.bool)},
            {"popularity": torch.randn(sum(level.children for level in trie.levels)) / 10},
            categories=torch.randint(CATEGORY_COUNT, (item_count,), dtype=torch.int32),
        )
        simulator = ClickSimulator(rng, sids, user_count, shape)
        users, items = simulator.sample_clicks(user_count * _CLICKS_PER_USER)
        lengths = torch.from_numpy(np.bincount(users, minlength=user_count))
        history = Ragged.from_lengths(torch.from_numpy(items[users.argsort()]), lengths)
        architecture = Architecture((CODEBOOK_SIZE,) * DEPTH, 0)
        backbone = NEXT_CLICK_BACKBONES[backbone_kind](architecture).eval()
        return cls(backbone, catalog, history, torch.rand(user_count) / 2)
