"""Runs registered checks, and records their outcomes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semgen.checks.registry import CHECKS
from semgen.errors import InputError, RefusedError, SemgenError

log = logging.getLogger(__name__)

_NAMES = {spec.function: spec.name for spec in CHECKS if spec.function}


@dataclass(frozen=True)
class Checklist:
    """Adds each outcome to `outcomes`. A failed check in `overrides` is added to `overridden`."""

    overrides: tuple[str, ...]
    outcomes: dict[str, bool]
    overridden: list[str]
    prefix: str = ""  # of the recorded names; an optional pool's is "<pool>."

    def run[**P](self, function: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Call the registered check `function` with `args` and `kwargs`."""
        with self.guard(_NAMES[function], InputError):
            function(*args, **kwargs)

    @contextmanager
    def guard(self, name: str, *failure_types: type[InputError]) -> Iterator[None]:
        """Record the check `name` as passed if the block completes.

        It has failed if the block raises `RefusedError` or one of `failure_types`. Any other error,
        such as an outage or an interrupt, says nothing about the check, which is not recorded.
        """
        if all(spec.name != name for spec in CHECKS):
            raise ValueError(f"check {name!r} is not in the registry")
        try:
            yield
        except SemgenError as error:
            if isinstance(error, (RefusedError, *failure_types)):
                self.outcomes[self.prefix + name] = False
            if not isinstance(error, RefusedError) or name not in self.overrides:
                raise
            self.overridden.append(self.prefix + name)
            log.warning("Check %s is overridden: %s", name, str(error).partition("\n")[0])
        else:
            self.outcomes[self.prefix + name] = True
