"""The roots along a grid of some of a model's variables, with the rest held at typical values."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats, Mask, RowSelection
from rqr_jax.core.loss import half_width_of, midpoint_of
from rqr_jax.inference.additive.design import Designs
from rqr_jax.inference.diagnostics import spread_over
from rqr_jax.inference.root_draws import RootDraws
from rqr_jax.zoo.formula.expressions import names_in
from rqr_jax.zoo.formula.factors import Category
from rqr_jax.zoo.formula.rows import FormulaRows
from rqr_jax.zoo.formula.table import Column, Table, suggestion
from rqr_jax.zoo.formula.terms import GroupTerm, Term

# Along each numeric variable, by how many of them a grid has.
_POINTS = {1: 101, 2: 25}
_FEWEST_POINTS = 5
_BY_POINTS = 3
_PLOTTED_ROWS = 3000
# The summaries' names, and those of a grid of tilts or rates. An axis of such a name gets an underscore.
_TAKEN_NAMES = r"(lower|upper|midpoint|width)(_sd|_low|_high)?|tilt|rate"

DrawsAt = Callable[[Designs], RootDraws]


class Axis(NamedTuple):
    """One axis of a grid: its labels, and the value of some of the table's columns at each."""

    name: str
    labels: np.ndarray
    columns: dict[str, Column]
    is_discrete: bool


def _terms(rows: FormulaRows) -> list[Term]:
    predictors = (rows.midpoint, rows.width)
    return [term for own in predictors for term in own.terms] + [term for own in _groups(rows) for term in own.terms]


def _groups(rows: FormulaRows) -> list[GroupTerm]:
    return [*rows.midpoint.groups, *rows.width.groups]


def _is_discrete(rows: FormulaRows, name: str) -> bool:
    """Whether the model has no value between the column's own."""
    factors = (factor for term in _terms(rows) for factors in term.products for factor in factors)
    expressions = [factor.expression for factor in factors if isinstance(factor, Category)]
    expressions += [expression for term in _groups(rows) for expression in term.grouping]
    column = rows.table.columns[name]
    return column.levels is not None or name in names_in(*expressions) or len(np.unique(column.values)) <= 2


def _axis_name(name: str) -> str:
    return f"{name}_" if re.fullmatch(_TAKEN_NAMES, name) else name


def variable_axis(rows: FormulaRows, name: str, points: int) -> Axis:
    column = rows.table.columns[name]
    values = np.unique(column.values)
    if not (is_discrete := _is_discrete(rows, name)):
        values = values[0] + np.linspace(0, 1, points) * (values[-1] - values[0])
    column = column._replace(values=values)
    return Axis(name=_axis_name(name), labels=column.shown(), columns={name: column}, is_discrete=is_discrete)


def _level_axis(rows: FormulaRows, term: GroupTerm) -> Axis:
    _, firsts = np.unique(term.rows(rows.table).level, return_index=True)
    columns = {name: rows.table.columns[name].at(firsts) for name in names_in(*term.grouping)}
    return Axis(name=_axis_name(term.grouping_name), labels=np.array(term.levels), columns=columns, is_discrete=True)


def typical_table(rows: FormulaRows, count: int) -> Table:
    """Every number at its median, and every category at its commonest level."""
    columns = {}
    for name, column in rows.table.columns.items():
        values, counts = np.unique(column.values, return_counts=True)
        middle = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
        typical = values[np.argmax(counts) if _is_discrete(rows, name) else middle]
        columns[name] = column._replace(values=np.full(count, typical))
    return Table(rows=count, columns=columns)


def grid_table(rows: FormulaRows, axes: Sequence[Axis]) -> Table:
    """Every combination of the axes, with the last one changing fastest."""
    sizes = [len(axis.labels) for axis in axes]
    table = typical_table(rows, math.prod(sizes))
    for axis, places in zip(axes, np.indices(sizes), strict=True):
        table.columns.update({name: column.at(places.ravel()) for name, column in axis.columns.items()})
    return table


def group_names(rows: FormulaRows) -> tuple[str, ...]:
    return tuple(term.name for term in _groups(rows))


