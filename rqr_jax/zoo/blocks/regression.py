"""Blocks that are linear in given columns."""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike
from numpyro import distributions

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import check_choice
from rqr_jax.inference.pilot.line import Pilot
from rqr_jax.inference.static.coordinates import Coordinates
from rqr_jax.inference.static.priors import Horseshoe
from rqr_jax.kernels.factor import density_term
from rqr_jax.kernels.traced.marks import linear_site
from rqr_jax.zoo.blocks.shares import SIDES, USUAL_COVERAGE, Response, Side, as_columns, shares
from rqr_jax.zoo.linear_columns import LINEAR_SD, whitening

# The width's horseshoe is this much smaller than the midpoint's.
_WIDTH_SHARE = 0.25


def ridge(side: Side, columns: Floats | Array, sd: float | None) -> Array:
    """The coefficients of columns whose mean squares add up to about 1. The width's are shrunk towards none."""
    if sd is None and not side.on_width:
        sd = LINEAR_SD * side.response.sd
    return side.scales(1, LINEAR_SD, sd) * linear_site(side.name, columns.shape[1])


def _centred(X: Floats, response: Response) -> Floats:
    """A constant column becomes exactly zero."""
    seen = X[response.observed]
    return (X - seen.mean(0)) * (np.ptp(seen, axis=0) > 0)


def linear(
    name: str,
    X: ArrayLike,
    *,
    y: ArrayLike | None = None,
    on: str = "both",
    level: bool = True,
    sd: float | None = None,
) -> Array:
    """A line in the columns of ``X`` (rows, columns), which need no scaling and no column of ones.

    The sites ``{name}_midpoint_slopes`` and ``{name}_width_slopes`` record the slopes of the midpoint and the
    half-width. ``sd`` is the prior deviation of what the block adds at a typical row. By default it is 2.5 deviations
    of ``y`` on the midpoint, and is sampled on the width.

    >>> from numpyro.handlers import seed
    >>> seed(linear, 0)("b", np.eye(5), y=np.arange(5.0)).shape
    (2, 5)
    """
    columns = as_columns("X", X)
    response = Response.of(y, len(columns)).given(columns)
    centred = _centred(columns, response)
    transform = whitening(centred[response.observed])
    whitened = centred @ transform

    def values(side: Side) -> Array:
        coefficients = ridge(side, whitened, sd)
        numpyro.deterministic(f"{side.name}_slopes", transform @ coefficients)
        return jnp.matmul(whitened, coefficients)

    return shares(name, response, on, level, values)


def _shrunk(name: str, shape: tuple[int, ...], global_scale: float, slab_sd: float) -> Array:
    overall = numpyro.sample(
        f"{name}_global", distributions.HalfCauchy(global_scale).expand((*shape[:-1], 1)).to_event()
    )
    local = numpyro.sample(f"{name}_local", distributions.HalfCauchy(1).expand(shape).to_event())
    # N(0, τ²λ²) times the slab is a narrower normal, and a term in the scales alone.
    variance = (overall * local) ** 2
    density_term(f"{name}_slab", -jnp.log(variance + slab_sd**2) / 2)
    return linear_site(name, *shape) * (1 / variance + slab_sd**-2) ** -0.5


def horseshoe(
    name: str, X: ArrayLike, *, y: ArrayLike, on: str = "both", level: bool = True, prior: Horseshoe | None = None
) -> Array:
    """A line in which few of the columns of ``X`` matter, under the regularized horseshoe ``prior``.

    With ``on="roots"`` each root has a level and a horseshoe of its own, which is the target of
    ``sample_static(prior=rqr.Horseshoe())``. The slab is fixed, which allows a tilt.

    >>> from numpyro.handlers import seed
    >>> X = np.random.default_rng(0).normal(size=(50, 20))
    >>> seed(horseshoe, 0)("b", X, y=X[:, 0] + X[:, 1]).shape
    (2, 50)
    """
    prior = prior or Horseshoe()
    if not isinstance(prior, Horseshoe) or prior.slab_df is not None or y is None:
        raise ValueError(f"horseshoe needs y, and a prior that is an rqr.Horseshoe with no slab_df; got {prior!r}.")
    columns = as_columns("X", X)
    response = Response.of(y, len(columns))
    assert response.y is not None
    design = np.column_stack([np.ones(len(columns)), columns[:, _centred(columns, response).any(0)]])
    pilot = Pilot(design, response.y, USUAL_COVERAGE, sparse=True)
    shrinkage = prior.shrinkage(pilot, response.y)
    coordinates = Coordinates.columnwise(pilot, shrinkage)
    standardized = design @ coordinates.basis
    sizes = float(shrinkage.global_scale), float(shrinkage.slab_sd)

    if check_choice("on", on, (*SIDES, "roots")) == "roots":
        roots = _shrunk(name, (2, design.shape[1] - 1), *sizes) @ standardized[:, 1:].T
        if not level:
            return roots
        level_sd = coordinates.unit / np.sqrt(coordinates.prior.location.precision[0, 0])
        return roots + design @ coordinates.origin + level_sd * linear_site(f"{name}_level", 2, 1)

    def values(side: Side) -> Array:
        share = _WIDTH_SHARE if side.on_width else 1.0
        return jnp.matmul(standardized[:, 1:], share * _shrunk(side.name, (design.shape[1] - 1,), *sizes))

    return shares(name, response._replace(half_width=pilot.noise.typical_window().half_width), on, level, values)
