"""Concurrent `Bundle.recommend` calls with a Hugging Face model."""

import datetime as dt
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch.nn.modules.module import register_module_forward_pre_hook

from semgen.adapters.given import load_stored
from semgen.core.bundle import Bundle

BUNDLE_DIRECTORY = Path(__file__).parents[2] / "data/format-1-external/exported"


def test_request_is_unaffected_by_requests_between_its_layers():
    bundle = Bundle(BUNDLE_DIRECTORY, load_model=load_stored)
    item_ids = json.loads((BUNDLE_DIRECTORY / "item_ids.json").read_text())
    click_time = bundle.cutoff - dt.timedelta(days=1)

    def recommend(item_id):
        return bundle.recommend([[(item_id, click_time)]], now=bundle.cutoff)

    expected, other_expected = recommend(item_ids[0]), recommend(item_ids[1])
    test_thread, other_results = threading.current_thread(), []

    def run_other_request(module, _):
        if threading.current_thread() is test_thread and type(module).__name__ == "T5LayerFF":
            other_results.append(executor.submit(recommend, item_ids[1]).result(timeout=60))

    with ThreadPoolExecutor(1) as executor, register_module_forward_pre_hook(run_other_request):
        assert recommend(item_ids[0]) == expected
    assert len(other_results) > 2
    assert all(result == other_expected for result in other_results)
