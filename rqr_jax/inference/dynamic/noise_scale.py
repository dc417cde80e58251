"""How the noise's deviation varies along a series: slowly with time, and with the covariates and the season."""

from typing import NamedTuple, Self

import numpy as np
import scipy

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.dynamic.model import Components
from rqr_jax.inference.pilot.linear_scale import LinearScale
from rqr_jax.storage.records import storable

# A deviation counts as uneven if it varies more than this many times between its 10th and 90th percentiles. A local
# one is much noisier than a fitted line, which is shrunk.
_UNEVEN_IN_TIME = 4.0
_UNEVEN_IN_DESIGN = 1.5


def _varies(scale: Floats, ratio: float) -> bool:
    low, high = np.quantile(scale, [0.1, 0.9])
    return bool(high > ratio * low)


def local_scale(residuals: Floats, coverage: float) -> Floats | None:
    """The local deviation of residuals (NaN where missing), or None if it is roughly constant.

    The loss is in squared units, so under one rate a series' noisiest stretch would set the interval everywhere.
    """
    seen = ~np.isnan(residuals)
    bandwidth = min(2 / (1 - coverage), len(seen))
    squares, counts = scipy.ndimage.gaussian_filter1d([np.nan_to_num(residuals) ** 2, 1.0 * seen], bandwidth)
    times = np.arange(len(seen))
    local = np.sqrt(np.interp(times, times[seen], squares[seen] / counts[seen]))
    return np.maximum(local, local.mean() / 30) if _varies(local, _UNEVEN_IN_TIME) else None


@storable("noise-pattern")
class NoisePattern(NamedTuple):
    """A factor on the deviation, ``constant + fₜᵀθₜ``, for seasonal and regression states θ that have no noise."""

    values: Floats
    constant: float
    last_state: Floats

    def future(self, f: Floats, G: Floats) -> Floats:
        """It falls no lower than at any fitted time."""
        state = self.last_state
        values = np.empty(len(f))
        for step in range(len(f)):
            state = G[step] @ state
            values[step] = self.constant + f[step] @ state
        return np.maximum(values, self.values.min())


def noise_pattern(model: Components, residuals: Floats, coverage: float) -> NoisePattern | None:
    """The location–scale pilot's line through the residuals' sizes, or None if it is roughly flat."""
    rows = len(residuals)
    designs = [part.design(rows) if part.names[0] in ("seasonal", "regression") else None for part in model.parts]
    if all(design is None for design in designs):
        return None
    X = np.column_stack([np.ones(rows), *(design for design in designs if design is not None)])
    pilot = LinearScale(X, residuals, coverage)
    if not _varies(pilot.scale, _UNEVEN_IN_DESIGN):
        return None
    constant, *slopes = pilot.design.to_raw @ pilot.scale_coefficients
    is_used = np.repeat([design is not None for design in designs], [len(part.noisy) for part in model.parts])
    _, G = model.matrices(rows)
    last_state = np.zeros(len(is_used))
    last_state[is_used] = np.linalg.matrix_power(G[0][np.ix_(is_used, is_used)], rows) @ slopes
    return NoisePattern(values=pilot.scale, constant=constant, last_state=last_state)


class NoiseScale(NamedTuple):
    """The deviation is in proportion to the product of whichever of these there are."""

    local: Floats | None
    pattern: NoisePattern | None

    @classmethod
    def of(cls, model: Components, residuals: Floats, coverage: float) -> Self:
        local = local_scale(residuals, coverage)
        return cls(
            local=local, pattern=noise_pattern(model, residuals if local is None else residuals / local, coverage)
        )

    @property
    def values(self) -> Floats | None:
        """With a mean of 1, or None if the noise is even."""
        factors = [factor for factor in (self.local, self.pattern and self.pattern.values) if factor is not None]
        if not factors:
            return None
        product = np.prod(factors, axis=0)
        return product / product.mean()
