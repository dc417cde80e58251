"""Weighted least squares on blocks, with a Gaussian prior on each penalty whose size comes from the data."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.additive.design import NO_PENALTY, Design
from rqr_jax.inference.additive.gram import gram, moments
from rqr_jax.kernels.additive.arrow import Arrow, Colouring
from rqr_jax.kernels.additive.blocks import Block, by_block
from rqr_jax.storage.records import storable

_UPDATES = 2
_PROBES = 24
# One update changes a deviation by at most this factor.
_MOST_CHANGE = 4.0
_MOST_SD = 1e3
# In multiples of the response's deviation.
_MOST_GROUP_SD = 3.0


@storable("spreads")
class Spreads(NamedTuple):
    """The prior deviation of each dense column, and a factor ``C`` of each block of groups' covariance ``CCᵀ``."""

    sd: Floats
    factors: tuple[Floats, ...]

    def group_sizes(self, design: Design) -> list[float]:
        """The prior deviation of what each block of groups adds at a typical row."""
        pairs = zip(design.blocks[1:], self.factors, strict=True)
        return [float(np.linalg.norm(moment_factor(block).T @ factor)) for block, factor in pairs]

    @classmethod
    def first_guess(cls, design: Design, group_sd: float) -> "Spreads":
        factors = (group_sd * np.linalg.inv(moment_factor(block)).T for block in design.blocks[1:])
        return cls(sd=design.sd, factors=tuple(factors))


def moment_factor(block: Block) -> Floats:
    return np.linalg.cholesky(block.columns @ block.columns.T / block.columns.shape[1])


def _with_prior(data: Arrow, design: Design, spreads: Spreads) -> Arrow:
    precisions = [inverse.T @ inverse for inverse in map(np.linalg.inv, spreads.factors)]
    dense = data.dense.copy()
    first = len(spreads.sd)
    dense[np.diag_indices(first)] += spreads.sd**-2
    for block, precision in zip(design.blocks[1:-1], precisions, strict=False):
        places = first + np.arange(block.size).reshape(block.shape)
        dense[places[:, :, None], places[:, None, :]] += precision
        first += block.size
    return data._replace(dense=dense, levels=data.levels + (precisions[-1] if precisions else 0))


def _summed_covariances(design: Design, colouring: Colouring) -> list[Floats]:
    """For each block of groups, the sum over its levels of their coefficients' posterior covariances."""
    if len(design.blocks) == 1:
        return []
    loadings = np.vstack([colouring.dense, colouring.pull @ colouring.dense])
    by_level = by_block(design.blocks, loadings.T)[1:]
    sums = [np.einsum("dli,dlj->ij", part, part, optimize=True) for part in by_level]
    sums[-1] += np.sum(colouring.levels @ colouring.levels.mT, axis=0)
    return sums


def _power(matrix: Floats, exponent: float, least: float = 1e-12, most: float = np.inf) -> Floats:
    """Of a symmetric matrix, with its eigenvalues kept between these."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.clip(values, least, most) ** exponent) @ vectors.T


class PenalizedFit:
    """The posterior under Gaussian noise of these ``weights``, after some Fellner–Schall updates of the ``spreads``.

    Each penalty keeps at least about ``least_freedom`` degrees of freedom. The marginal likelihood alone often peaks
    at a deviation of zero, under which a term's band, and a new group's allowance, would vanish. If ``is_held``, the
    spreads stay as they are.

    Attributes:
        freedom: the degrees of freedom of each dense column, and then of each block of groups.
        change: the most that the last update moved a log deviation.
    """

    def __init__(
        self, design: Design, y: Floats, weights: Floats, spreads: Spreads, least_freedom: float, is_held: bool = False
    ) -> None:
        self._design = design
        self._least_freedom = least_freedom
        self._data = gram(design.blocks, weights)
        self._information = moments(design.blocks, weights * y)
        self._solve(spreads)
        self.change = 0.0
        for _ in range(0 if is_held else _UPDATES):
            self._solve(self._updated())

    def _solve(self, spreads: Spreads) -> None:
        self.spreads = spreads
        self._colouring = _with_prior(self._data, self._design, spreads).colouring()
        self.coefficients = np.asarray(self._colouring.solve(self._information))
        variances = np.sum(self._colouring.dense[: len(spreads.sd)] ** 2, axis=1)
        self._group_freedom = []
        covariances = _summed_covariances(self._design, self._colouring)
        for block, factor, covariance in zip(self._design.blocks[1:], spreads.factors, covariances, strict=True):
            relative = np.linalg.solve(factor, np.linalg.solve(factor, covariance).T)
            self._group_freedom.append(block.levels * np.eye(len(factor)) - relative)
        self.freedom = np.maximum([*(1 - variances / spreads.sd**2), *map(np.trace, self._group_freedom)], 0)

    def _updated(self) -> Spreads:
        design = self._design
        dense, *grouped = by_block(design.blocks, self.coefficients)
        is_learned = design.penalty != NO_PENALTY
        penalty = design.penalty[is_learned]
        sd = self.spreads.sd.copy()
        squares = np.bincount(penalty, (dense[0] / sd)[is_learned] ** 2) + self._least_freedom
        freedom = np.bincount(penalty, self.freedom[: len(sd)][is_learned]) + 1e-9
        ratios = np.clip(np.sqrt(squares / freedom), 1 / _MOST_CHANGE, _MOST_CHANGE)
        sd[is_learned] = np.minimum(sd[is_learned] * ratios[penalty], _MOST_SD)
        changes = [*np.log(sd / self.spreads.sd)]
        factors = []
        for block, old, own, own_freedom in zip(
            design.blocks[1:], self.spreads.factors, grouped, self._group_freedom, strict=True
        ):
            factors.append(self._updated_factor(block, old, np.asarray(own), own_freedom))
            changes.append(np.linalg.slogdet(np.linalg.solve(old, factors[-1])).logabsdet)
        self.change = float(np.abs(changes).max())
        return Spreads(sd=sd, factors=tuple(factors))

    def _updated_factor(self, block: Block, factor: Floats, coefficients: Floats, freedom: Floats) -> Floats:
        """The update of a deviation, for matrices: ``ratio·freedom·ratio`` is the sum of the standardized squares."""
        standardized = np.linalg.solve(factor, coefficients.T)
        squares = standardized @ standardized.T + self._least_freedom * np.eye(len(factor))
        root = _power(freedom, 0.5)
        inverse_root = _power(freedom, -0.5)
        ratio = inverse_root @ _power(root @ squares @ root, 0.5) @ inverse_root
        moment = moment_factor(block).T
        in_response_units = moment @ factor @ _power(ratio, 1, 1 / _MOST_CHANGE, _MOST_CHANGE)
        return np.linalg.solve(moment, _power(in_response_units @ in_response_units.T, 0.5, 1e-24, _MOST_GROUP_SD**2))

    def variances(self) -> Floats:
        """Of each row's value, from a few draws: an exact one would cost the square of the columns for each row."""
        variates = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(self.coefficients)))
        return np.mean(self._design.values(np.asarray(self._colouring.times(variates))) ** 2, axis=0)
