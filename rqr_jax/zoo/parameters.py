"""A formula model's draws as named parameters, in the units of the data."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.inference.additive.design import NO_PENALTY
from rqr_jax.inference.additive.penalized import Spreads
from rqr_jax.inference.additive.prior import AdditivePrior
from rqr_jax.inference.diagnostics import spread_over
from rqr_jax.kernels.additive.blocks import by_block
from rqr_jax.zoo.formula.predictor import Predictor
from rqr_jax.zoo.formula.rows import FormulaRows
from rqr_jax.zoo.formula.sites import WIDTH_PREFIX

_SPREAD_ROWS = 1000


class Parameter(NamedTuple):
    """Draws (member, chain, draw, ...), with the labels of each later axis by its name."""

    values: Floats
    labels: dict[str, list[str]]


class _Coefficients(NamedTuple):
    """Draws of one side's coefficients: on the terms' own centred columns, and for each block of groups."""

    dense: Floats
    groups: list[Floats]


def _coefficients(predictor: Predictor, spreads: Spreads, parts: list[Floats], centre: list[Floats]) -> _Coefficients:
    dense, *groups = parts
    first, *others = centre
    dense = first[0] + dense[..., 0, : len(spreads.sd)] * spreads.sd
    groups = [mean + part @ factor.T for mean, part, factor in zip(others, groups, spreads.factors, strict=True)]
    return _Coefficients(dense=dense @ predictor.transform.T, groups=groups)


class NamedDraws:
    """The width's coefficients are those of its logarithm, to first order in their distance from the pilot's."""

    def __init__(self, rows: FormulaRows, prior: AdditivePrior, moves: Floats) -> None:
        self._rows = rows
        self._prior = prior
        designs = rows.designs
        ordered = by_block(prior.at(designs.at(slice(1))).blocks, moves)
        parts = [np.asarray(ordered[place]) for place in np.argsort(designs.block_order)]
        count = len(designs.midpoint.blocks)
        mean = [np.asarray(part) for part in by_block(designs.midpoint.blocks, prior.mean)]
        log_scale = [np.asarray(part) for part in by_block(designs.width.blocks, prior.log_scale.coefficients)]
        self._midpoint = _coefficients(rows.midpoint, prior.midpoint_spreads, parts[:count], mean)
        self._width = _coefficients(rows.width, prior.width_spreads, parts[count:], log_scale)

    def linear(self) -> Parameter:
        """The midpoint's intercept and slopes. The intercept is at each smooth's mean."""
        predictor = self._rows.midpoint
        values = self._midpoint.dense[..., predictor.is_linear]
        if predictor.has_intercept:
            values[..., 0] += self._prior.level - self._midpoint.dense @ predictor.means
        return Parameter(values, {"coefficient": np.array(predictor.labels)[predictor.is_linear].tolist()})

    def term_deviations(self) -> Parameter:
        """The deviation, over the fitted rows, of what each term adds."""
        table = self._rows.table
        some = spread_over(table.rows, _SPREAD_ROWS)
        deviations = {}
        sides = zip(
            (self._rows.midpoint, self._rows.width), self._rows.designs, (self._midpoint, self._width), strict=True
        )
        for predictor, design, coefficients in sides:
            prefix = WIDTH_PREFIX * predictor.on_width
            columns = predictor.centred_columns(table)
            covariance = columns.T @ columns / table.rows - np.outer(columns.mean(0), columns.mean(0))
            for term in predictor.terms[predictor.has_intercept :]:
                own = coefficients.dense * predictor.is_of(term.name)
                deviations[prefix + term.name] = np.sqrt(np.abs(np.vecdot(own @ covariance, own)))
            for groups, block, own in zip(predictor.groups, design.blocks[1:], coefficients.groups, strict=True):
                deviations[prefix + groups.name] = np.stack([block.at(some).values(part).std(-1) for part in own])
        values = np.moveaxis(np.reshape([*deviations.values()], (-1, *self._midpoint.dense.shape[:3])), 0, -1)
        return Parameter(values, {"term": list(deviations)})

    def by_term(self) -> dict[str, Parameter]:
        """The coefficients of each curve and each block of groups, and all of the width's."""
        parameters = {}
        for predictor, coefficients in ((self._rows.midpoint, self._midpoint), (self._rows.width, self._width)):
            prefix = WIDTH_PREFIX * predictor.on_width
            for term in predictor.terms:
                is_own = predictor.is_of(term.name) & (predictor.penalty != NO_PENALTY)
                if is_own.any():
                    labels = {f"{prefix}{term.name} column": np.array(predictor.labels)[is_own].tolist()}
                    parameters[prefix + term.name] = Parameter(coefficients.dense[..., is_own], labels)
            for groups, own in zip(predictor.groups, coefficients.groups, strict=True):
                labels = {
                    f"{groups.grouping_name} level": list(groups.levels),
                    f"{prefix}{groups.name} column": list(groups.labels),
                }
                parameters[prefix + groups.name] = Parameter(own, labels)
        return parameters


def prior_scales(predictor: Predictor, spreads: Spreads, sampled: Floats) -> Parameter:
    """Each curve's prior deviation at a typical row, and each group coefficient's. ``sampled`` multiplies them."""
    is_learned = predictor.penalty != NO_PENALTY
    penalties, firsts = np.unique(predictor.penalty[is_learned], return_index=True)
    names = [label.replace("[0]", "") for label in np.array(predictor.labels)[is_learned][firsts].tolist()]
    sizes = [*spreads.sd[is_learned][firsts]]
    places = [*penalties]
    for place, (groups, factor) in enumerate(zip(predictor.groups, spreads.factors, strict=True), start=len(penalties)):
        names += [f"{label} | {groups.grouping_name}" for label in groups.labels]
        sizes += [*np.linalg.norm(factor, axis=1)]
        places += [place] * len(factor)
    return Parameter(np.take(sampled, np.array(places, int), axis=-1, mode="clip") * sizes, {"scale": names})
