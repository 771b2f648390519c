"""Random catalogs, and backbones whose logits depend on the whole history and prefix."""

import numpy as np
import torch

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.models.backbone import ItemFeatures
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from semgen.core.trie import Trie
from tests.reference.search import Problem


class HashedBackbone(torch.nn.Module):
    history_length = 5

    def __init__(self, sizes, seed=0, scale=2.0):
        super().__init__()
        self.sizes = sizes
        generator = torch.Generator().manual_seed(seed)
        self.register_buffer("table", torch.randn(1009, max(sizes), generator=generator) * scale)

    def encode(self, histories):
        position = torch.arange(histories.codes.shape[1], device=self.table.device)
        is_click = position < histories.lengths[:, None]
        return (histories.codes.sum(2) * (position + 1) * is_click).sum(1) + histories.lengths

    def logits(self, context, user, codes, level):
        row = context[user] + level
        for code in codes.T:
            row = (row * 31 + code + 1) % len(self.table)
        return self.table[row, : self.sizes[level]]


class HashedMaskedBackbone(HashedBackbone):
    def logits(self, context, user, codes):
        rows = []
        for level in range(len(self.sizes)):
            row = context[user] + 97 * level
            for code in codes.T:
                row = (row * 31 + code + 1) % len(self.table)
            rows.append(row)
        return self.table[torch.stack(rows, 1)]


def build_masked_logits_function(backbone, features, history):
    """Return the reference's function from a partial SID to the logits of `history`."""
    recent = Ragged.from_lists([history]).keep_last(backbone.history_length)
    context = backbone.encode(features.build_histories(recent))

    def compute_logits(codes):
        return backbone.logits(context, torch.tensor([0]), torch.tensor([codes]))[0].tolist()

    return compute_logits


def build_logits_function(backbone, features, history):
    """Return the reference's function from a prefix to the logits of `history`."""
    recent = Ragged.from_lists([history]).keep_last(backbone.history_length)
    context, depth = backbone.encode(features.build_histories(recent)), features.sids.shape[1]

    def compute_logits(prefix):
        codes = torch.tensor([[*prefix, *[-1] * (depth - len(prefix))]])
        return backbone.logits(context, torch.tensor([0]), codes, len(prefix))[0].tolist()

    return compute_logits


def build_problem(sids):
    all_true = [True] * len(sids)
    return Problem([tuple(sid) for sid in sids], all_true, all_true, list(range(len(sids))))


def generate_problem(rng, depth):
    """Return (problem, codebook sizes), with unused codes, collisions and single-child nodes."""
    sizes = rng.choice([2, 3, 7, 40, 70], depth).tolist()
    item_count = int(rng.choice([12, 80, 400]))
    used_codes = [
        rng.choice(size, rng.integers(max(size // 2, 1), size + 1), replace=False) for size in sizes
    ]
    sids = np.stack([rng.choice(codes, item_count) for codes in used_codes], 1)
    if depth > 2:
        single_child_level = rng.integers(1, depth - 1)
        in_subtree = sids[:, 0] == sids[0, 0]
        sids[in_subtree, single_child_level] = sids[0, single_child_level]
    sids[-item_count // 6 :] = sids[rng.integers(3, size=-(-item_count // 6))]
    problem = build_problem(sids.tolist())
    problem.available = [True, *(rng.random(item_count - 1) < 0.9).tolist()]
    problem.eligible = (rng.random(item_count) < rng.choice([0.3, 1])).tolist()
    problem.rank = rng.permutation(item_count).tolist()
    prefixes = sorted({sid[:length] for sid in problem.sids for length in range(1, depth + 1)})
    problem.log_ratio = {prefix: float(np.float32(rng.normal(0, 0.3))) for prefix in prefixes}
    if rng.random() < 0.5:
        problem.boost = {prefix: float(np.float32(rng.normal())) for prefix in prefixes}
    return problem, sizes


def build_edge_values(trie, by_prefix):
    return torch.tensor(
        [
            by_prefix.get(tuple(prefix[:length]), 0.0)
            for length, level in enumerate(trie.levels, 1)
            for prefix in trie.get_prefixes(length, torch.arange(level.children)).tolist()
        ]
    )


def build_catalog(problem):
    sids = np.array(problem.sids)
    trie = Trie.build(sids, np.array(problem.available))
    features = ItemFeatures(torch.tensor(sids), torch.zeros(len(sids), dtype=torch.int32))
    edges = {
        "log_ratio": build_edge_values(trie, problem.log_ratio),
        "boost": build_edge_values(trie, problem.boost),
    }
    filters = {"pool": torch.tensor(problem.eligible)}
    categories = torch.tensor(problem.categories) if problem.categories else None
    return Catalog(features, trie, torch.tensor(problem.rank), filters, edges, categories)


def build_pcp_decoder(backbone, problem, device="cpu", **settings):
    return build_decoder(PcpSettings(**settings), backbone, problem, device)


def build_decoder(settings, backbone, problem, device="cpu"):
    pool = PoolPlan(settings, item_filter="pool", log_ratio="log_ratio", boost="boost")
    return BatchDecoder(backbone, build_catalog(problem), {"pool": pool}, device)


def generate_histories(rng, item_count, user_count=6):
    lengths = [0, item_count * 3 // 2, *rng.integers(1, 12, user_count - 2)]
    return [rng.integers(item_count, size=length).tolist() for length in lengths]


def extract_items(scored_items):
    return [item for item, _ in scored_items]


def decode(decoder, histories, alphas=None):
    """Return [(item, score)] for each of `histories`."""
    clicks = Ragged.from_lists(histories)
    alpha = torch.tensor(alphas or [0.0] * len(histories), dtype=torch.float32)
    return group_by_user(decoder(Requests(clicks, clicks, {"pool": alpha}))["pool"])


def group_by_user(lists):
    lengths = lists.lengths.tolist()
    rows = zip(
        lists.users.tolist(), lists.items.split(lengths), lists.scores.split(lengths), strict=True
    )
    by_user = {
        user: list(zip(items.tolist(), scores.tolist(), strict=True))
        for user, items, scores in rows
    }
    return [by_user[user] for user in sorted(by_user)]


def assert_same_list(actual, expected, tolerance):
    """Assert that scores agree at each rank, and items are reordered only within `tolerance`."""
    np.testing.assert_allclose(
        [score for _, score in actual], [score for _, score in expected], rtol=0, atol=tolerance
    )
    assert len({item for item, _ in actual}) == len(actual)
    expected_scores = dict(expected)
    for item, score in actual:
        assert abs(expected_scores.get(item, expected[-1][1]) - score) <= tolerance
