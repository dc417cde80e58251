"""Pull in the few responses that would otherwise set the whole interval, since the loss is quadratic in a response.

A named placement is a pair of quantiles, which stay where they are when the responses far beyond them are pulled in.
Any other tilt is a statement about the mean, so it loses only *wild* responses, which a wide gap parts from the rest.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.storage.records import storable

_WILD_GAP = 5.0
# The fence stands this many widths of the equal-tailed interval beyond its ends: 4.9 deviations of a normal law at 0.9.
_FENCE_MARGIN = 1.0
_LEAST_FENCED_COVERAGE = 0.9
# Responses are left as they are unless those beyond the fence add this share to the others' variance.
_NAMED_EXCESS = 0.2
_NUMERIC_EXCESS = 0.5
_FEWEST_EXPECTED = 3
_COMMON_SHARE = 0.12
_FEWEST_NOISY_ROWS = 40
_MOST_REFITS = 4
_SETTLED_RISE = 1.1
_FEWEST_ROWS = 10


class LocationScaleFit(Protocol):
    """A fit's values at every row, and a number in proportion to the noise's deviation there if that is uneven."""

    @property
    def centre(self) -> Floats: ...

    @property
    def scale(self) -> Floats | None: ...


_Fit = TypeVar("_Fit", bound=LocationScaleFit)


@storable("winsorized")
class Winsorized(NamedTuple):
    """The responses as the loss sees them, and the rows whose own were wild."""

    y: Floats
    wild: Indices

    def problems(self, given: Floats) -> list[str]:
        if not len(self.wild):
            return []
        row = self.wild[0]
        return [
            f"{len(self.wild):,} response(s), such as {given[row]:g} in row {row}, lie far from all the others. They "
            "count as misses, but not by their size. Check them for errors."
        ]


def beyond_a_gap(residuals: Floats, most: int, least_gap: float) -> Mask:
    """The rows, at ``most`` so many, whose residuals are five times the size of all the others'."""
    sizes = np.nan_to_num(np.abs(residuals - np.nanmedian(residuals)))
    largest = np.sort(sizes)[::-1][: most + 1]
    gaps = np.flatnonzero(largest[:-1] > _WILD_GAP * largest[1:] + least_gap)
    return sizes >= largest[gaps[-1]] if len(gaps) else np.zeros(len(residuals), bool)


def _tail_rows(residuals: Floats, coverage: float) -> int:
    """How many responses lie beyond each end of an equal-tailed interval, or one."""
    miss = 1 - max(coverage, _LEAST_FENCED_COVERAGE)
    return max(int(np.count_nonzero(~np.isnan(residuals)) * miss / 2), 1)


def _fence(residuals: Floats, coverage: float) -> Floats:
    seen = residuals[~np.isnan(residuals)]
    tail = _tail_rows(seen, coverage)
    ends = np.partition(seen, [tail, -tail - 1])[[tail, -tail - 1]]
    # A few rows say little about how far the law reaches.
    margin = _FENCE_MARGIN * (1 + _FEWEST_ROWS / len(seen))
    return ends + margin * np.ptp(ends) * np.array([-1, 1])


def _influential(residuals: Floats, coverage: float, excess: float) -> Mask:
    """The rows beyond the fence, if they matter."""
    fenced = np.clip(residuals, *_fence(residuals, coverage))
    if np.nanvar(residuals) > (1 + excess) * np.nanvar(fenced):
        return np.abs(residuals - fenced) > 0
    return np.zeros(len(residuals), bool)


def _are_expected(y: Floats, fitted: LocationScaleFit, far: Mask) -> bool:
    """Whether the far rows are several, and are common where the fit finds the most noise, as in a small group."""
    squares = (y - fitted.centre)[far] ** 2
    shares = squares / squares.sum()
    if fitted.scale is None or 1 / (shares @ shares) < _FEWEST_EXPECTED:
        return False
    is_noisy = ~np.isnan(y) & (fitted.scale >= np.median(fitted.scale[far]))
    return bool(np.sum(far & is_noisy) > _COMMON_SHARE * max(is_noisy.sum(), _FEWEST_NOISY_ROWS))


def _without_influential(y: Floats, whole: _Fit, fit: Callable[[Floats], _Fit], coverage: float, excess: float) -> _Fit:
    """A far response drags a fit towards itself, and can hide a nearer one until it is gone."""
    fitted = whole
    for _ in range(_MOST_REFITS):
        far = _influential(y - fitted.centre, coverage, excess)
        if not far.any() or _are_expected(y, fitted, far) or np.count_nonzero(~np.isnan(y) & ~far) < _FEWEST_ROWS / 2:
            break
        y = np.where(far, np.nan, y)
        fitted = fit(y)
    return fitted


def _scale(fitted: LocationScaleFit) -> Floats | float:
    return 1.0 if fitted.scale is None else fitted.scale


def _standardized(y: Floats, fitted: LocationScaleFit) -> Floats:
    return (y - fitted.centre) / _scale(fitted)


def _clipped(y: Floats, fitted: LocationScaleFit, bounds: Floats) -> Floats:
    least, greatest = fitted.centre + bounds[:, None] * _scale(fitted)
    return np.clip(y, least, greatest)


def winsorized(
    y: Floats, fit: Callable[[Floats], _Fit], coverage: float, is_tilt_named: bool
) -> tuple[_Fit, Winsorized | None]:
    """``fit(responses)`` for ``y`` or, where it matters, for the winsorized responses. NaN is a missing response."""
    whole = fit(y)
    if np.count_nonzero(~np.isnan(y)) < _FEWEST_ROWS:
        return whole, None
    fitted = _without_influential(y, whole, fit, coverage, _NAMED_EXCESS if is_tilt_named else _NUMERIC_EXCESS)
    if fitted is whole:
        return whole, None
    residuals = _standardized(y, fitted)
    is_wild = beyond_a_gap(residuals, _tail_rows(y, coverage), least_gap=0.0)
    if is_wild.any():
        ordinary = residuals[~is_wild]
        y = _clipped(y, fitted, np.array([np.nanmin(ordinary), np.nanmax(ordinary)]))
    if not is_tilt_named:
        return (fit(y), Winsorized(y=y, wild=np.flatnonzero(is_wild))) if is_wild.any() else (whole, None)
    # The rows that were left out may be those of a noisy group, whose fence moves out again as its scale is refitted.
    fenced = _clipped(y, fitted, _fence(_standardized(y, fitted), coverage))
    for _ in range(_MOST_REFITS):
        fitted = fit(fenced)
        refenced = _clipped(y, fitted, _fence(_standardized(y, fitted), coverage))
        if np.nanvar(refenced - fitted.centre) < _SETTLED_RISE * np.nanvar(fenced - fitted.centre):
            break
        fenced = refenced
    return fitted, Winsorized(y=fenced, wild=np.flatnonzero(is_wild))
