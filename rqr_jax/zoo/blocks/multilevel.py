"""The block of varying intercepts and slopes."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rqr_jax.kernels.additive.blocks import Block
from rqr_jax.kernels.traced.marks import linear_site
from rqr_jax.zoo.blocks.shares import Response, Side, as_columns, row_column, shares
from rqr_jax.zoo.formula.expressions import missing_value
from rqr_jax.zoo.formula.terms import combined

# In multiples of the response's deviation.
_GROUP_BOUND = 4.0


def groups(
    name: str,
    ids: ArrayLike,
    *,
    y: ArrayLike | None = None,
    on: str = "midpoint",
    level: bool = False,
    slopes: ArrayLike | None = None,
    within: ArrayLike | None = None,
    sd: float | None = None,
) -> Array:
    """An intercept for each of the ``ids``, pooled towards zero. Add two such blocks for crossed or nested groups.

    A group with no observed response has sites of its own, which end in ``_new``, so ``Predictive`` draws it afresh.

    Args:
        ids: each row's label, of any kind.
        slopes: covariates (rows,) or (rows, columns), whose slopes vary too. They are standardized first.
        within: each row's outer group, if the same ids recur in several of those.
        sd: the prior deviation of the intercepts, and of each standardized slope. By default each is sampled.

    >>> from numpyro.handlers import seed
    >>> seed(groups, 0)("u", list("aabbc"), y=np.arange(5.0)).shape
    (2, 5)
    """
    labels = row_column("ids", ids)
    rows = len(labels.values)
    codes = combined([labels] if within is None else [row_column("within", within, rows), labels]).values
    if (codes < 0).any():
        raise missing_value("A group's label", int(np.argmin(codes)))
    response = Response.of(y, rows)
    columns = np.ones((rows, 1))
    if slopes is not None:
        X = as_columns("slopes", slopes)
        if len(X) != rows or not np.ptp(X[response.observed], axis=0).all():
            raise ValueError(f"slopes must have {rows} rows and no constant column; got shape {X.shape}.")
        columns = np.hstack([columns, (X - X[response.observed].mean(0)) / X[response.observed].std(0)])

    is_new = ~np.isin(np.arange(codes.max() + 1), codes[response.observed])
    counts = {"": int(np.sum(~is_new)), "_new": int(is_new.sum())}
    places = np.argsort(np.argsort(is_new, kind="stable"))
    block = Block(columns=columns.T, level=places[codes], levels=len(is_new))

    def values(side: Side) -> Array:
        drawn = [linear_site(side.name + suffix, count, columns.shape[1]) for suffix, count in counts.items() if count]
        return jnp.asarray(block.values(side.scales(columns.shape[1], _GROUP_BOUND, sd) * jnp.concat(drawn)))

    return shares(name, response, on, level, values)
