"""The settings that `tune` tries."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from semgen.config import Config
from semgen.config.loading import translate_validation_error
from semgen.config.pools import PoolConfig
from semgen.config.schema import PcpConfig
from semgen.core.decoders import DECODERS
from semgen.core.search.spec import MAX_WEIGHT, DecoderSpec, Parameter
from semgen.errors import InputError

Setting = tuple[tuple[str, Any], ...]  # (parameter, value) pairs

_GAMMA = Parameter(0, MAX_WEIGHT, (0.5, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24), is_open_ended=True)
# Other constants of `pcp` are swept over multiples of their configured value.
_PCP_SWEEP_VALUES: dict[str, tuple[Any, ...]] = {
    "quantile": (0.9, 0.95, 0.99, 0.999, 1),
    "prior_mean": (0.3, 0.4, 0.5, 0.6, "auto"),
    "count": ("every_click", "once_per_day"),
}


def describe_setting(setting: Setting, separator: str = ", ") -> str:
    """Format `setting` as "name: value" pairs, joined by `separator`."""
    return separator.join(
        f"{name}: {value:g}" if isinstance(value, float) else f"{name}: {value}"
        for name, value in setting
    )


def select_pool(config: Config, pool: str | None) -> str:
    """Validate the name `pool`, which defaults to the first pool of `config`."""
    return next(iter(config.select_pools([pool] if pool else [])))


def resolve_k(config: Config, pool: str, k: int | None) -> int:
    """Validate the metric cutoff `k`, which defaults to that of `pool` in `config`."""
    pool_k = config.pools[pool].k
    if k is not None and not 1 <= k <= pool_k:
        raise InputError(
            f"Pool {pool} lists {pool_k} items, so k must be from 1 to {pool_k}, not {k}."
        )
    return k or pool_k


@dataclass(frozen=True)
class Sweep:
    """A grid over some parameters of one pool, with all others as configured."""

    config: Config
    pool: str
    grid: dict[str, Sequence[Any]]
    is_open_ended: bool  # whether `extend_settings` goes beyond the grid

    @classmethod
    def from_options(
        cls,
        config: Config,
        pool: str | None,
        parameter: str | None,
        values: Sequence[Any] = (),
        for_target: bool = False,
    ) -> Sweep:
        """Sweep `parameter` over `values` in `pool` of `config` (default: the first pool).

        The pool's `DecoderSpec` supplies the defaults; with `for_target`, its diversity grid.
        """
        pool_name = select_pool(config, pool)
        pool_config = config.pools[pool_name]
        spec = pool_config.spec
        grid = dict(spec.diversity_grid if for_target else spec.default_grid)
        if for_target and not grid and not parameter:
            raise InputError(
                f"Decoder {spec.name} of pool {pool_name} has no default grid for a diversity "
                "target. Name the parameter to sweep, or omit the target."
            )
        is_open_ended = False
        if parameter or values or not grid:
            parameter = parameter or next(iter(grid), "gamma")
            pool_parameters = _list_decoder_parameters(spec)
            choices = list(pool_parameters)
            if not for_target:
                pool_parameters = {"gamma": _GAMMA, **pool_parameters}
                choices = list(dict.fromkeys([*pool_parameters, *PcpConfig.model_fields]))
            if parameter not in choices:
                raise InputError(
                    f"'{parameter}' can't be swept. Choose from: {', '.join(choices)}."
                )
            gamma = config.pcp.gamma if pool_config.gamma is None else pool_config.gamma
            if definition := pool_parameters.get(parameter):
                grid = {parameter: values or definition.sweep_values}
                is_open_ended = definition.is_open_ended and not values
            elif gamma:
                grid = {parameter: values or _list_pcp_sweep_values(config.pcp, parameter)}
            else:
                raise InputError(
                    f"pcp.{parameter} has no effect at γ = 0. Set pools.{pool_name}.gamma first."
                )
        sweep = cls(config, pool_name, grid, is_open_ended)
        _ = sweep.initial_settings  # Validate the values before any Spark job starts.
        return sweep

    @property
    def diversifies(self) -> bool:
        """Whether the grid is over parameters of the decoder, and not over those of calibration."""
        return next(iter(self.grid)) not in PcpConfig.model_fields

    @property
    def baseline_title(self) -> str:
        return "no diversity control" if self.diversifies else "γ = 0"

    @property
    def fixed_controls(self) -> Setting:
        """The diversity controls that are nonzero, but not swept."""
        pool = self.config.pools[self.pool]
        names = pool.spec.diversity_controls if self.diversifies else ()
        return tuple(
            (name, pool.parameters[name])
            for name in names
            if pool.parameters[name] and name not in self.grid
        )

    @property
    def initial_settings(self) -> list[Setting]:
        """The distinct points of the grid, validated and converted to the parameters' types."""
        settings = []
        for values in itertools.product(*self.grid.values()):
            pool, pcp = self.apply_setting(tuple(zip(self.grid, values, strict=True)))
            validated = dict(pool if self._is_pool_level else pcp)
            settings.append(tuple((name, validated[name]) for name in self.grid))
        return list(dict.fromkeys(settings))

    def extend_settings(self, last_setting: Setting) -> list[Setting]:
        """Return multiples of `last_setting`, to try while the budgets are still met."""
        name, last_value = last_setting[-1]
        values = [last_value * factor for factor in (1.5, 2, 3, 4)] if self.is_open_ended else []
        pool = self.config.pools[self.pool]
        maximum = pool.spec.parameters.get(name, _GAMMA).maximum or MAX_WEIGHT
        return [((name, value),) for value in values if value <= maximum]

    def apply_setting(self, setting: Setting) -> tuple[PoolConfig, PcpConfig]:
        """Return the pool's config and the `pcp` section, with `setting` applied and validated."""
        pool, pcp = self.config.pools[self.pool], self.config.pcp
        try:
            if self._is_pool_level:
                values = pool.model_dump(exclude_unset=True) | dict(setting)
                return PoolConfig.model_validate(values), pcp
            return pool, PcpConfig.model_validate(pcp.model_dump() | dict(setting))
        except ValidationError as error:
            raise translate_validation_error(error) from None

    def format_config(self, setting: Setting) -> str:
        """Format `setting` as YAML for the config file."""
        if self._is_pool_level:
            return f"pools:\n  {self.pool}:\n    " + describe_setting(setting, "\n    ")
        return f"pcp:\n  {describe_setting(setting)}"

    @property
    def _is_pool_level(self) -> bool:
        """Whether the swept keys are in the pool's config, and not in the `pcp` section."""
        return self.diversifies or "gamma" in self.grid


def _list_decoder_parameters(spec: DecoderSpec) -> dict[str, Parameter]:
    """Include other decoders' parameters, so that validation names the decoder that has one."""
    return {
        name: parameter
        for decoder in (*DECODERS.values(), spec)
        for name, parameter in decoder.parameters.items()
        if parameter.sweep_values
    }


def _list_pcp_sweep_values(pcp: PcpConfig, parameter: str) -> Sequence[Any]:
    if parameter in _PCP_SWEEP_VALUES:
        return _PCP_SWEEP_VALUES[parameter]
    field = PcpConfig.model_fields[parameter]
    configured = dict(pcp)[parameter] or field.default
    values = [configured * factor for factor in (0.25, 0.5, 1, 2, 4)]
    return [max(round(value), 1) for value in values] if field.annotation is int else values
