"""Item vectors from clicks alone: the truncated SVD of the item co-occurrence matrix."""

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn import functional

from semgen.core.ragged import Ragged
from semgen.tokenize.neighbours import MAX_CLICK_DISTANCE

WIDTH = 128


def compute_click_vectors(
    sequences: Ragged, max_items: int, seed: int
) -> tuple[np.ndarray, Tensor]:
    """Return item indices and their unit vectors, from a randomized SVD with `seed`.

    The items are those of the `max_items` most clicked in `sequences` that co-occur with another.
    """
    click_counts = np.bincount(sequences.values.numpy())
    items = np.sort(np.argsort(-click_counts, kind="stable")[:max_items])
    cooccurrence = _build_cooccurrence_matrix(sequences, items, len(click_counts))
    has_neighbour = cooccurrence.sum(1) > 0
    items, cooccurrence = items[has_neighbour], cooccurrence[has_neighbour][:, has_neighbour]
    if not len(items):
        return items, torch.zeros(0, WIDTH)
    # Adding the mean degree keeps small cliques of rare items from dominating the components.
    degree = cooccurrence.sum(1)
    scale = sparse.diags_array((degree + degree.mean()) ** -0.5)
    affinity = scale @ cooccurrence @ scale
    components, singular_values, _ = randomized_svd(affinity, WIDTH, n_iter=10, random_state=seed)
    return items, functional.normalize(torch.from_numpy(components * singular_values).float())


def _build_cooccurrence_matrix(
    sequences: Ragged, items: np.ndarray, item_count: int
) -> sparse.csr_array:
    """Return the symmetric sum of 1 / distance over pairs of one user's clicks on `items`."""
    row_by_item = np.full(item_count, -1, np.int32)
    row_by_item[items] = np.arange(len(items))
    rows, user = row_by_item[sequences.values.numpy()], sequences.owners.numpy()
    matrix = sparse.csr_array((len(items), len(items)), dtype=np.float32)
    for distance in range(1, MAX_CLICK_DISTANCE + 1):
        first, second = rows[:-distance], rows[distance:]
        is_same_user = user[:-distance] == user[distance:]
        is_pair = is_same_user & (first != second) & (first >= 0) & (second >= 0)
        weights = np.full(is_pair.sum(), 1 / distance, np.float32)
        matrix += sparse.csr_array((weights, (first[is_pair], second[is_pair])), shape=matrix.shape)
    return matrix + matrix.T
