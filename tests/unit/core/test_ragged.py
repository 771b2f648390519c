import dataclasses

import pytest
import torch

from semgen.core.ragged import Ragged
from semgen.core.search.protocol import Requests
from tests.support.problems import HashedBackbone, build_pcp_decoder, build_problem

ITEMS = [[3, 1, 3], [], [2], [0, 1, 2, 3]]
FEATURES = {
    "ts": [[10, 11, 12], [], [20], [30, 31, 32, 33]],
    "weight": [[0.5, 1.5, 2.5], [], [3.5], [4.5, 5.5, 6.5, 7.5]],
}


@pytest.fixture
def clicks():
    features = {
        name: torch.tensor([value for row in rows for value in row])
        for name, rows in FEATURES.items()
    }
    return dataclasses.replace(Ragged.from_lists(ITEMS), features=features)


def extract_feature_rows(clicks):
    return {
        name: Ragged(values, clicks.offsets).to_lists() for name, values in clicks.features.items()
    }


@pytest.mark.parametrize("index", [[3, 1, 0, 3], [1], []])
def test_select_rows_keeps_features_aligned(clicks, index):
    selected = clicks.select_rows(torch.tensor(index, dtype=torch.long))
    assert selected.to_lists() == [ITEMS[row] for row in index]
    assert extract_feature_rows(selected) == {
        name: [rows[row] for row in index] for name, rows in FEATURES.items()
    }


@pytest.mark.parametrize("count", [0, 2, 9])
def test_keep_last_keeps_features_aligned(clicks, count):
    def slice_rows(rows):
        return [row[max(len(row) - count, 0) :] for row in rows]

    truncated = clicks.keep_last(count)
    assert truncated.to_lists() == slice_rows(ITEMS)
    assert extract_feature_rows(truncated) == {
        name: slice_rows(rows) for name, rows in FEATURES.items()
    }


def test_to_keeps_features_aligned(clicks, device):
    moved = clicks.to(torch.device(device))
    assert moved.to_lists() == ITEMS
    assert extract_feature_rows(moved) == FEATURES


def test_to_moves_features_and_preserves_their_dtypes(clicks):
    # The meta device exercises a transfer on machines without a GPU.
    features = clicks.to(torch.device("meta")).features
    assert {name: (values.device.type, values.dtype) for name, values in features.items()} == {
        "ts": ("meta", torch.int64),
        "weight": ("meta", torch.float32),
    }


def test_batch_decoder_passes_features_to_the_backbone(clicks, device):
    batches = []

    class RecordingBackbone(HashedBackbone):
        history_length = 2

        def encode(self, histories):
            batches.append(histories)
            return super().encode(histories)

    problem = build_problem([(item,) for item in range(5)])
    decoder = build_pcp_decoder(RecordingBackbone([5]), problem, device)
    decoder.batch_size = 2
    decoder(Requests(clicks, clicks, {"pool": torch.zeros(len(ITEMS))}))

    # Users are sorted by length (1, 2, 0, 3), truncated to `history_length` and padded with 0.
    assert [batch.lengths.tolist() for batch in batches] == [[0, 1], [2, 2]]
    assert [batch.codes[:, :, 0].tolist() for batch in batches] == [[[0], [2]], [[1, 3], [2, 3]]]
    assert [batch.features["ts"].tolist() for batch in batches] == [
        [[0], [20]],
        [[11, 12], [32, 33]],
    ]
    assert [batch.features["weight"].tolist() for batch in batches] == [
        [[0], [3.5]],
        [[1.5, 2.5], [6.5, 7.5]],
    ]
    assert {values.device.type for batch in batches for values in batch.features.values()} == {
        device
    }
