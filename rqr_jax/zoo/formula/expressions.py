"""What a formula computes from a frame's columns, as a tree. Only the functions listed here are ever called."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.storage.records import storable
from rqr_jax.zoo.formula.table import Column, Table, suggestion

Literal = float | str | bool | None

OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "I": np.positive,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
# These take constants from the fitted rows, and so are replaced by arithmetic at the fit.
_STANDARDIZING = ("center", "scale")
# These make a whole factor of a term, and cannot be part of an expression.
FACTOR_FUNCTIONS = ("C", "gp", "poly", "s")


@storable("column-name")
class Name(NamedTuple):
    name: str

    def __str__(self) -> str:
        return self.name


@storable("constant")
class Constant(NamedTuple):
    value: Literal

    def __str__(self) -> str:
        return repr(self.value)


@storable("call")
class Call(NamedTuple):
    function: str
    arguments: tuple["Expression", ...]
    options: dict[str, "Expression"]

    def __str__(self) -> str:
        if self.function in OPERATORS:
            parts = (f"({part})" if is_call(part, *OPERATORS) else str(part) for part in self.arguments)
            return f" {self.function} ".join(parts)
        options = (f"{name}={value}" for name, value in self.options.items())
        return f"{self.function}({', '.join([*map(str, self.arguments), *options])})"


Expression = Name | Constant | Call


def call(function: str, *arguments: Expression, **options: Expression) -> Call:
    return Call(function=function, arguments=arguments, options=options)


def is_call(expression: Expression, *functions: str) -> bool:
    return isinstance(expression, Call) and expression.function in functions


def names_in(*expressions: Expression) -> list[str]:
    """The columns that they read, in order."""
    names: list[str] = []
    for expression in expressions:
        if isinstance(expression, Name):
            names.append(expression.name)
        elif isinstance(expression, Call):
            names += names_in(*expression.arguments, *expression.options.values())
    return list(dict.fromkeys(names))


def frozen(expression: Expression, table: Table) -> Expression:
    """Checked, and with what it takes from the fitted rows written in."""
    if not isinstance(expression, Call):
        return expression
    function = expression.function
    if function in FACTOR_FUNCTIONS:
        raise ValueError(f"{expression} must be a factor of a term, and cannot be inside another function.")
    if function not in (*OPERATORS, *_FUNCTIONS, *_STANDARDIZING):
        known = [*FACTOR_FUNCTIONS, *_FUNCTIONS, *_STANDARDIZING]
        raise ValueError(
            f"A formula has no function {function!r}.{suggestion(function, known)} For any other, add its values to "
            "the frame as a column."
        )
    if function not in OPERATORS and (len(expression.arguments) != 1 or expression.options):
        raise ValueError(f"{function} takes one argument; got {expression}.")
    arguments = [frozen(argument, table) for argument in expression.arguments]
    if function not in _STANDARDIZING:
        return call(function, *arguments)
    values = _numbers(arguments[0], table)
    centred = call("-", arguments[0], Constant(float(np.nanmean(values))))
    return centred if function == "center" else call("/", centred, Constant(float(np.nanstd(values, ddof=1)) or 1.0))


def evaluated(expression: Expression, table: Table) -> Column:
    if isinstance(expression, Name):
        return table.columns[expression.name]
    if isinstance(expression, Constant):
        if isinstance(expression.value, str):
            return Column(values=np.zeros(table.rows, int), levels=(expression.value,))
        return Column(values=np.full(table.rows, expression.value, float))
    function = (OPERATORS | _FUNCTIONS)[expression.function]
    columns = [evaluated(argument, table) for argument in expression.arguments]
    if expression.function in ("==", "!=") and any(column.levels is not None for column in columns):
        texts = [column.categories() for column in columns]
        is_missing = np.any([text.values < 0 for text in texts], axis=0)
        return Column(values=np.where(is_missing, np.nan, function(*(text.shown() for text in texts))))
    numbers = [column.numbers(str(part)) for column, part in zip(columns, expression.arguments, strict=True)]
    is_missing = np.isnan(numbers).any(0)
    with np.errstate(all="ignore"):
        values = np.where(is_missing, np.nan, function(*numbers))
    if len(bad := np.flatnonzero(~np.isfinite(values) & ~is_missing)):
        given = " and ".join(f"{part[bad[0]]:g}" for part in numbers)
        raise ValueError(f"{expression} has no finite value at row {bad[0]}, where it is given {given}.")
    return Column(values=values)


def _numbers(expression: Expression, table: Table) -> Floats:
    return evaluated(expression, table).numbers(str(expression))


def missing_value(expression: object, row: int) -> ValueError:
    return ValueError(
        f"{expression} is missing at row {row}. Only the response may be missing, so fill that value in or drop the "
        "row, as with data.dropna()."
    )


def complete_numbers(expression: Expression, table: Table) -> Floats:
    values = _numbers(expression, table)
    if np.isnan(values).any():
        raise missing_value(expression, int(np.argmax(np.isnan(values))))
    return values
