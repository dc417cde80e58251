"""Blocks that are smooth functions of one or more variables."""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike
from numpyro import distributions

from rqr_jax.core.checks import as_positive, check_count, one_or_each
from rqr_jax.inference.additive.design import NO_PENALTY
from rqr_jax.kernels.traced.marks import linear_site
from rqr_jax.zoo.bases import MOST_PROCESS_VARIABLES, ProcessBasis
from rqr_jax.zoo.blocks.shares import Response, Side, as_columns, row_column, shares
from rqr_jax.zoo.formula.expressions import Constant, Expression, Name, call
from rqr_jax.zoo.formula.parsing import INTERCEPT, WrittenFormula, WrittenTerm
from rqr_jax.zoo.formula.predictor import Predictor
from rqr_jax.zoo.formula.table import Column, Table

# In multiples of the response's deviation. A sharp curve needs a scale far above its own size.
_CURVE_BOUND = 25.0
_PROCESS_BOUND = 8.0
# The logarithm of a sampled length, in spans of the data.
_LOG_LENGTH = (np.log(0.3), 0.7)


def smooth(
    name: str,
    x: ArrayLike,
    *,
    y: ArrayLike | None = None,
    on: str = "both",
    level: bool = False,
    by: ArrayLike | None = None,
    period: float | None = None,
    knots: int | None = None,
    sd: float | None = None,
) -> Array:
    """A penalized cubic spline of ``x``, shaped (rows,) or (rows, 2). It is the ``s(...)`` of a formula.

    Args:
        by: a label for each row, to give each level a curve of its own; or a number, which multiplies the curve.
        period: for a cyclic curve.
        knots: 20 by default, or 12 for each of two variables.
        sd: the prior deviation of the curve at a typical row, which sets how smooth it is. By default it is sampled.

    >>> from numpyro.handlers import seed
    >>> x = np.linspace(0, 24, 50)
    >>> seed(smooth, 0)("f", x, y=np.sin(x / 4), period=24).shape
    (2, 50)
    """
    variables = as_columns("x", x)
    response = Response.of(y, len(variables))
    names = ["x"] if variables.shape[1] == 1 else [f"x{place}" for place in range(variables.shape[1])]
    columns = {label: Column(values=values) for label, values in zip(names, variables.T, strict=True)}
    given = {"period": period, "k": knots}
    options: dict[str, Expression] = {label: Constant(value) for label, value in given.items() if value is not None}
    if by is not None:
        columns["by"] = row_column("by", by, len(variables))
        options["by"] = Name("by")
    term = call("s", *map(Name, names), **options)
    terms = (WrittenTerm(name=INTERCEPT, factors=()), WrittenTerm(name=str(term), factors=(term,)))
    table = Table(rows=len(variables), columns=columns)
    predictor = Predictor.fit(WrittenFormula(response=None, terms=terms, groups=()), table.at(response.observed), False)
    design = predictor.design(table)
    curves = np.asarray(design.blocks[0].columns[1:])
    penalty = design.penalty[1:]
    is_linear = penalty == NO_PENALTY
    count = int(penalty.max()) + 1

    def values(side: Side) -> Array:
        if side.on_width:
            deviations = side.scales(1, _CURVE_BOUND, sd) / np.sqrt(count + 1)
        else:
            of_curves = side.scales(max(count, 1), _CURVE_BOUND, sd)[penalty]
            deviations = jnp.where(is_linear, response.sd * design.sd[1:], of_curves)
        return (deviations * linear_site(side.name, len(curves))) @ curves

    return shares(name, response.given(curves.T), on, level, values)


def gaussian_process(
    name: str,
    x: ArrayLike,
    *,
    y: ArrayLike | None = None,
    on: str = "both",
    level: bool = False,
    length: ArrayLike | None = None,
    sd: float | None = None,
    sines: int | None = None,
) -> Array:
    """A Matérn-3/2 process of ``x``, shaped (rows,) or (rows, up to 3), less its mean over the rows.

    Args:
        length: in the units of ``x``: a number, or one per variable. By default it is sampled.
        sd: the process's deviation. By default it is sampled.
        sines: the size of the Hilbert-space basis along each variable.

    >>> from numpyro.handlers import seed
    >>> x = np.linspace(0, 6, 50)
    >>> seed(gaussian_process, 0)("f", x, y=np.sin(x)).shape
    (2, 50)
    """
    X = as_columns("x", x)
    response = Response.of(y, len(X))
    if X.shape[1] > MOST_PROCESS_VARIABLES or not np.ptp(X[response.observed], axis=0).all():
        raise ValueError(f"x must have up to {MOST_PROCESS_VARIABLES} columns, none of them constant; got {X.shape}.")
    basis = ProcessBasis.fit(X[response.observed], None if sines is None else check_count("sines", sines))
    columns = basis.sines(X)
    columns -= columns[response.observed].mean(0)
    if length is None:
        spans = jnp.exp(
            numpyro.sample(f"{name}_log_length", distributions.Normal(*_LOG_LENGTH).expand([X.shape[1]]).to_event())
        )
        numpyro.deterministic(f"{name}_length", spans * basis.span)
    else:
        spans = jnp.asarray(one_or_each("length", as_positive("length", length), X.shape[1], "variable") / basis.span)

    def values(side: Side) -> Array:
        deviations = side.scales(1, _PROCESS_BOUND, sd) * basis.deviations(spans)
        return jnp.matmul(columns, deviations * linear_site(side.name, len(basis.orders)))

    return shares(name, response.given(columns * basis.deviations(np.exp(_LOG_LENGTH[0]))), on, level, values)
