"""The loss as a term of a NumPyro model."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rqr_jax.core.checks import as_finite, check_coverage
from rqr_jax.runtime.compiling import is_traced

if TYPE_CHECKING:
    from rqr_jax.kernels.loss_site import LossTerms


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


def _is_predicting() -> bool:
    """Whether a handler wants only the roots, at rows that ``y``, the tilt and the rate may know nothing of."""
    from numpyro import primitives

    return any(getattr(handler, "is_predicting", False) for handler in primitives._PYRO_STACK)


def loss_terms(
    y: ArrayLike | None,
    root1: ArrayLike,
    root2: ArrayLike,
    coverage: ArrayLike,
    tilt: ArrayLike,
    rate: ArrayLike | None,
) -> "LossTerms":
    """The arguments of `factor`, checked."""
    from rqr_jax.kernels.loss_site import LossTerms  # It loads NumPyro.

    if y is None or _is_predicting():
        y = np.full(np.broadcast_shapes(np.shape(root1), np.shape(root2)), np.nan)
        tilt = rate = 0.0
    if not is_traced(y):
        y = as_finite("y", y, allow_missing=True).astype(jnp.result_type(jnp.asarray(y), 1.0))
    if not is_traced(coverage):
        coverage = check_coverage(coverage)
    if not is_traced(tilt):
        as_finite("tilt", tilt)
    if rate is not None and not is_traced(rate) and (as_finite("rate", rate) < 0).any():
        raise ValueError(f"rate must not be negative; got {np.min(rate):g}.")
    rows = np.shape(y)
    for label, value in {"root1": root1, "root2": root2, "tilt": tilt, "rate": rate}.items():
        # Shapes (n, 1) and (n,) would broadcast to n × n and silently fit another model.
        shape = np.shape(value)  # type: ignore[arg-type]
        if len(shape) > len(rows) or any(a not in (1, b) for a, b in zip(shape[::-1], rows[::-1], strict=False)):
            raise ValueError(f"{label} must be a number or one value per row of y {rows}; got shape {shape}.")

    def by_row(values: ArrayLike) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(values), rows)

    return LossTerms(
        y=by_row(y),
        root1=by_row(root1),
        root2=by_row(root2),
        coverage=jnp.asarray(coverage),
        tilt=by_row(tilt),
        rate=None if rate is None else by_row(rate),
    )


def loss_term(name: str, log_density: jax.Array, terms: "LossTerms") -> None:
    """`density_term`, as a site that also carries the ``terms``."""
    import numpyro

    from rqr_jax.kernels.loss_site import Loss

    if not _is_listing_sites():
        site = Loss(log_density, terms)
        numpyro.sample(name, site, obs=site.sample(None), infer={"is_auxiliary": True})


def factor(
    name: str,
    y: ArrayLike | None,
    root1: ArrayLike,
    root2: ArrayLike,
    coverage: ArrayLike = 0.9,
    tilt: ArrayLike = 0.0,
    *,
    rate: ArrayLike | None = None,
) -> None:
    """Multiply a NumPyro model's density by ``exp(−Σ rate·loss(y, root1, root2))``.

    The roots, ``tilt`` (units of ``y``) and ``rate`` (units of ``1/y²``) are numbers or one value per row.
    NaN responses are skipped. `rqr.sample_model` chooses a rate if there is none. Any other sampler needs one, such as
    `rqr.pilot`'s. This is not a likelihood for ``y``: it has no predictive draws, LOO or WAIC, and
    ``arviz.from_numpyro`` finds no observations in it.

    >>> import numpyro, numpyro.distributions as dist
    >>> def model(y):
    ...     roots = numpyro.sample("roots", dist.Normal(0, 10).expand([2]).to_event(1))
    ...     factor("rqr", y, roots[0], roots[1], coverage=0.9, rate=0.5)
    >>> list(numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(jnp.arange(5.0)))
    ['roots', 'rqr']
    """
    terms = loss_terms(y, root1, root2, coverage, tilt, rate)
    loss_term(name, terms.log_density(), terms)
