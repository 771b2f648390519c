"""STATIC's PyTorch decoder, from the package `static_decoding`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


class StaticDecoder:
    """Searches `sids` at width `beam` on `device`, with `dense_levels` dense index levels."""

    def __init__(self, sids: np.ndarray, beam: int, dense_levels: int, device: str) -> None:
        from static_decoding.csr_utils import build_static_index

        self._codebook_size, self._depth = int(sids.max()) + 1, sids.shape[1]
        self._beam, self._dense_levels, self._device = beam, dense_levels, torch.device(device)
        index = build_static_index(np.unique(sids, axis=0), self._codebook_size, dense_levels)
        self._max_branching = tuple(map(int, index[2]))
        self._tensors = [torch.from_numpy(array).to(device) for array in (*index[:2], *index[3:])]

    def __call__(
        self, model: Callable[[Tensor], Tensor], user_count: int, batch_size: int
    ) -> np.ndarray:
        """Decode `user_count` users in batches of `batch_size`, and return one user's SIDs.

        `model` maps each beam's last code to logits.
        """
        from static_decoding.decoding_pt import sparse_transition_torch

        # The smallest value that can't prune a result.
        codes_per_beam = min(self._beam, self._max_branching[1])
        start_token = 0
        for _ in range(user_count // batch_size):
            sids = sparse_transition_torch(
                model,
                batch_size,
                self._beam,
                codes_per_beam,
                start_token,
                self._depth,
                self._codebook_size,
                self._max_branching,
                *self._tensors,
                self._device,
                self._dense_levels,
            ).cpu()
        return sids[0].numpy()
