"""Trains a next-click backbone on plain sequences."""

from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.training.next_click import NextClickData
from semgen.training.trainer import train_backbone


def train_next_click(sids, sequences, settings, kind=AUTOREGRESSIVE, warm_start=None, group=None):
    data = NextClickData(sids, sequences, settings, group)
    return train_backbone(data, kind, warm_start=warm_start)
