"""Ridge regression for every fold at once. A fold's Gram matrix is the whole one less that of its own rows."""

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.pilot.least_squares import gamma_working_response
from rqr_jax.tabular.learners.base import FoldedRows

_PENALTIES = np.logspace(-12, 4, 49)
_RANK_TOLERANCE = 1e-12
_SCORING_STEPS = 5


class FoldedRidge:
    """On the columns of ``rows.X``, with a free intercept and the penalty of least held-out error.

    Coefficients are (folds, 1 + columns), with the intercept first.
    """

    def __init__(self, rows: FoldedRows) -> None:
        X = rows.X
        least = X.min(0)
        greatest = X.max(0)
        # A rare category's indicator must not be magnified.
        is_indicator = ((least == X) | (greatest == X)).all(0)
        self._centre = X.mean(0)
        self._spread = np.where(least < greatest, np.where(is_indicator, (greatest - least) / 2, X.std(0)), 1.0)
        self._X = (X - self._centre) / self._spread
        weights = rows.weights / rows.weights.mean()
        splits = rows.splits()
        self._held = weights * (rows.fold == np.arange(len(splits))[:, None])
        self._training = weights - self._held
        self._means = self._training @ self._X / self._training.sum(1, keepdims=True)
        parts = (self._X[split.held_out] * np.sqrt(weights[split.held_out, None]) for split in splits)
        grams = np.array([part.T @ part for part in parts])
        outer = self._means[:, :, None] * self._means[:, None, :]
        values, self._vectors = np.linalg.eigh(grams.sum(0) - grams - self._training.sum(1)[:, None, None] * outer)
        is_spanned = values > _RANK_TOLERANCE * values.max(initial=1.0)
        self._gains = is_spanned[:, None] / (np.abs(values)[:, None] + len(X) * _PENALTIES[:, None])
        cross = (self._held @ self._X)[:, :, None] * self._means[:, None, :]
        held_grams = grams - cross - cross.mT + self._held.sum(1)[:, None, None] * outer
        self._held_grams = self._vectors.mT @ held_grams @ self._vectors

    def _moments(self, weighted: Floats) -> Floats:
        """Along each fold's eigenvectors, shaped (folds, 1, columns)."""
        return (weighted @ self._X - weighted.sum(1, keepdims=True) * self._means)[:, None] @ self._vectors

    def _standardized_fit(self, y: Floats) -> Floats:
        """``y`` is (rows,), or (folds, rows)."""
        levels = np.vecdot(self._training, y) / self._training.sum(1)
        centred = y - levels[:, None]
        trials = self._gains * self._moments(self._training * centred)
        errors = np.vecdot(trials, trials @ self._held_grams - 2 * self._moments(self._held * centred)).sum(0)
        slopes = (self._vectors @ trials[:, np.argmin(errors), :, None])[..., 0]
        return np.column_stack([levels - np.vecdot(slopes, self._means), slopes])

    def _raw(self, coefficients: Floats) -> Floats:
        slopes = coefficients[:, 1:] / self._spread
        return np.column_stack([coefficients[:, 0] - slopes @ self._centre, slopes])

    def fit(self, y: Floats) -> Floats:
        return self._raw(self._standardized_fit(y))

    def fit_log_mean(self, sizes: Floats) -> Floats:
        """A gamma regression with a log link, whose scoring steps are plain least squares."""
        levels = np.log(self._training @ sizes / self._training.sum(1))[:, None]
        logs = levels
        for _ in range(_SCORING_STEPS):
            coefficients = self._standardized_fit(gamma_working_response(sizes, logs))
            logs = np.clip(coefficients[:, :1] + coefficients[:, 1:] @ self._X.T, levels - 6, levels + 6)
        return self._raw(coefficients)