def shown_axes(rows: FormulaRows, name: str, by: str | None) -> list[Axis]:
    """For a plot of the interval against one column, with a few values of another."""
    if by is not None and (by == name or by not in rows.table.columns):
        others = [other for other in rows.table.columns if other != name]
        raise ValueError(f"by must be another column that the model reads; got {by!r}.{suggestion(by, others)}")
    return [variable_axis(rows, name, _POINTS[1]), *([] if by is None else [variable_axis(rows, by, _BY_POINTS)])]


def unshown_groups(rows: FormulaRows, axes: Sequence[Axis]) -> tuple[str, ...]:
    shown = {column for axis in axes for column in axis.columns}
    return tuple(term.name for term in _groups(rows) if not shown.issuperset(names_in(*term.grouping)))


class MovedResponses(NamedTuple):
    """Where some responses would be at the variables' typical values, each shaped (members, rows)."""

    table: Table
    y: Floats
    is_outside: Mask


def moved_responses(rows: FormulaRows, draws_at: DrawsAt, y: Floats, axes: Sequence[Axis]) -> MovedResponses:
    """Only the axes' columns stay as they were. Each response keeps its place relative to its own interval."""
    observed = np.flatnonzero(~np.isnan(y))
    some = observed[spread_over(len(observed), _PLOTTED_ROWS)]
    table = typical_table(rows, len(some))
    table.columns.update({name: rows.table.columns[name].at(some) for axis in axes for name in axis.columns})
    own = draws_at(rows.designs.at(some)).moments()
    there = draws_at(rows.designs_at(table, unshown_groups(rows, axes))).moments()
    standardized = (y[some] - own.midpoint) / own.half_width
    return MovedResponses(
        table=table, y=there.midpoint + standardized * there.half_width, is_outside=np.abs(standardized) > 1
    )


def _key(name: str) -> str:
    """Spaces and the number of knots do not tell terms apart."""
    return re.sub(r",k=\d+|[\s`]", "", name.replace(" ", ""))


def _keys(term: Term | GroupTerm) -> set[str]:
    if isinstance(term, Term):
        return {_key(term.name)}
    return {_key(name) for name in (term.name, term.name[1:-1], term.name.replace("(1 + ", "("), term.grouping_name)}


class Effect(NamedTuple):
    """A term on either side of the model or on both, by the ``names`` that it has there."""

    names: tuple[str, ...]
    axes: list[Axis]

    @classmethod
    def named(cls, rows: FormulaRows, name: object) -> "Effect":
        terms: list[Term | GroupTerm] = [term for term in (*rows.midpoint.terms, *rows.width.terms) if term.variables]
        matches = [term for term in terms + _groups(rows) if _key(str(name)) in _keys(term)]
        if not matches:
            names = dict.fromkeys(rows.midpoint.names + rows.width.names)
            raise ValueError(f"The model has no term {name!r}.{suggestion(str(name), names) if names else ''}")
        axes = [_level_axis(rows, term) for term in matches if isinstance(term, GroupTerm)][:1]
        taken = [column for axis in axes for column in axis.columns]
        variables = dict.fromkeys(variable for term in matches for variable in term.variables if variable not in taken)
        numeric = sum(not _is_discrete(rows, variable) for variable in variables)
        points = _FEWEST_POINTS if axes else _POINTS.get(numeric, _FEWEST_POINTS)
        axes += [variable_axis(rows, variable, points) for variable in variables]
        return cls(names=tuple(term.name for term in matches), axes=axes)

    def summaries(self, rows: FormulaRows, draws_at: DrawsAt, credibility: float) -> dict[str, Floats]:
        """Of the roots with the term less those without it, each shaped (members, grid)."""
        table = grid_table(rows, self.axes)
        others = tuple(name for name in group_names(rows) if name not in self.names)
        with_term, without = (draws_at(rows.designs_at(table, names)) for names in (others, others + self.names))

        def on_ends(member: int, part: RowSelection) -> Floats:
            return np.stack(with_term.ends(member, part), axis=-2) - np.stack(without.ends(member, part), axis=-2)

        def on_midpoint_and_width(member: int, part: RowSelection) -> Floats:
            ends = on_ends(member, part)
            return np.stack([midpoint_of(ends), 2 * half_width_of(ends)], axis=-2)

        of_ends = with_term._replace(at=on_ends).pair_summaries(["lower", "upper"], credibility)
        return of_ends | with_term._replace(at=on_midpoint_and_width).pair_summaries(["midpoint", "width"], credibility)
