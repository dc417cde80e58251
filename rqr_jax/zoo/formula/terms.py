"""A formula's terms, frozen at the fit: sums of products of factors, and such products that vary among groups."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from formulae.contrasts import pick_contrasts

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.storage.records import storable
from rqr_jax.zoo.formula.expressions import (
    Call,
    Constant,
    Expression,
    evaluated,
    frozen,
    is_call,
    missing_value,
    names_in,
)
from rqr_jax.zoo.formula.factors import Category, Factor, Piece, fitted_factor
from rqr_jax.zoo.formula.parsing import INTERCEPT, WrittenGroups, WrittenTerm
from rqr_jax.zoo.formula.table import Column, Table

# Of a smooth in two variables: the knots of each variable's own curve, and of their interaction.
_MARGIN_KNOTS = 12
_INTERACTION_KNOTS = 7
_MOST_GROUP_COLUMNS = 12

_Product = tuple[Expression, ...]


@storable("formula-term")
class Term(NamedTuple):
    """``variables`` are the frame's columns that it reads. The intercept is one product of no factors."""

    name: str
    variables: tuple[str, ...]
    products: tuple[tuple[Factor, ...], ...]

    def pieces(self, table: Table) -> list[Piece]:
        one = Piece(columns=np.ones((table.rows, 1)), labels=(INTERCEPT,))
        return [
            reduce(Piece.times, pieces) if pieces else one
            for factors in self.products
            for pieces in product(*(factor.pieces(table) for factor in factors))
        ]


def _by(factor: Expression) -> _Product:
    return (factor.options["by"],) if isinstance(factor, Call) and "by" in factor.options else ()


def _expanded(factor: Expression) -> list[_Product]:
    """A smooth in two variables is a curve in each, and their interaction. ``by=`` is one more factor."""
    if not (isinstance(factor, Call) and is_call(factor, "s", "gp")):
        return [(factor,)]
    plain = factor._replace(options={name: value for name, value in factor.options.items() if name != "by"})
    if is_call(plain, "gp") or len(plain.arguments) == 1:
        return [(plain, *_by(factor))]
    if len(plain.arguments) != 2 or "period" in plain.options:
        raise ValueError(
            f"{factor} must have one variable, or two and no period. For that, write s(x)*s(z, period=...)."
        )

    def margins(knots: int) -> list[Call]:
        options: dict[str, Expression] = {"k": Constant(knots)} | plain.options
        return [plain._replace(arguments=(variable,), options=options) for variable in plain.arguments]

    curves = [(margin, *_by(factor)) for margin in margins(_MARGIN_KNOTS)]
    return [*curves, (*margins(_INTERACTION_KNOTS), *_by(factor))]


def _with_main_effects(written: Sequence[WrittenTerm]) -> list[WrittenTerm]:
    """A smooth has mean zero, so each level of its ``by=`` needs a level of its own."""
    names = {term.name for term in written}
    wanted = {str(by): by for term in written for factor in term.factors for by in _by(factor)}
    added = [WrittenTerm(name=name, factors=(by,)) for name, by in wanted.items() if name not in names]
    return sorted([*written, *added], key=lambda term: len(term.factors) + sum(map(len, map(_by, term.factors))))


def _coded(products: list[tuple[Factor, ...]]) -> list[list[tuple[Factor, ...]]]:
    """Each product as those that add no column which the earlier ones span, by the usual rules for contrasts."""
    by_numbers: dict[frozenset[str], dict[int, list[str]]] = defaultdict(dict)
    for place, factors in enumerate(products):
        numbers = frozenset(factor.name for factor in factors if not isinstance(factor, Category))
        by_numbers[numbers][place] = [factor.name for factor in factors if isinstance(factor, Category)]
    codings = {place: own for alike in by_numbers.values() for place, own in pick_contrasts(alike).items()}
    return [
        [
            tuple(
                factor._replace(has_first=coding[factor.name]) if isinstance(factor, Category) else factor
                for factor in factors
                if not isinstance(factor, Category) or factor.name in coding
            )
            for coding in codings[place]
        ]
        for place, factors in enumerate(products)
    ]


