"""The factors of a term, frozen at the fit. Each turns a table into one or two pieces of columns."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import check_count, check_positive_number
from rqr_jax.storage.records import storable
from rqr_jax.zoo.bases import DEFAULT_KNOTS, MOST_KNOTS, MOST_PROCESS_VARIABLES, ProcessBasis, SplineBasis
from rqr_jax.zoo.formula.expressions import (
    Call,
    Constant,
    Expression,
    Literal,
    complete_numbers,
    evaluated,
    frozen,
    is_call,
    missing_value,
)
from rqr_jax.zoo.formula.table import Table, suggestion

_MOST_DEGREE = 10
_MOST_LEVELS = 2000
# With more levels than this and than half the rows, a column is an identifier, or numbers that were read as text.
_FEW_LEVELS = 20
# In spans of the data. A Matérn process's length trades against its amplitude, which is learned.
_DEFAULT_LENGTH = 0.5


class Piece(NamedTuple):
    """Columns (rows, columns) with their labels. Penalized ones share a prior deviation that is learned."""

    columns: Floats
    labels: tuple[str, ...]
    is_penalized: bool = False

    @classmethod
    def penalized(cls, name: str, columns: Floats) -> Self:
        return cls(columns, tuple(f"{name}[{column}]" for column in range(columns.shape[1])), is_penalized=True)

    def times(self, other: "Piece") -> "Piece":
        columns = self.columns[:, :, None] * other.columns[:, None, :]
        labels = tuple(f"{first}:{second}" for first in self.labels for second in other.labels)
        return Piece(columns.reshape(len(columns), len(labels)), labels, self.is_penalized or other.is_penalized)


@storable("number-factor")
class Number(NamedTuple):
    name: str
    expression: Expression

    def pieces(self, table: Table) -> list[Piece]:
        return [Piece(columns=complete_numbers(self.expression, table)[:, None], labels=(self.name,))]


@storable("polynomial-factor")
class Polynomial(NamedTuple):
    """Legendre polynomials over the fitted range."""

    name: str
    expression: Expression
    degree: int
    ends: Floats

    def pieces(self, table: Table) -> list[Piece]:
        places = (2 * complete_numbers(self.expression, table) - self.ends.sum()) / np.ptp(self.ends)
        labels = tuple(f"{self.name}[{degree}]" for degree in range(1, self.degree + 1))
        return [Piece(columns=np.polynomial.legendre.legvander(places, self.degree)[:, 1:], labels=labels)]


@storable("category-factor")
class Category(NamedTuple):
    """An indicator for each level, or for each but the first."""

    name: str
    expression: Expression
    levels: tuple[str, ...]
    has_first: bool = False

    def pieces(self, table: Table) -> list[Piece]:
        column = evaluated(self.expression, table).categories()
        places = column.places_in(self.levels)
        if (places < 0).any():
            row = int(np.argmin(places))
            if column.values[row] < 0:
                raise missing_value(self.name, row)
            level = str(column.shown()[row])
            raise ValueError(
                f"{self.name} is {level!r} at row {row}, a level that the fit did not see."
                f"{suggestion(level, self.levels)} To allow new levels, write (1 | {self.expression})."
            )
        kept = np.arange(0 if self.has_first else 1, len(self.levels))
        labels = tuple(f"{self.name}[{self.levels[level]}]" for level in kept)
        return [Piece(columns=1.0 * (places[:, None] == kept), labels=labels)]


@storable("spline-factor")
class Spline(NamedTuple):
    """A line, unless it is cyclic, and a penalized curve."""

    name: str
    expression: Expression
    centre: float
    basis: SplineBasis

    def pieces(self, table: Table) -> list[Piece]:
        x = complete_numbers(self.expression, table)
        line = Piece(columns=(x - self.centre)[:, None], labels=(f"{self.name}[slope]",))
        curve = Piece.penalized(self.name, self.basis.columns(x))
        return [line] * (self.basis.period is None) + [curve] * bool(curve.labels)


@storable("process-factor")
class Process(NamedTuple):
    name: str
    expressions: tuple[Expression, ...]
    basis: ProcessBasis
    deviations: Floats

    def pieces(self, table: Table) -> list[Piece]:
        X = np.column_stack([complete_numbers(expression, table) for expression in self.expressions])
        return [Piece.penalized(self.name, self.basis.sines(X) * self.deviations)]


Factor = Number | Polynomial | Category | Spline | Process


def _options(written: Call, *known: str) -> dict[str, Literal]:
    options = {}
    for name, value in written.options.items():
        if name not in known:
            raise ValueError(f"{written} has no option {name!r}.{suggestion(name, known)}")
        if not isinstance(value, Constant):
            raise ValueError(f"{name} in {written} must be written out as a number or quoted text; got {value}.")
        options[name] = value.value
    return options


def _varying(written: Expression, table: Table) -> tuple[Expression, Floats]:
    expression = frozen(written, table)
    values = complete_numbers(expression, table)
    if np.ptp(values) == 0:
        raise ValueError(f"{written} is {values[0]:g} in every row, so it explains nothing. Leave it out.")
    return expression, values


def _lone_argument(written: Call) -> Expression:
    if len(written.arguments) != 1:
        raise ValueError(f"{written} must have one variable, and then options by name.")
    return written.arguments[0]


def _knots(written: Call, count: Literal) -> int:
    if check_count(f"k in {written}", count, least=3) > MOST_KNOTS:
        raise ValueError(f"k in {written} is over the limit of {MOST_KNOTS}.")
    return int(count or 0)


def _spline(written: Call, table: Table) -> Spline:
    options = _options(written, "k", "period", "bs", "by")
    variable = _lone_argument(written)
    expression, x = _varying(variable, table)
    period = options.get("period")
    if options.get("bs", "cr") not in ("cr", "cc") or (options.get("bs") == "cc" and period is None):
        raise ValueError(f"{written} must be s({variable}), or s({variable}, period=...) for a cyclic smooth.")
    if period is not None:
        check_positive_number(f"period in {written}", period)
        if len(np.unique(x % float(period))) < 2:
            raise ValueError(f"{variable} is at the same point of its period in every row. Check {written}.")
    basis = SplineBasis.fit(x, _knots(written, options.get("k", DEFAULT_KNOTS)), float(period) if period else None)
    return Spline(name=f"s({variable})", expression=expression, centre=float(x.mean()), basis=basis)


def _process(written: Call, table: Table) -> Process:
    options = _options(written, "k", "length", "by")
    if not 0 < len(written.arguments) <= MOST_PROCESS_VARIABLES:
        raise ValueError(f"{written} must have 1 to {MOST_PROCESS_VARIABLES} variables.")
    expressions, values = zip(*(_varying(variable, table) for variable in written.arguments), strict=True)
    sines = _knots(written, options["k"]) if "k" in options else None
    if sines and sines ** len(values) > _MOST_LEVELS:
        raise ValueError(f"{written} has {sines ** len(values):,} columns, and the limit is {_MOST_LEVELS:,}.")
    basis = ProcessBasis.fit(np.column_stack(values), sines)
    length = np.full(len(values), _DEFAULT_LENGTH)
    if "length" in options:
        check_positive_number(f"length in {written}", options["length"])
        length = float(options["length"] or 0) / basis.span
    name = f"gp({', '.join(map(str, written.arguments))})"
    return Process(name=name, expressions=expressions, basis=basis, deviations=np.asarray(basis.deviations(length)))


def _polynomial(written: Call, table: Table) -> Polynomial:
    if len(written.arguments) == 2:
        written = written._replace(arguments=written.arguments[:1], options={"degree": written.arguments[1]})
    degree = check_count(f"The degree of {written}", _options(written, "degree").get("degree"))
    expression, x = _varying(_lone_argument(written), table)
    if degree > (most := min(len(np.unique(x)) - 1, _MOST_DEGREE)):
        raise ValueError(f"The degree of {written} can be at most {most}. For more freedom, write s({expression}).")
    name = f"poly({written.arguments[0]})"
    return Polynomial(name=name, expression=expression, degree=degree, ends=np.array([x.min(), x.max()]))


def _category(written: Expression, table: Table, reference: Literal = None) -> Category:
    expression = frozen(written, table)
    column = evaluated(expression, table).categories()
    levels = list(column.levels or ())
    if (column.values < 0).any():
        raise missing_value(written, int(np.argmin(column.values)))
    if len(levels) < 2:
        raise ValueError(f"{written} has the one level {levels[0]!r}, so it explains nothing. Leave it out.")
    if len(levels) > min(max(_FEW_LEVELS, table.rows // 2), _MOST_LEVELS):
        raise ValueError(
            f"{written} has {len(levels):,} levels in {table.rows:,} rows, such as {levels[-1]!r}. If they are numbers "
            f"or dates, convert the column. If they name groups, write (1 | {written})."
        )
    if reference is not None:
        if (first := str(reference)) not in levels:
            raise ValueError(f"{written} has no level {first!r}.{suggestion(first, levels)}")
        levels.insert(0, levels.pop(levels.index(first)))
    return Category(name=str(written), expression=expression, levels=tuple(levels))


_BASES: dict[str, Callable[[Call, Table], Factor]] = {"s": _spline, "gp": _process, "poly": _polynomial}


def fitted_factor(written: Expression, table: Table) -> Factor:
    if isinstance(written, Call):
        if is_call(written, "C"):
            return _category(_lone_argument(written), table, _options(written, "ref").get("ref"))
        if written.function in _BASES:
            return _BASES[written.function](written, table)
    if evaluated(frozen(written, table), table).levels is not None:
        return _category(written, table)
    expression, _ = _varying(written, table)
    return Number(name=str(written), expression=expression)
