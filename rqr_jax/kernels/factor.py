"""The loss as a term of a NumPyro model."""

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rqr_jax.core.checks import as_finite
from rqr_jax.core.loss import loss
from rqr_jax.runtime.compiling import is_traced


def _is_listing_sites() -> bool:
    """Whether the model is only being run once from its prior, as ArviZ does to list the observed sites.

    NumPyro has no term of a density that is not an observed site, and ArviZ takes every one for a likelihood. NumPyro
    evaluates a density with a handler that substitutes given values next to its trace, so no density loses the loss.
    """
    from numpyro import handlers, infer, primitives

    active = primitives._PYRO_STACK
    if len(active) < 2 or not isinstance(active[0], handlers.trace):
        return False
    return getattr(active[1], "substitute_fn", None) is infer.init_to_sample


def density_term(name: str, log_density: ArrayLike) -> None:
    """``numpyro.factor``, which ArviZ does not take for a likelihood."""
    import numpyro  # Slow to load, and the other kernels do without it.

    if not _is_listing_sites():
        numpyro.factor(name, log_density)


def factor(
    name: str,
    y: ArrayLike,
    root1: ArrayLike,
    root2: ArrayLike,
    coverage: ArrayLike = 0.9,
    tilt: ArrayLike = 0.0,
    *,
    rate: ArrayLike,
) -> None:
    """Multiply a NumPyro model's density by ``exp(−Σ rate·loss(y, root1, root2))``.

    The roots, ``tilt`` (units of ``y``) and ``rate`` (units of ``1/y²``) are numbers or one value per row.
    NaN responses are skipped. `rqr.pilot` gives a rate that suits the data. This is not a likelihood for
    ``y``: it has no predictive draws, LOO or WAIC, and ``arviz.from_numpyro`` finds no observations in it.

    >>> import numpyro, numpyro.distributions as dist
    >>> def model(y):
    ...     roots = numpyro.sample("roots", dist.Normal(0, 10).expand([2]).to_event(1))
    ...     factor("rqr", y, roots[0], roots[1], coverage=0.9, rate=0.5)
    >>> list(numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(jnp.arange(5.0)))
    ['roots', 'rqr']
    """
    if not is_traced(y):
        y = as_finite("y", y, allow_missing=True).astype(jnp.result_type(jnp.asarray(y), 1.0))
    if not is_traced(tilt):
        as_finite("tilt", tilt)
    if not is_traced(rate) and (as_finite("rate", rate) < 0).any():
        raise ValueError(f"rate must not be negative; got {np.min(rate):g}.")
    rows = np.shape(y)
    for label, value in {"root1": root1, "root2": root2, "tilt": tilt, "rate": rate}.items():
        # Shapes (n, 1) and (n,) would broadcast to n × n and silently fit another model.
        shape = np.shape(value)
        if len(shape) > len(rows) or any(a not in (1, b) for a, b in zip(shape[::-1], rows[::-1], strict=False)):
            raise ValueError(f"{label} must be a number or one value per row of y {rows}; got shape {shape}.")
    density_term(name, -jnp.asarray(rate) * loss(y, root1, root2, coverage, tilt))
