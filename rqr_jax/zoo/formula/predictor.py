"""The right side of a formula, frozen at the fit, which turns any table into the blocks of one side of the roots."""

import math
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices, Mask
from rqr_jax.core.checks import check_size
from rqr_jax.inference.additive.design import NO_PENALTY, Design
from rqr_jax.inference.pilot.line import MOST_COLUMNS
from rqr_jax.kernels.additive.blocks import Block
from rqr_jax.storage.records import storable
from rqr_jax.zoo.formula.parsing import INTERCEPT, WrittenFormula
from rqr_jax.zoo.formula.table import Table
from rqr_jax.zoo.formula.terms import GroupTerm, Term, fitted_terms
from rqr_jax.zoo.linear_columns import LINEAR_SD, whitening

_LEVEL_SD = 10.0
_FIRST_SD = 0.3


def _check_columns(terms: tuple[Term, ...], table: Table) -> None:
    first_row = table.at(np.arange(table.rows) == 0)
    products = (factors for term in terms for factors in term.products)
    count = sum(
        math.prod(sum(len(piece.labels) for piece in factor.pieces(first_row)) for factor in factors)
        for factors in products
    )
    if count > MOST_COLUMNS:
        raise ValueError(f"The formula has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")
    check_size(f"{table.rows:,} rows of {count:,} columns", 8 * table.rows * count, "Use fewer knots or levels.")


@storable("predictor")
class Predictor(NamedTuple):
    """The dense block is ``(the terms' columns − means) @ transform``. The ``groups`` go by rising size.

    Each dense column has a label, the ``owner`` among the terms that it came from, and a ``penalty``. On the midpoint
    only curves have one, and on the width every term but the intercept does.
    """

    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    on_width: bool
    labels: tuple[str, ...]
    owner: Indices
    is_linear: Mask
    penalty: Indices
    means: Floats
    transform: Floats

    @classmethod
    def fit(cls, written: WrittenFormula, table: Table, on_width: bool) -> Self:
        terms = fitted_terms(written.terms, table)
        _check_columns(terms, table)
        groups = [GroupTerm.fit(own, table) for own in written.groups]
        owned = [(owner, piece) for owner, term in enumerate(terms) for piece in term.pieces(table)]
        sizes = [len(piece.labels) for _, piece in owned]
        labels = tuple(label for _, piece in owned for label in piece.labels)
        owner = np.repeat([owner for owner, _ in owned], sizes)
        piece_of = np.repeat(np.arange(len(owned)), sizes)
        is_linear = np.repeat([not piece.is_penalized for _, piece in owned], sizes)
        is_intercept = np.array([not factors for term in terms for factors in term.products[:1]])[owner]

        columns = np.hstack([piece.columns for _, piece in owned])
        means = columns.mean(0) * ~is_intercept * is_intercept.any()
        columns -= means
        transform = np.diag(1.0 * is_intercept)
        is_slope = is_linear & ~is_intercept
        transform[np.ix_(is_slope, is_slope)] = whitening(columns[:, is_slope])
        for piece in np.unique(piece_of[~is_linear]):
            own = np.flatnonzero(piece_of == piece)
            transform[own, own] = (np.sum(columns[:, own] ** 2) / table.rows + 1e-300) ** -0.5

        is_learned = ~is_intercept if on_width else ~is_linear
        penalty = np.full(len(labels), NO_PENALTY)
        _, penalty[is_learned] = np.unique(piece_of[is_learned], return_inverse=True)
        return cls(
            terms=terms,
            groups=tuple(sorted(groups, key=lambda own: own.size)),
            on_width=on_width,
            labels=labels,
            owner=owner,
            is_linear=is_linear,
            penalty=penalty,
            means=means,
            transform=transform,
        )

    @property
    def has_intercept(self) -> bool:
        return self.terms[0].name == INTERCEPT

    @property
    def names(self) -> list[str]:
        """Of every term but the intercept."""
        return [term.name for term in self.terms[self.has_intercept :]] + [term.name for term in self.groups]

    def is_of(self, name: str) -> Mask:
        """Which dense columns came from the term of this name."""
        return np.array([term.name == name for term in self.terms])[self.owner]

    def centred_columns(self, table: Table) -> Floats:
        columns = np.hstack([piece.columns for term in self.terms for piece in term.pieces(table)])
        columns -= self.means
        return columns

    def design(self, table: Table, without: tuple[str, ...] = ()) -> Design:
        """A term that it is ``without`` is left at its mean over the fitted rows, which for groups is zero."""
        columns = self.centred_columns(table)
        for name in without:
            columns[:, self.is_of(name)] = 0
        blocks = [Block(columns=self.transform.T @ columns.T, on_width=self.on_width)]
        new_groups = []
        for term in self.groups:
            rows = term.rows(table)
            own = rows.columns * (term.name not in without)
            is_new = rows.level < 0
            level = np.maximum(rows.level, 0).astype(np.int32)
            blocks.append(Block(columns=own * ~is_new, level=level, levels=len(term.levels), on_width=self.on_width))
            new_groups.append(Block(columns=own * is_new, level=rows.label) if is_new.any() else None)
        sd = np.where(self.penalty == NO_PENALTY, LINEAR_SD, _FIRST_SD)
        sd[: self.has_intercept] = _LEVEL_SD
        return Design(blocks=tuple(blocks), penalty=self.penalty, sd=sd, new_groups=tuple(new_groups))
