"""What `sample_static` and `sample_dynamic` do around a run: change its method, lengthen it, restrain it, and warn."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from rqr_jax.core.checks import FitWarning
from rqr_jax.inference.diagnostics import SLIGHT_CROSSING, Checks
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.runaway import Restraint, restrained

_Fit = TypeVar("_Fit", bound=Posterior)

DEFAULT_DRAWS = 1000
_MOST_DOUBLINGS = 3
# A method has stalled if a smaller share of its draws is effective, which a shorter run cannot show.
_LEAST_EFFICIENCY = 0.025
_DRAWS_TO_JUDGE = 100
# With fewer effective draws, no doubling would be enough.
_FEWEST_WORTH_DOUBLING = 20


class Latitude(NamedTuple):
    """What the user left to us. ``methods`` are in the order in which to try them."""

    methods: Sequence[str]
    may_lengthen: bool
    may_stiffen: bool


def _sound_members(posterior: Posterior) -> list[Checks]:
    """No method and no length helps a root that runs away."""
    return [checks for checks in posterior.checks if not checks.runaway]


def _effective_draws(posterior: Posterior) -> float:
    return min((checks.ess for checks in _sound_members(posterior)), default=math.inf)


def _has_stalled(posterior: Posterior) -> bool:
    _, chains, draws = posterior.chains.shape
    return draws > _DRAWS_TO_JUDGE and not _effective_draws(posterior) >= _LEAST_EFFICIENCY * chains * draws


def _by_best_method(run: Callable[[str], _Fit], methods: Sequence[str]) -> _Fit:
    first, *others = methods
    best = run(first)._checked()
    for method in others:
        if _has_stalled(best):
            other = run(method)._checked()
            best = best if _effective_draws(best) >= _effective_draws(other) else other
    return best


def _lengthened(posterior: _Fit) -> _Fit:
    """Run on until the chains mix, and thin them to as many draws as before."""
    for _ in range(_MOST_DOUBLINGS):
        is_mixed = all(checks.is_mixed for checks in _sound_members(posterior))
        if is_mixed or not _effective_draws(posterior) >= _FEWEST_WORTH_DOUBLING:
            break
        doubled = posterior._extended(posterior.chains.drawn)
        posterior = replace(posterior, chains=doubled.halved())._checked()
    return posterior


def checked_fit(run: Callable[[Restraint, str], _Fit], latitude: Latitude, placement: str | None) -> _Fit:
    """``run(restraint, method)`` makes one fit. ``placement`` is the tilt's name, if it has one."""

    def fit(restraint: Restraint) -> _Fit:
        return _by_best_method(lambda method: run(restraint, method), latitude.methods)

    stiffness = 0.0 if latitude.may_stiffen else None
    posterior, restraint = restrained(
        fit, stiffness=stiffness, is_tilt_named=placement is not None, most_crossing=SLIGHT_CROSSING
    )
    if latitude.may_lengthen:
        posterior = _lengthened(posterior)
    if (share := restraint.tilt_share) < 1:
        message = f"A root ran away at the pilot's {placement!r} tilt, so the fit uses {share:.0%} of that tilt."
        warnings.warn(message, FitWarning, stacklevel=3)
    return posterior._warned(stacklevel=4)
