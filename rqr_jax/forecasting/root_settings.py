"""The roots' settings, from the filter bank's errors over the fitted values: their start, and then their stretch."""

from typing import NamedTuple

import jax
import numpy as np

from rqr_jax import population
from rqr_jax.calibration import conformal
from rqr_jax.core.arrays import Floats
from rqr_jax.forecasting.roots import LinearTail, RootSettings
from rqr_jax.inference.pilot.noise import Noise, winsorizing_bounds
from rqr_jax.inference.runaway import TiltRange

# The normal rate is too low for errors whose tails, though clipped, are still heavy.
_RATE_FACTOR = 1.5
_LOG_HEADROOM = 0.2
_CALIBRATING_ROWS = 400
_STEP_SIZE = 0.02
_CAUTION = 0.75


class _Start(NamedTuple):
    """The fields of `RootSettings` that one horizon's errors decide."""

    rate: float | Floats
    tilt: float | Floats
    tilt_range: Floats
    error_range: Floats
    start: Floats


def _start(errors: Floats, coverage: float, tilt: float | str) -> _Start:
    errors = errors[~np.isnan(errors)]
    error_range = winsorizing_bounds(errors, coverage) if isinstance(tilt, str) else np.array([-1e3, 1e3])
    noise = Noise(np.clip(errors, *error_range), np.zeros(len(errors)), 1, coverage)
    chosen = noise.tilt(tilt) if isinstance(tilt, str) else 0.0
    lower, upper = ends = noise.ends(chosen)
    return _Start(
        rate=min(_RATE_FACTOR * noise.rate(matched=False), 10.0),
        tilt=chosen,
        tilt_range=np.array(noise.usable_tilts()),
        error_range=error_range,
        start=ends.mean() + np.array([-1, 1]) * max(upper - lower, 0.1) / 2,
    )


def uncalibrated_settings(
    errors: Floats, coverages: list[float], tilt: float | str, unit: float, usual_top: float
) -> RootSettings:
    """From scaled ``errors`` (rows, horizon), which are read at a few horizons and interpolated between."""
    steps = np.arange(1, errors.shape[1] + 1)
    read = np.unique(np.geomspace(1, len(steps), 2 + len(steps) // 12).round().astype(int))
    shares = np.array([np.interp(np.log(steps), np.log(read), one) for one in np.eye(len(read))])

    def interpolated(*at_read: Floats) -> Floats:
        by_level = np.reshape(at_read, (len(coverages), len(read), *np.shape(at_read[0])))
        return np.einsum("lr...,rh->lh...", by_level, shares)

    starts = jax.tree.map(interpolated, *(_start(errors[:, h - 1], level, tilt) for level in coverages for h in read))
    shape = len(coverages), len(steps)
    return RootSettings(
        coverage=np.array(coverages)[:, None] * np.ones(shape),
        rate=starts.rate / np.sqrt(steps),
        tilt=starts.tilt,
        fixed_tilt=np.full(shape, 0.0 if isinstance(tilt, str) else tilt / unit),
        tilt_range=starts.tilt_range,
        error_range=starts.error_range,
        start=starts.start,
        stretch=np.ones((*shape, 2)),
        step_size=np.zeros(shape),
        each_side=np.full(shape, tilt == "equal-tailed"),
        tail=LinearTail(usual_top=np.array(usual_top), headroom=np.array(_LOG_HEADROOM / unit), unit=np.array(unit)),
    )


def admissible_tilts(errors: Floats, scale: Floats, coverages: list[float]) -> TiltRange:
    """From the scaled ``errors`` one step ahead, in the units of their ``scale``. Longer horizons admit more."""
    seen = ~np.isnan(errors)
    ranges = np.array([population.admissible_tilts(errors[seen], level) for level in coverages])
    size = 1 / np.mean(1 / scale[seen])
    return float(size * ranges[:, 0].max()), float(size * ranges[:, 1].min())


def calibrated_settings(settings: RootSettings, errors: Floats, ends: Floats) -> RootSettings:
    """Start each horizon's stretch from the conformal rank of its latest scores, and let it adapt from there."""
    lower, upper = np.moveaxis(ends, -1, 0)
    scores = conformal.Intervals.between(lower, upper, floor=-np.inf).scores(errors[:, None])
    stretch = np.zeros(settings.stretch.shape)
    levels, horizon = settings.coverage.shape
    steps = np.arange(1, horizon + 1)
    for level, ahead in np.ndindex(levels, horizon):
        known = scores[:, level, ahead][~np.isnan(scores[:, level, ahead])]
        coverage = float(settings.coverage[level, ahead])
        # With few scores the extreme on each side is too rough a guide, so both sides start from one rank.
        is_ample = len(known) >= 5 * conformal.fewest_rows(coverage, "each")
        latest = known[-max(_CALIBRATING_ROWS, round(40 / (1 - coverage))) :]
        tails: conformal.Tails = "each" if is_ample and settings.each_side[level, ahead] else "together"
        shares = conformal.Shares.of(np.ones(len(latest)))
        calibration = conformal.Calibration.fit(np.stack([-latest, latest]), shares, coverage, tails)
        # The filters were chosen on these same values, and h-step scores overlap. Both matter in a short series.
        caution = 1 + _CAUTION * steps[ahead] / len(known)
        stretch[level, ahead] = caution * np.array([calibration.below, calibration.above])
    # Misses at a long horizon come in runs, so each moves α less.
    step_size = _STEP_SIZE * (1 + 0.5 * settings.each_side) / steps**0.5
    return settings._replace(stretch=np.maximum(stretch, 0.05), step_size=step_size)
