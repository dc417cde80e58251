"""Blocks whose columns come from a network: a frozen recurrent one, or one that is sampled too."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rqr_jax.core.checks import check_count
from rqr_jax.kernels.traced.marks import standard_normals
from rqr_jax.zoo.blocks.regression import linear, ridge
from rqr_jax.zoo.blocks.shares import Response, Side, as_columns, concrete, shares
from rqr_jax.zoo.reservoir import EchoState


def echo_state(
    name: str,
    reservoir: EchoState | None = None,
    X: ArrayLike | None = None,
    *,
    y: ArrayLike,
    on: str = "both",
    level: bool = True,
    horizon: int = 1,
    sd: float | None = None,
) -> Array:
    """`linear` in the states of a ``reservoir`` that has read the series ``y`` up to ``horizon`` steps before each row.

    ``X`` holds any covariates. The reservoir is fitted here unless it already is. Its first rows have seen little, so
    give the first ``washout`` of them a rate of 0.

    >>> from numpyro.handlers import seed
    >>> seed(echo_state, 0)("e", y=np.sin(np.arange(80) / 3)).shape
    (2, 80)
    """
    concrete("y", y)
    concrete("X", X)
    reservoir = reservoir or EchoState()
    if not hasattr(reservoir, "reservoir_"):
        if not isinstance(reservoir.random_state, int | np.integer):
            raise ValueError("NumPyro runs a model many times, so the reservoir needs a whole number as random_state.")
        reservoir = EchoState(**reservoir.get_params()).fit(y, X)
    return linear(name, reservoir.transform(y, X, horizon=horizon)[:, 1:], y=y, on=on, level=level, sd=sd)


def network(
    name: str,
    X: ArrayLike,
    *,
    y: ArrayLike | None = None,
    on: str = "both",
    level: bool = True,
    hidden: int = 8,
    sd: float | None = None,
) -> Array:
    """A network with one layer of ``hidden`` tanh units, on the standardized columns of ``X``.

    The site ``{name}_hidden`` has the layer's biases and weights, which the midpoint and the width share. Given those,
    the block is linear, and ``sd`` is as for `linear`.

    >>> from numpyro.handlers import seed
    >>> x = np.linspace(0, 6, 50)
    >>> seed(network, 0)("n", x, y=np.sin(x)).shape
    (2, 50)
    """
    columns = as_columns("X", X)
    response = Response.of(y, len(columns)).given(columns)
    seen = columns[response.observed]
    inputs = (columns - seen.mean(0)) / np.where(np.ptp(seen, axis=0) > 0, seen.std(0), np.inf)
    weights = standard_normals(f"{name}_hidden", (1 + columns.shape[1], check_count("hidden", hidden)), role=None)
    units = jnp.tanh(weights[0] + inputs @ weights[1:] / np.sqrt(columns.shape[1]))
    units = (units - units[response.observed].mean(0)) / np.sqrt(hidden)

    def values(side: Side) -> Array:
        return units @ ridge(side, units, sd)

    return shares(name, response, on, level, values)
