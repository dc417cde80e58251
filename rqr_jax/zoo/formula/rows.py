"""A model's two formulas, with the rows that they were fitted to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.data.frames import TableLike
from rqr_jax.inference.additive.design import Designs
from rqr_jax.inference.pilot.line import FEWEST_ROWS, MOST_COLUMNS, observed_rows
from rqr_jax.storage.records import storable
from rqr_jax.zoo.formula.expressions import Call, Constant, Expression, call, evaluated, frozen, is_call, names_in
from rqr_jax.zoo.formula.parsing import INTERCEPT, WrittenFormula, WrittenTerm, parsed
from rqr_jax.zoo.formula.predictor import Predictor
from rqr_jax.zoo.formula.table import Table

_MOST_CROSS_PRODUCTS = 100_000_000
_WIDTH_KNOTS = 8
# A number with this many distinct values gets a gentle curve in the default width.
_VALUES_TO_BEND = 20
_BENT_KNOTS = 4


def _gentler(factor: Expression, is_alone: bool, table: Table) -> Expression:
    """The width is known far less well than the midpoint, so its curves have fewer knots."""
    if isinstance(factor, Call) and is_call(factor, "s", "gp"):
        knots = _WIDTH_KNOTS if len(factor.arguments) == 1 else _BENT_KNOTS
        return factor._replace(options=factor.options | {"k": Constant(knots)})
    if is_alone and not is_call(factor, "C", "poly"):
        column = evaluated(frozen(factor, table), table)
        if column.levels is None and len(np.unique(column.values)) >= _VALUES_TO_BEND:
            return call("s", factor, k=Constant(_BENT_KNOTS))
    return factor


def _default_width(midpoint: WrittenFormula, table: Table) -> WrittenFormula:
    terms = (
        term._replace(factors=tuple(_gentler(factor, len(term.factors) == 1, table) for factor in term.factors))
        for term in midpoint.terms
    )
    return WrittenFormula(response=None, terms=tuple(terms), groups=())


def _with_intercept(written: WrittenFormula) -> WrittenFormula:
    others = (term for term in written.terms if term.factors)
    return written._replace(terms=(WrittenTerm(name=INTERCEPT, factors=()), *others))


@storable("formula-rows")
@dataclass(frozen=True, eq=False)
class FormulaRows:
    """The two texts are only for showing. ``table`` has the columns that the two predictors read."""

    formula: str
    width_formula: str | None
    response_name: str
    midpoint: Predictor
    width: Predictor
    table: Table

    @classmethod
    def fit(cls, formula: str, width: str | None, data: TableLike) -> tuple[Self, Floats]:
        """With the responses."""
        written = parsed("formula", formula)
        written_width = None if width is None else parsed("width", width)
        if written.response is None or not written.terms:
            raise ValueError(f"formula needs a response and an intercept or a term, as in 'y ~ x'; got {formula!r}.")
        if written_width is not None and written_width.response is not None:
            raise ValueError(f"width must have no response, as in 's(x)'; got {width!r}.")
        names = list(dict.fromkeys(written.names + ([] if written_width is None else written_width.names)))
        response_names = names_in(written.response)
        if response_names and set(response_names) <= set(names):
            raise ValueError(f"{response_names[0]!r} is the response, so it cannot also be in a term.")
        whole = Table.of(data, response_names + names)
        if whole.rows < FEWEST_ROWS:
            raise ValueError(f"At least {FEWEST_ROWS} rows are needed; got {whole.rows}.")
        y = evaluated(frozen(written.response, whole), whole).numbers(str(written.response))
        observed_rows(y, None)
        table = whole._replace(columns={name: whole.columns[name] for name in names})
        midpoint = Predictor.fit(written, table, on_width=False)
        rows = cls(
            formula=formula,
            width_formula=width,
            response_name=str(written.response),
            midpoint=midpoint,
            width=Predictor.fit(_with_intercept(written_width or _default_width(written, table)), table, on_width=True),
            table=table,
        )
        rows._check_size()
        return rows, y

    def _check_size(self) -> None:
        predictors = (self.midpoint, self.width)
        groups = [term.size for predictor in predictors for term in predictor.groups]
        largest = max(groups, default=0)
        dense = sum(len(predictor.labels) for predictor in predictors) + sum(groups) - largest
        if dense > MOST_COLUMNS or dense * largest > _MOST_CROSS_PRODUCTS:
            raise ValueError(
                f"The model has {dense:,} coefficients outside its largest term of groups, and {largest:,} in it. The "
                f"limits are {MOST_COLUMNS:,} for the first, and {_MOST_CROSS_PRODUCTS:,} for their product."
            )

    @cached_property
    def designs(self) -> Designs:
        return self.designs_at(self.table)

    def designs_at(self, table: Table, without: tuple[str, ...] = ()) -> Designs:
        return Designs(midpoint=self.midpoint.design(table, without), width=self.width.design(table, without))

    def read(self, data: TableLike) -> Table:
        return Table.of(data, self.table.columns)

    def __str__(self) -> str:
        return self.formula if self.width_formula is None else f"{self.formula}, width ~ {self.width_formula}"
