"""Weighted regressions on one design, shrunk just enough for collinear or wide ones."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.inference.pilot.design import StandardizedDesign

_RANK_TOLERANCE = 1e-12
_PENALTIES = np.logspace(-12, 4, 65)
# Plain generalized cross-validation undersmooths small samples; Kim and Gu (2004) count 1.4 for each parameter.
_PARAMETER_COST = 1.4
# Forward selection goes on for this many columns past its best criterion.
_PATIENCE = 10
_SCORING_STEPS = 6
_MOST_RATIO = 10.0


def gamma_working_response(sizes: Floats, logs: Floats) -> Floats:
    """What one scoring step of a gamma regression with a log link fits by least squares."""
    return logs + np.minimum(sizes / np.exp(logs), _MOST_RATIO) - 1


class LinearFit(NamedTuple):
    coefficients: Floats
    parameters: float  # The degrees of freedom.
    covariance: Floats  # For unit noise; zero along directions that the rows do not span.


class LeastSquares(StandardizedDesign):
    def __init__(self, X: Floats, weights: Floats | None = None, kept: Mask | None = None) -> None:
        super().__init__(X, weights, kept)
        self._slopes = np.array([j for j in range(len(self.gram)) if j != self.level], int)
        values, vectors = np.linalg.eigh(self.gram[np.ix_(self._slopes, self._slopes)])
        is_spanned = values > _RANK_TOLERANCE * values.max(initial=1.0)
        self._values = values[is_spanned]
        self._vectors = vectors[:, is_spanned]

    def _with_level(self, slopes: LinearFit, mean: float) -> LinearFit:
        """Fill in the constant's coefficient, which is apart from the centred columns'."""
        if self.level is not None:
            slopes.coefficients[self.level] = mean
            slopes.covariance[self.level, self.level] = 1 / len(self.weights)
        return slopes

    def fit(self, y: Floats) -> LinearFit:
        """Ridge regression with the penalty of least generalized cross-validation error."""
        rows = len(y)
        mean = 0.0 if self.level is None else y[0] + np.average(y - y[0], weights=self.weights)
        centred = y - mean
        scores = self._vectors.T @ self.moments(centred)[self._slopes]
        inverse = 1 / (self._values + rows * _PENALTIES[:, None])
        parameters = inverse @ self._values + (self.level is not None)
        explained = (inverse * (2 - inverse * self._values)) @ scores**2
        errors = np.maximum(self.weights @ centred**2 - explained, 0)
        spare = rows - _PARAMETER_COST * parameters
        best = np.argmin(np.where(spare > 0.5, errors / np.maximum(spare, 0.5) ** 2, np.inf))
        coefficients = np.zeros(len(self.gram))
        coefficients[self._slopes] = self._vectors @ (inverse[best] * scores)
        covariance = np.zeros_like(self.gram)
        covariance[np.ix_(self._slopes, self._slopes)] = (self._vectors * inverse[best]) @ self._vectors.T
        slopes = LinearFit(coefficients=coefficients, parameters=float(parameters[best]), covariance=covariance)
        return self._with_level(slopes, mean)

    def _selected_columns(self, moments: Floats, total: float) -> list[int]:
        """Add columns one at a time while the extended BIC may yet fall, and keep those up to its least."""
        rows = len(self.weights)
        count = len(self.gram)
        gram = self.gram
        scores = moments
        error = total
        chosen: list[int] = []
        criteria = [rows * np.log(total + 1e-300)]
        while len(chosen) < min(count, rows // 3, int(np.argmin(criteria)) + _PATIENCE):
            spare = np.diag(gram)
            gains = np.where(spare > 1e-8 * np.diag(self.gram), scores**2 / np.maximum(spare, 1e-300), 0)
            best = int(np.argmax(gains))
            if gains[best] <= 1e-14 * total:
                break
            error = max(error - gains[best], 1e-14 * total)
            pivot = gram[best] / gram[best, best]
            gram = gram - np.outer(gram[best], pivot)
            scores = scores - scores[best] * pivot
            chosen.append(best)
            criteria.append(rows * np.log(error) + len(chosen) * np.log(rows * count))
        return chosen[: np.argmin(criteria)]

    def fit_sparse(self, y: Floats) -> LinearFit:
        """Least squares on the few columns that forward selection chooses."""
        mean = 0.0 if self.level is None else float(np.average(y, weights=self.weights))
        moments = self.moments(y - mean)
        chosen = self._selected_columns(moments, total=float(self.weights @ (y - mean) ** 2))
        covariance = np.zeros_like(self.gram)
        covariance[np.ix_(chosen, chosen)] = np.linalg.inv(self.gram[np.ix_(chosen, chosen)])
        parameters = len(chosen) + float(self.level is not None)
        slopes = LinearFit(coefficients=covariance @ moments, parameters=parameters, covariance=covariance)
        return self._with_level(slopes, mean)

    def fit_log_mean(self, sizes: Floats) -> Floats:
        """A gamma regression with a log link, whose scoring steps are plain least squares. It needs a constant."""
        level = np.log(np.average(sizes, weights=self.weights))
        logs = np.full(len(sizes), level)
        for _ in range(_SCORING_STEPS):
            coefficients = self.fit(gamma_working_response(sizes, logs)).coefficients
            logs = np.clip(self.values(coefficients), level - 6, level + 6)
        return coefficients
