"""A design matrix in standardized coordinates, read in chunks."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.data.scaling import Standardization
from rqr_jax.runtime.chunks import row_chunks


def _is_either(part: Floats, least: Floats, greatest: Floats) -> Mask:
    return ((part == least[:, None]) | (part == greatest[:, None])).all(1)


class StandardizedDesign:
    """Coefficients ``b`` refer to the columns ``X @ to_raw``, so the user's are ``to_raw @ b``.

    When X spans a constant, column ``level`` is all ones and the rest are centred. A column is scaled by its
    deviation, or by half its range if it has two values, so that a rare category is not magnified. Only the
    ``kept`` rows of X count, and a tall X is never copied. An indicator is a column with at most two values.
    """

    def __init__(self, X: Floats, weights: Floats | None = None, kept: Mask | None = None) -> None:
        self._X = X
        self._kept: Indices | None = None if kept is None or kept.all() else np.flatnonzero(kept)
        rows = len(X if self._kept is None else self._kept)
        self.weights = np.broadcast_to(1.0, rows) if weights is None else weights / weights.mean()
        self._chunks = row_chunks(rows, X.shape[1])
        self._lone_chunk: dict[bool, Floats] = {}

        lows, highs = zip(*((part.min(1), part.max(1)) for _, part in self._each(raw=True)), strict=True)
        least = np.min(lows, axis=0)
        greatest = np.max(highs, axis=0)
        size = np.where((least == 0) & (greatest == 0), 1.0, np.maximum(-least, greatest))
        is_constant = greatest - least <= 1e-15 * size
        self.is_indicator = np.all([_is_either(part, least, greatest) for _, part in self._each(raw=True)], axis=0)
        combination = self._constant_combination(least * is_constant, size)
        self.level: int | None = None
        if combination is None:
            centre = np.zeros(len(size))
            scale = size
            self.to_raw = np.diag(1 / size)
        else:
            rise = sum((part - least[:, None]) @ self.weights[chunk] for chunk, part in self._each(raw=True)) / rows
            centre = np.where(is_constant, least, least + rise)
            scale = np.where(is_constant, size, self._spread(least, greatest, centre, size))
            self.level = int(np.argmax(np.round(np.abs(combination * size), 6)))
            self.to_raw = (np.eye(len(size)) - np.outer(combination, centre)) / scale
            self.to_raw[:, self.level] = combination
        self._standardization = Standardization(centre=centre[:, None], scale=scale[:, None])
        self.gram = self.weighted_gram(self.weights)

    def subset(self, rows: Indices) -> Self:
        """Some of the kept rows, in the same coordinates. Its ``gram`` is still that of them all."""
        if len(rows) == len(self.weights):
            return self
        subset = copy.copy(self)
        subset._kept = rows if self._kept is None else self._kept[rows]
        subset.weights = self.weights[rows]
        subset._chunks = row_chunks(len(rows), len(self.gram))
        subset._lone_chunk = {}
        return subset

    def _standardized(self, part: Floats) -> Floats:
        part = self._standardization.forward(part)
        if self.level is not None:
            part[self.level] = 1.0
        return part

    def _each(self, raw: bool = False) -> Iterator[tuple[slice, Floats]]:
        """Each chunk of rows, shaped (columns, rows). A lone chunk is prepared once."""
        for chunk in self._chunks:
            if (part := self._lone_chunk.get(raw)) is None:
                part = np.ascontiguousarray(self._X[chunk if self._kept is None else self._kept[chunk]].T)
                part = part if raw else self._standardized(part)
                self._lone_chunk = {raw: part} if len(self._chunks) == 1 else {}
            yield chunk, part

    def _constant_combination(self, constants: Floats, size: Floats) -> Floats | None:
        """Coefficients ``a`` with ``Xa = 1``, if there are any. ``constants`` is 0 where a column varies."""
        if constants.any():
            column = np.flatnonzero(constants)[0]
            return np.eye(len(size))[column] / constants[column]
        triangle: Floats = np.zeros((0, len(size) + 1))
        for _, part in self._each(raw=True):
            with_ones = np.c_[part.T / size, np.ones(part.shape[1])]
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, with_ones]), mode="r"))
        solution, *_ = np.linalg.lstsq(triangle[:, :-1], triangle[:, -1], rcond=1e-13)
        combination = solution / size
        is_exact = all(np.abs(combination @ part - 1).max() < 1e-9 for _, part in self._each(raw=True))
        return combination if is_exact else None

    def _spread(self, least: Floats, greatest: Floats, centre: Floats, size: Floats) -> Floats:
        """Each column's deviation, or half its range if it has two values."""
        rows = len(self.weights)
        mean = np.zeros(len(size))
        mean_square = np.zeros(len(size))
        for _, part in self._each(raw=True):
            centred = (part - centre[:, None]) / size[:, None]
            mean += centred.sum(1) / rows
            mean_square += np.vecdot(centred, centred) / rows
        return np.where(self.is_indicator, (greatest - least) / 2, size * np.sqrt(np.abs(mean_square - mean**2)))

    def values(self, coefficients: Floats) -> Floats:
        return np.concatenate([coefficients @ part for _, part in self._each()])

    def values_at(self, X: Floats, coefficients: Floats) -> Floats:
        """`values` at any rows."""
        return np.concatenate([coefficients @ self._standardized(X[chunk].T) for chunk in row_chunks(*X.shape)])

    def variances(self, covariance: Floats) -> Floats:
        """Of each row's value, for coefficients with this covariance."""
        return np.abs(np.concatenate([np.einsum("cr,cr->r", covariance @ part, part) for _, part in self._each()]))

    def weighted_gram(self, weights: Floats) -> Floats:
        gram = np.zeros((self._X.shape[1],) * 2)
        for chunk, part in self._each():
            gram += (part * weights[chunk]) @ part.T
        return gram

    def constant(self) -> Floats:
        """The coefficients whose values are nearest to 1 at every row."""
        if self.level is not None:
            return np.eye(1, len(self.gram), self.level)[0]
        coefficients, *_ = np.linalg.lstsq(self.gram, self.moments(np.ones(len(self.weights))))
        return coefficients

    def moments(self, values: Floats) -> Floats:
        """The weighted sum of each column times ``values``."""
        return np.sum([part @ (self.weights[chunk] * values[chunk]) for chunk, part in self._each()], 0)

    def raw_covariance(self, covariance: Floats) -> Floats:
        factor = self.to_raw @ np.linalg.cholesky(covariance)
        return factor @ factor.T
