"""Push each draw's last state through the future ``f``, ``G`` and ``W``."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_covariance, as_finite, column_names, in_fitted_order
from rqr_jax.core.loss import both_roots
from rqr_jax.inference.dynamic.methods import DynamicProblem
from rqr_jax.inference.dynamic.path_prior import PathPrior
from rqr_jax.inference.runner.draws import DynamicDraws


class Future(NamedTuple):
    """What the user gave of the future."""

    X: ArrayLike | None
    f: ArrayLike | None
    G: ArrayLike | None
    W: ArrayLike | None


def future(name: str, given: ArrayLike | None, past: Floats, horizon: int) -> Floats:
    """The values for each future step. What varied over the series must be given."""
    shape = past.shape[1:]
    if given is None and len(past) > 1:
        raise ValueError(f"{name} varies with time, so pass its future values as {name}=, shaped {(horizon, *shape)}.")
    values = past[0] if given is None else as_finite(name, given)
    if values.shape not in (shape, (horizon, *shape)):
        raise ValueError(f"{name} must have shape {shape} or {(horizon, *shape)}; got {values.shape}.")
    return np.broadcast_to(values, (horizon, *shape))


def future_design(prior: PathPrior, X: ArrayLike | None, f: ArrayLike | None, horizon: int) -> Floats:
    """``f`` for each future step, with ``X`` in the places of the regressions' covariates."""
    covariate = np.repeat([name.startswith("regression") for name in prior.names], prior.sizes)
    if X is not None and (f is not None or not covariate.any()):
        raise ValueError("Pass X only for a model with a Regression, and not together with f.")
    if f is not None or not covariate.any() or np.ptp(prior.f[:, ~covariate], axis=0).any():
        design = future("f", f, prior.f, horizon)
        return design if f is None else design @ prior.uncentring
    shape = (horizon, int(covariate.sum()))
    values = None if X is None else as_finite("X", X)
    if values is not None:
        values = in_fitted_order(values, column_names(X), prior.covariate_names)
    if values is None or values.shape not in (shape, shape[:1] if shape[1] == 1 else shape):
        received = "none" if values is None else values.shape
        raise ValueError(f"The regression needs its future covariates as X, shaped {shape}; got {received}.")
    design = np.tile(prior.f[0], (horizon, 1))
    design[:, covariate] = values.reshape(shape)
    return design @ prior.uncentring


def square_root(W: Floats) -> Floats:
    """A factor of each semidefinite matrix, accurate for states of any size."""
    sd = np.sqrt(np.diagonal(W, axis1=-2, axis2=-1))[..., None]
    safe = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(W / safe / safe.mT)
    return sd * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def _noise_factors(
    problem: DynamicProblem, draws: DynamicDraws, horizon: int, W: ArrayLike | None, holds_W: bool
) -> list[Floats]:
    prior = problem.prior
    if W is None and draws.last_W is not None:
        return [square_root(np.asarray(draws.last_W, float)) * problem.unit] * horizon
    given = None if W is None else as_covariance("W", W, len(prior.m0), horizon)
    factors = square_root(future("W", given, prior.W[-1:] if holds_W else prior.W, horizon))
    # A shared midpoint's W, and a template for learned scales, are for the centred states already.
    is_users = W is not None and prior.half_width is None and prior.scale_prior is None
    return list(prior.centring @ factors if is_users else factors)


def future_roots(
    problem: DynamicProblem, draws: DynamicDraws, horizon: int, given: Future, holds_W: bool, rng: np.random.Generator
) -> Floats:
    """Both roots (member, chain, draw, 2, horizon). A model that ``holds_W`` keeps the last one."""
    prior = problem.prior
    factors = _noise_factors(problem, draws, horizon, given.W, holds_W)
    sd = 1.0 if draws.scales is None else np.repeat(draws.scales[..., None, :], prior.sizes, -1) ** 0.5 * problem.unit
    f = future_design(prior, given.X, given.f, horizon)
    G = future("G", given.G, prior.G, horizon)
    if given.G is not None and prior.to_states is not None:
        G = prior.centring @ G @ prior.uncentring
    states = problem.prior_states[-1] + problem.unit * np.asarray(draws.last_state, float)
    values = np.empty((*states.shape[:-1], horizon))
    for step, factor in enumerate(factors):
        states = states @ G[step].T + sd * (factor @ rng.normal(size=(*states.shape, 1)))[..., 0]
        values[..., step] = states @ f[step]
    if prior.half_width is None or draws.half_width is None:
        return values
    midpoint = values[..., 0, :]
    walk = prior.half_width
    steps = rng.normal(0, walk.drift * walk.mean * walk.scale[-1], midpoint.shape)
    half_width = problem.unit * draws.half_width[..., -1:].astype(float) + steps.cumsum(-1)
    if walk.pattern is not None:
        half_width *= walk.pattern.future(f, G) / walk.pattern.values[-1]
    return np.asarray(both_roots(midpoint, half_width))
