"""Ridge regression on the columns, or on a cubic spline of each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.runtime.chunks import row_chunks
from rqr_jax.storage.records import storable
from rqr_jax.tabular.learners.base import CrossFit, FoldedRows, Prediction
from rqr_jax.tabular.learners.ridge import FoldedRidge

_MOST_ROWS = 30_000
_MOST_SCALE_ROWS = 8000
_MOST_TERMS = 400
_MOST_KNOTS = 9
_CACHED_VALUES = 2**15
NO_COLUMNS = np.zeros(0, int)


def _ramps(knots: Floats) -> BSpline:
    """Summed B-splines are ramps, so a ridge penalty on them is one on roughness."""
    return BSpline(np.pad(knots, 3, "edge"), np.tri(len(knots) + 2)[:, 1:], 3)


class _Pieces(NamedTuple):
    """Each stretch between two knots adds a cubic in how far along it a row lies. ``powers`` is (3, pieces)."""

    columns: Indices
    starts: Floats
    ends: Floats
    powers: Floats


@storable("additive")
@dataclass(frozen=True)
class Additive:
    """A term for each of ``columns``, and a spline too where it has ``knots``. Past its knots a spline is flat."""

    columns: Indices
    knots: tuple[Floats, ...]
    coefficients: Floats

    def _curves(self) -> list[tuple[int, Floats]]:
        return [(column, knots) for column, knots in zip(self.columns, self.knots, strict=True) if len(knots) > 2]

    def terms(self, X: Floats) -> Floats:
        """All but the intercept."""
        curves = (_ramps(knots)(np.clip(X[:, column], knots[0], knots[-1])) for column, knots in self._curves())
        return np.hstack([X[:, self.columns], *curves], dtype=float)

    @cached_property
    def _pieces(self) -> _Pieces:
        """The splines in a form that all columns evaluate at once."""
        parts = [_Pieces(columns=NO_COLUMNS, starts=np.zeros(0), ends=np.zeros(0), powers=np.zeros((3, 0)))]
        first = 1 + len(self.columns)
        for column, knots in self._curves():
            weights = self.coefficients[first : first + len(knots) + 1]
            first += len(weights)
            ramps = _ramps(knots)
            powers = [ramps(knots[:-1], nu=order) @ weights / divisor for order, divisor in ((1, 1), (2, 2), (3, 6))]
            parts.append(
                _Pieces(
                    columns=np.full(len(knots) - 1, column),
                    starts=knots[:-1].astype(float),
                    ends=knots[1:].astype(float),
                    powers=np.array(powers),
                )
            )
        return _Pieces._make(np.concatenate(values, axis=-1) for values in zip(*parts, strict=True))

    def __call__(self, X: Floats) -> Prediction:
        values = self.coefficients[0] + X[:, self.columns] @ self.coefficients[1 : 1 + len(self.columns)]
        pieces = self._pieces
        if len(pieces.columns):
            size = max(_CACHED_VALUES // len(pieces.columns), 1)
            for first in range(0, len(X), size):
                along = np.clip(X[first : first + size, pieces.columns], pieces.starts, pieces.ends) - pieces.starts
                squares = along * along
                slopes, bends, twists = pieces.powers
                values[first : first + size] += along @ slopes + squares @ bends + (squares * along) @ twists
        return Prediction.without_hints(values)


def fit_additive(
    rows: FoldedRows, curved: Indices = NO_COLUMNS, straight: Indices = NO_COLUMNS, is_scale: bool = False
) -> CrossFit:
    """Splines in the ``curved`` columns and lines in the ``straight``; of the log mean, if ``y`` ``is_scale``."""
    some = rows.take(slice(_MOST_SCALE_ROWS if is_scale else _MOST_ROWS))
    count = int(np.clip(min(len(rows.y) / 8, _MOST_TERMS) / max(len(curved), 1) - 1, 0, _MOST_KNOTS))
    quantiles = np.sort(some.X[:, curved], axis=0)[np.rint(np.linspace(0, len(some.y) - 1, count)).astype(int)]
    unfitted = Additive(
        columns=np.r_[curved, straight].astype(int),
        knots=(*map(np.unique, quantiles.T), *[np.zeros(0)] * len(straight)),
        coefficients=np.zeros(0),
    )
    terms = unfitted.terms(some.X)
    ridge = FoldedRidge(some._replace(X=terms))
    by_fold = ridge.fit_log_mean(some.y) if is_scale else ridge.fit(some.y)
    rest = rows.X[len(some.y) :]
    later = (unfitted.terms(rest[chunk]) for chunk in row_chunks(len(rest), terms.shape[1]) if len(rest))
    values = by_fold[:, 0] + np.vstack([terms @ by_fold[:, 1:].T, *(part @ by_fold[:, 1:].T for part in later)])
    return CrossFit(
        learner=replace(unfitted, coefficients=by_fold.mean(0)),
        out_of_fold=Prediction.without_hints(values[np.arange(len(values)), rows.fold]),
    )
