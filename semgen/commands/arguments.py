"""Validates the arguments that commands share. Imports no Spark, so errors come quickly."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path

from semgen.checks.registry import validate_overrides
from semgen.config import Config, loading

type ConfigLike = Config | str | Path
type DateLike = dt.date | str | None


def load_config(path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Read the YAML file at `path`, with `overrides` such as `pcp.gamma=2` applied."""
    return resolve_config(loading.load_config(path, overrides))


def resolve_config(config: ConfigLike) -> Config:
    """Return `config`, loading it if it is a path, with its check overrides validated."""
    config = config if isinstance(config, Config) else loading.load_config(config)
    validate_overrides(config.checks.override)
    return config
