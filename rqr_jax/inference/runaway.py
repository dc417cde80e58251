"""The one policy for a root that runs away.

Beyond the *admissible* range of tilts the loss has no floor. Inside it, a root that is free to fit a few rows can
still run away at those rows.

- A tilt that we choose starts inside the `usable` part of the range.
- An estimator refuses a user's tilt that is inadmissible, since it promises a coverage. A sampler fits what it is told
  to, and reports it. A forecaster cannot refit, so as its noise changes it keeps each step's tilt in the usable part.
- If roots run away or cross all the same, `restrained` stiffens the prior where that is ours, then cuts the tilt back
  where that is ours, and otherwise leaves the checks to warn.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.storage.records import storable

if TYPE_CHECKING:
    from rqr_jax.inference.posterior import Posterior

_Fit = TypeVar("_Fit", bound="Posterior")
TiltRange = tuple[float, float]

# A prior of this stiffness leaves the roots no shape of their own.
RIGID = 100.0
_STIFFNESSES = (1.0, RIGID)
_TILT_SHARES = (0.5, 0.25, 0.1, 0.0)


def usable(admissible: TiltRange, rows: int, parameters: float) -> TiltRange:
    """The admissible range, less the margin in which a finite sample barely holds one root."""
    share = max(1 - 3 / np.sqrt(rows) - 2 * parameters / rows, 0.3)
    least, greatest = admissible
    return share * least, share * greatest


def is_admissible(tilt: float, admissible: TiltRange) -> bool:
    least, greatest = admissible
    return tilt == 0 or least < tilt < greatest


def refuse_inadmissible(tilt: float, admissible: TiltRange) -> None:
    if not is_admissible(tilt, admissible):
        least, greatest = admissible
        raise ValueError(
            f"tilt {tilt:g} is outside the admissible range for these data, {least:.4g} to {greatest:.4g} "
            "in the response's units. Use a tilt inside it, or 'shortest'."
        )


def runaway_rows(offsets: Floats, residuals: Floats, unit: float) -> Mask:
    """Rows where a root's mean, among the ``offsets`` (2, rows), is beyond every residual by half their range."""
    # A flexible fit leaves residuals that are much smaller than the noise, whose deviation is ``unit``.
    least = min(residuals.min(), -2 * unit)
    greatest = max(residuals.max(), 2 * unit)
    margin = max((greatest - least) / 2, 3 * unit)
    return np.asarray(((offsets < least - margin) | (offsets > greatest + margin)).any(0))


@storable("restraint")
class Restraint(NamedTuple):
    """How firmly the prior holds the roots' shape, in multiples of what the rows do; and the share of a named tilt."""

    stiffness: float = 0.0
    tilt_share: float = 1.0


def _needs_stiffening(posterior: "Posterior", most_crossing: float) -> bool:
    """A grid shares one prior, which is not stiffened for the sake of its most extreme tilt."""
    first, *others = posterior.checks
    if first.runaway and not others:
        return not first.inadmissible
    return any(checks.crossing > most_crossing and not checks.runaway for checks in posterior.checks)


def restrained(
    fit: Callable[[Restraint], _Fit], *, stiffness: float | None, is_tilt_named: bool, most_crossing: float
) -> tuple[_Fit, Restraint]:
    """The first fit whose roots stay put. ``stiffness`` is the first to try, or None for a user's own prior."""
    restraint = Restraint(stiffness=stiffness or 0.0)
    posterior = fit(restraint)
    for firmer in () if stiffness is None else _STIFFNESSES:
        if firmer > restraint.stiffness and _needs_stiffening(posterior, most_crossing):
            restraint = restraint._replace(stiffness=firmer)
            posterior = fit(restraint)
    for share in _TILT_SHARES if is_tilt_named else ():
        if posterior.checks[0].runaway:
            restraint = restraint._replace(tilt_share=share)
            posterior = fit(restraint)
    return posterior, restraint
