"""A decoder defined by one `DecoderSpec`: it lists the most-clicked items at a constant score."""

from dataclasses import dataclass

import torch

from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.search.beam import Beam
from semgen.core.search.protocol import SearchResult
from semgen.core.search.spec import Baseline, DecoderSettings, DecoderSpec, Parameter


@dataclass(frozen=True)
class ToySettings(DecoderSettings):
    score: float = -1.0

    @property
    def reads_pointer(self):
        return False


class ToySearch:
    def __init__(self, indexes, pool):
        self.score = pool.settings.score
        self.leaves = torch.arange(indexes.catalog.trie.levels[-1].children)

    def __call__(self, query):
        leaves = self.leaves.repeat(len(query.alpha), 1)
        is_eligible = query.user_filter.count_leaf_items(leaves) > 0
        # Items of equal score are ordered by their clicks.
        scores = torch.where(is_eligible, self.score, -torch.inf)
        return SearchResult(Beam(leaves, scores), [], checksum=torch.zeros(()))


TOY = DecoderSpec(
    name="toy",
    backbone_kind=AUTOREGRESSIVE,
    settings_type=ToySettings,
    build_search=ToySearch,
    parameters={"score": Parameter(maximum=0)},
    pool_defaults={"k": 5},
    build_baselines=lambda pool: {"pcp": Baseline("PCP", {"decoder": "pcp"})},
)
