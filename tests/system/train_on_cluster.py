"""An application for test_cluster.py: the training step of `train`, on prepared tables.

It trains on the driver, then on two executors, then on them again until the test kills one.
"""

import logging
import sys
from dataclasses import replace

import numpy as np
import torch

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.train import _train_challenger
from semgen.core.catalog import PoolPlan
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.pcp.spec import PcpSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from semgen.errors import SemgenError
from semgen.spark.arrow import ItemArrays
from semgen.training.next_click import NextClickData
from semgen.training.objective import prepare_training_data
from semgen.training.sample import build_training_sample
from semgen.training.validation import build_validation_catalog


def compute_recall_at_100(model, validation_sets):
    settings = PcpSettings(k=100, exclude_seen=model.backbone.properties.excludes_seen)
    recalls = []
    for part in validation_sets:
        catalog = replace(build_validation_catalog(model.features), trends=part.trends)
        requests = Requests(part.histories, part.histories, {"all": torch.zeros(len(part.users))})
        lists = BatchDecoder(model.backbone, catalog, {"all": PoolPlan(settings)})(requests)["all"]
        targets = part.targets.to_lists()
        for user, items in zip(lists.users, lists.items.split(lists.lengths.tolist()), strict=True):
            recalls.append(np.isin(targets[user], items).mean())
    return np.mean(recalls)


def train_model(context, sample, data):
    with context.connect_tracker().track_run("train", "test") as run:
        return _train_challenger(context, sample, data, AUTOREGRESSIVE, run).model


def main(date):
    logging.basicConfig()
    logging.getLogger("semgen").setLevel(logging.INFO)
    with open_context(api.start_session(), "semgen.yaml", date, "train") as context:
        config, read = context.config, context.spark.read.parquet
        clicks, items = read(config.clicks.source), read(config.items.source)
        sample = build_training_sample(clicks, items, ItemArrays.collect(items), config.train)
        data = prepare_training_data(sample, config, context.run_date.micros)
        for source in (replace(sample, worker_input=None), sample):
            recall = compute_recall_at_100(train_model(context, source, data), data.validation)
            print(f"Validation recall: {recall}", flush=True)
        settings = config.train.model_copy(update={"max_steps": None})
        try:
            train_model(context, sample, NextClickData(sample.sids, data.sequences, settings))
        except SemgenError as error:
            print(f"Exit code {error.exit_code}: {error}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
