"""A precision matrix whose last block is diagonal by levels, and its factor. Both run in NumPy or JAX.

Given the other coefficients, the levels of the largest block of groups are independent. So they are eliminated one by
one, and the cost grows only linearly with their number. Every vector may have leading axes.
"""

from typing import NamedTuple

from rqr_jax.core.arrays import NumpyOrJax


def each_level(matrices: NumpyOrJax, vectors: NumpyOrJax) -> NumpyOrJax:
    """Each level's matrix times its vector. XLA is slow at a batch of such small products."""
    return (matrices * vectors[..., None, :]).sum(-1)


def _flat(by_level: NumpyOrJax) -> NumpyOrJax:
    *leading, levels, columns = by_level.shape
    return by_level.reshape(*leading, levels * columns)


def _joined(dense: NumpyOrJax, grouped: NumpyOrJax) -> NumpyOrJax:
    return dense.__array_namespace__().concat([dense, grouped], axis=-1)


def _parts(vector: NumpyOrJax, levels: NumpyOrJax) -> tuple[NumpyOrJax, NumpyOrJax]:
    """The dense entries, and the rest shaped (..., levels, columns)."""
    count, columns, _ = levels.shape
    first = vector.shape[-1] - count * columns
    return vector[..., :first], vector[..., first:].reshape(*vector.shape[:-1], count, columns)


def _covariance_factor(precision: NumpyOrJax) -> NumpyOrJax:
    """Upper-triangular ``T`` with ``TTᵀ = precision⁻¹``."""
    linalg = precision.__array_namespace__().linalg
    return precision**-0.5 if precision.shape[-1] == 1 else linalg.inv(linalg.cholesky(precision)).mT


class Colouring(NamedTuple):
    """The map ``T`` from standard normal variates to a Gaussian: ``TTᵀ`` is its covariance."""

    dense: NumpyOrJax  # (dense, dense)
    pull: NumpyOrJax  # (levels·columns, dense): how the groups' means follow the dense coefficients.
    levels: NumpyOrJax  # (levels, columns, columns)

    def of_dense(self, variates: NumpyOrJax) -> NumpyOrJax:
        """``Tz`` for a ``z`` that has only these dense entries."""
        dense = variates @ self.dense.T
        return _joined(dense, dense @ self.pull.T)

    def to_dense(self, vector: NumpyOrJax) -> NumpyOrJax:
        """The transpose of `of_dense`."""
        dense, grouped = _parts(vector, self.levels)
        return (dense + _flat(grouped) @ self.pull) @ self.dense

    def times(self, variates: NumpyOrJax) -> NumpyOrJax:
        dense, grouped = _parts(variates, self.levels)
        return self.of_dense(dense) + _joined(0 * dense, _flat(each_level(self.levels, grouped)))

    def transposed_times(self, vector: NumpyOrJax) -> NumpyOrJax:
        _, grouped = _parts(vector, self.levels)
        return _joined(self.to_dense(vector), _flat(each_level(self.levels.mT, grouped)))

    def solve(self, information: NumpyOrJax) -> NumpyOrJax:
        """The mean of the Gaussian that has this information."""
        return self.times(self.transposed_times(information))

    @property
    def log_determinant(self) -> NumpyOrJax:
        log = self.dense.__array_namespace__().log
        return log(self.dense.diagonal()).sum() + log(self.levels.diagonal(0, 1, 2)).sum()


class Arrow(NamedTuple):
    """``[[dense, crossᵀ], [cross, blockdiag(levels)]]``. With no groups, there are no levels."""

    dense: NumpyOrJax  # (dense, dense)
    cross: NumpyOrJax  # (levels, columns, dense)
    levels: NumpyOrJax  # (levels, columns, columns)

    @property
    def _flat_cross(self) -> NumpyOrJax:
        return self.cross.reshape(-1, len(self.dense))

    def plus_diagonal(self, diagonal: NumpyOrJax) -> "Arrow":
        xp = diagonal.__array_namespace__()
        dense, grouped = _parts(diagonal, self.levels)
        identity = xp.eye(grouped.shape[-1], dtype=grouped.dtype)
        return self._replace(dense=self.dense + xp.diag(dense), levels=self.levels + grouped[..., None] * identity)

    def times(self, vector: NumpyOrJax) -> NumpyOrJax:
        dense, grouped = _parts(vector, self.levels)
        own = _flat(each_level(self.levels, grouped))
        return _joined(dense @ self.dense + _flat(grouped) @ self._flat_cross, dense @ self._flat_cross.T + own)

    def colouring(self) -> Colouring:
        levels = _covariance_factor(self.levels)
        half = levels.mT @ self.cross
        flat = half.reshape(-1, len(self.dense))
        pull = -(levels @ half).reshape(flat.shape)
        return Colouring(dense=_covariance_factor(self.dense - flat.T @ flat), pull=pull, levels=levels)