def fitted_terms(written: Sequence[WrittenTerm], table: Table) -> tuple[Term, ...]:
    """Less any term that the earlier ones span."""
    written = _with_main_effects(written)
    owners = []
    products = []
    for term in written:
        for parts in product(*map(_expanded, term.factors)):
            owners.append(term.name)
            products.append(tuple(fitted_factor(factor, table) for part in parts for factor in part))
    by_owner: dict[str, list[tuple[Factor, ...]]] = defaultdict(list)
    for owner, coded in zip(owners, _coded(products), strict=True):
        by_owner[owner] += coded
    return tuple(
        Term(name=term.name, variables=tuple(names_in(*term.factors)), products=tuple(by_owner[term.name]))
        for term in written
        if by_owner[term.name]
    )


def combined(given: Sequence[Column]) -> Column:
    """Each row's combination of levels, labelled as in a:b."""
    columns = [column.categories() for column in given]
    if len(columns) == 1:
        return columns[0]
    codes = np.column_stack([column.values for column in columns])
    is_whole = (codes >= 0).all(1)
    distinct, places = np.unique(codes[is_whole], axis=0, return_inverse=True)
    names = [column._replace(values=own).shown() for column, own in zip(columns, distinct.T, strict=True)]
    values = np.full(len(codes), -1)
    values[is_whole] = places
    # A colon inside a label must not make two combinations one.
    labels = (":".join(str(name).replace(":", "::") for name in level) for level in zip(*names, strict=True))
    return Column(values=values, levels=tuple(labels))


class GroupRows(NamedTuple):
    """``level`` is −1 at the rows of a group that the fit did not see, and ``label`` tells those groups apart."""

    columns: Floats  # (columns, rows)
    level: Indices
    label: Indices


@storable("group-term")
class GroupTerm(NamedTuple):
    """Correlated coefficients, named by ``labels``, for each of the ``levels``."""

    name: str
    grouping_name: str
    grouping: tuple[Expression, ...]
    levels: tuple[str, ...]
    terms: tuple[Term, ...]
    labels: tuple[str, ...]

    @classmethod
    def fit(cls, written: WrittenGroups, table: Table) -> Self:
        name = written.grouping.name
        plain = (
            part.arguments[0] if isinstance(part, Call) and is_call(part, "C") else part
            for part in written.grouping.factors
        )
        grouping = tuple(frozen(part, table) for part in plain)
        if not grouping:
            raise ValueError(f"{written.name} must name the column of groups after its bar.")
        groups = combined([evaluated(part, table) for part in grouping])
        levels = groups.levels or ()
        if (groups.values < 0).any():
            raise missing_value(name, int(np.argmin(groups.values)))
        if len(levels) < 2:
            raise ValueError(f"{name} has the one level {levels[0]!r}, so {written.name} cannot vary. Leave it out.")
        if len(levels) == table.rows:
            raise ValueError(f"{name} has a level for every row, so {written.name} is only more noise. Leave it out.")
        terms = fitted_terms(written.terms, table)
        pieces = [piece for term in terms for piece in term.pieces(table)]
        labels = tuple(label for piece in pieces for label in piece.labels)
        if any(piece.is_penalized for piece in pieces) or len(labels) > _MOST_GROUP_COLUMNS:
            raise ValueError(
                f"{written.name} may have up to {_MOST_GROUP_COLUMNS} linear columns. For a curve in each group, write "
                f"s(x, by={name})."
            )
        columns = np.hstack([piece.columns for piece in pieces])
        if np.linalg.matrix_rank(columns / np.linalg.norm(columns, axis=0).clip(1e-300), rtol=1e-7) < len(labels):
            raise ValueError(f"The columns of {written.name} are collinear. Leave one out, or centre them.")
        return cls(name=written.name, grouping_name=name, grouping=grouping, levels=levels, terms=terms, labels=labels)

    @property
    def size(self) -> int:
        return len(self.levels) * len(self.labels)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for term in self.terms for name in term.variables))

    def rows(self, table: Table) -> GroupRows:
        groups = combined([evaluated(part, table) for part in self.grouping])
        columns = np.vstack([piece.columns.T for term in self.terms for piece in term.pieces(table)])
        return GroupRows(columns=columns, level=groups.places_in(self.levels), label=groups.values)
