"""The linear methods that a report sets beside ours. Each gives unsorted ends (2, rows)."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from rqr_jax.calibration.conformal import Shares, fewest_rows
from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.core.checks import FitWarning, as_finite
from rqr_jax.core.loss import of_other_root, smoothed_loss, smoothed_slopes
from rqr_jax.data.encoding import Encoder
from rqr_jax.data.scaling import Standardization
from rqr_jax.inference.pilot.least_squares import LeastSquares
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.inference.static.sample import sample_static
from rqr_jax.population.anchors import normal_edge
from rqr_jax.runtime.chunks import row_chunks

# A linear fit gains little from more rows, and the pinball fit's time grows with their square.
MOST_ROWS = 4000
_RESAMPLES = 200


class PeerRows(NamedTuple):
    """Some of the fitted rows, shuffled and encoded."""

    X: Floats
    y: Floats

    @classmethod
    def sampled(cls, table: pd.DataFrame, y: Floats, clusters: Indices, encoder: Encoder) -> Self:
        """Each cluster's rows stay side by side, so that the conformal peers' split keeps them together too."""
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(y))[:MOST_ROWS]
        rows = rows[np.argsort(rng.random(clusters.max() + 1)[clusters[rows]])]
        return cls(X=encoder.encode(table.iloc[rows]).X, y=y[rows])


def _rqr(X: Floats, y: Floats, coverage: float) -> Floats:
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        (coefficients,) = sample_static(X, y, coverage, method="map").mean_coefficients()
    return coefficients


def _rqr_w(X: Floats, y: Floats, coverage: float, start: Floats) -> Floats:
    """RQR at level ``c + 2λ`` plus ``λ·width²/2``, with λ halfway to its limit. Orthonormal columns speed L-BFGS."""
    weight = (1 - coverage) / 4
    level = coverage + (1 - coverage) / 2
    basis, values, turn = np.linalg.svd(X, full_matrices=False)
    kept = values > 1e-7 * values[0]
    basis = basis[:, kept]
    to_raw = turn[kept] / values[kept, None]

    def objective(flat: Floats) -> tuple[float, Floats]:
        gaps = y - flat.reshape(2, -1) @ basis.T
        sizes = np.hypot(gaps, 1e-3)
        to_other = gaps - of_other_root(gaps)
        value = smoothed_loss(gaps, sizes, level).sum() + weight * to_other[0] @ to_other[0] / 2
        slopes = smoothed_slopes(gaps, sizes, level).values - weight * to_other
        return float(value), np.ravel(slopes @ basis)

    found = scipy.optimize.minimize(objective, (start @ X.T @ basis).ravel(), jac=True, method="L-BFGS-B").x
    return np.asarray(found.reshape(2, -1) @ to_raw)


def _pinball(X: Floats, y: Floats, coverage: float, penalty: float) -> Floats:
    from sklearn.linear_model import QuantileRegressor

    tails = (1 - coverage) / 2, (1 + coverage) / 2
    fits = [QuantileRegressor(quantile=tail, alpha=penalty, solver="highs-ipm").fit(X, y) for tail in tails]
    return np.array([fit.coef_ + fit.intercept_ * np.eye(X.shape[1])[0] for fit in fits])


def _bootstrap(X: Floats, y: Floats, new: Floats, coverage: float) -> Floats:
    """Percentiles of a line fitted to resampled rows, plus a residual of a row that it did not see."""
    rng = np.random.default_rng(0)
    lines = []
    errors = []
    for counts in rng.multinomial(len(y), np.full(len(y), 1 / len(y)), _RESAMPLES):
        lines.append(np.linalg.solve((X.T * counts) @ X + 1e-6 * np.eye(X.shape[1]), (counts * y) @ X))
        errors.append(rng.choice((y - X @ lines[-1])[counts == counts.min()], 10))
    tails = (1 - coverage) / 2, (1 + coverage) / 2
    draws = ((new[part] @ np.transpose(lines))[..., None] + errors for part in row_chunks(len(new), np.size(errors)))
    return np.hstack([np.quantile(values, tails, axis=(1, 2)) for values in draws])


def peer_intervals(rows: PeerRows, new: Floats, coverage: float, penalty: float) -> dict[str, Floats]:
    """The conformal peers calibrate on a quarter of the rows, and are left out if that is too few."""
    if as_finite("penalty", penalty) < 0:
        raise ValueError(f"penalty must not be negative; got {penalty:g}.")
    pilot = Pilot(rows.X, rows.y, coverage)
    units = Standardization(centre=rows.y.mean(), scale=pilot.noise.sd)
    X = rows.X @ pilot.design.to_raw
    y = units.forward(rows.y)
    new = new @ pilot.design.to_raw
    roots = _rqr(X, y, coverage)
    line = LeastSquares(X)
    edge, _ = normal_edge(coverage)
    ends = {
        "RQR": roots @ new.T,
        "RQR-W": _rqr_w(X, y, coverage, roots) @ new.T,
        "pinball pair": _pinball(X, y, coverage, penalty) @ new.T,
        "least squares": new @ line.to_raw @ line.fit(y).coefficients + np.array([[-edge], [edge]]),
        "bootstrap": _bootstrap(X, y, new, coverage),
    }
    count = max(len(y) // 4, fewest_rows(coverage))
    if len(y) - count >= 3:
        pair = _pinball(X[count:], y[count:], coverage, penalty)
        mean = Pilot(X[count:], y[count:], coverage).prior_mean
        for name, both in {"conformal pinball": pair, "split conformal": np.stack([mean, mean])}.items():
            lower, upper = both @ X[:count].T
            scores = np.maximum(lower - y[:count], y[:count] - upper)
            margin = Shares.of(np.ones(count)).rank_statistic(scores, coverage)
            ends[name] = both @ new.T + np.array([[-margin], [margin]])
    return {name: units.back(pair) for name, pair in ends.items()}
