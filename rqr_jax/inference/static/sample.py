"""Fit static roots."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_response, check_choice, check_coverage, column_names, warn_if_reordered
from rqr_jax.inference.fitting import DEFAULT_DRAWS, Latitude, checked_fit
from rqr_jax.inference.pilot.line import Pilot, as_design
from rqr_jax.inference.rates import LearnedRate, RateRequest
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.runner.checkpoint import checkpointing
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.static import newton
from rqr_jax.inference.static.methods import METHODS, StaticProblem, automatic_methods
from rqr_jax.inference.static.plan import GivenPrior, StaticPlanner, plan_with_prior
from rqr_jax.inference.static.posterior import StaticPosterior
from rqr_jax.inference.static.priors import Gaussian, Horseshoe, check_prior
from rqr_jax.inference.targets import Request, Targets, as_start
from rqr_jax.runtime.kernel_arrays import rounded
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.atomic import FilePath

# A root that has not settled by then is running away, and its tilt will lose whatever it goes on to do.
_MOST_GRID_STEPS = 10


def grid_modes(pilot: Pilot, X: Floats, y: Floats, rate: Floats, prior: Gaussian, tilts: Floats) -> Floats:
    """Each tilt's coefficients (tilts, 2, columns), with no checks, for comparing tilts.

    The loss stays smoothed over a posterior deviation, as it is for a posterior mean.
    """
    request = Request(tilt=tilts, is_grid=True, rate=RateRequest(given=rate))
    targets = Targets.resolved(y, pilot.noise, request, Restraint(), automatic_rate=pilot.rate)
    plan = plan_with_prior(pilot, prior, targets)
    blocks, target = plan.coordinates.standardized(X, targets)
    start = rounded(plan.start, "float64")
    mode = newton.mode(blocks, target, start, targets.coverage, least=1.0, most_steps=_MOST_GRID_STEPS)
    return plan.coordinates.coefficients(mode.position)


def sample_static(
    X: ArrayLike,
    y: ArrayLike,
    coverage: float = 0.9,
    *,
    tilt: ArrayLike = 0.0,
    tilts: ArrayLike | None = None,
    rate: ArrayLike | LearnedRate = "auto",
    rates: ArrayLike | None = None,
    prior: GivenPrior | None = None,
    method: str = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    init: ArrayLike | Pilot | None = None,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    checkpoint: FilePath | None = None,
) -> StaticPosterior:
    """Sample ``prior(β₁, β₂)·exp(−Σᵢ rateᵢ·loss(yᵢ, xᵢᵀβ₁, xᵢᵀβ₂))``.

    No intercept is added and nothing is calibrated. A `FitWarning` says when the chains mix badly, the roots
    cross or a root runs away.

    Args:
        X: (rows, columns).
        y: (rows,), with NaN for a missing response.
        coverage: the share of responses that the interval should hold.
        tilt: in the units of ``y``: a number, one value per row, or the pilot's "shortest" or "equal-tailed".
            Under the default prior, a number is the mean of row tilts that follow the pilot's scale.
        tilts: a grid instead, shaped (tilts,) or (tilts, rows).
        rate: in units of ``1/y²``: a number, one value per row, "auto" for the pilot's, or a `LearnedRate`.
        rates: a grid of numbers instead, which is crossed with any grid of tilts.
        prior: by default, one on the midpoint and the half-width, around a location–scale pilot. `JointPrior` is
            your own of that kind. `Ridge`, `Gaussian` and `Horseshoe` give each root the same prior by itself, as
            the paper does, and "independent" is a weak one of those around `rqr.pilot`.
        method: "hmc", "gibbs" or "nuts", all exact; "auto" for whichever of the first two mixes; "vb", which
            is approximate; or "map" for the mode alone.
        chains, draws, warmup, thin: each chain drops ``warmup`` sweeps, then keeps one in ``thin``. By default it
            keeps 1,000 draws, and runs and thins up to 8 times as much if the chains need that to mix.
        init: coefficients (2, columns) or (chains, 2, columns), in place of the ordered pilot interval.
        seed: the same seed gives the same draws.
        dtype: of the sampler, "float64" or "float32". By default the first, unless on a TPU. Results are float64.
        checkpoint: a file that saves the run as it goes. The same call then carries on from it.

    >>> rng = np.random.default_rng(0)
    >>> X = np.column_stack([np.ones(4000), rng.uniform(size=4000)])
    >>> post = sample_static(X, X @ [0, 10] + rng.normal(size=4000), coverage=0.95, draws=300)
    >>> interval = post.interval([[1.0, 0.5]])
    >>> round(interval.lower.item()), round(interval.upper.item())
    (3, 7)
    """
    design = as_design(X)
    coverage = check_coverage(coverage)
    warn_if_reordered(X, y)
    response = as_response(y, len(design))
    check_choice("method", method, METHODS)
    schedule = Schedule.checked(chains=chains, warmup=warmup, thin=thin, seed=seed, dtype=dtype)
    count = schedule.checked_draws(DEFAULT_DRAWS if draws is None else draws)
    request = Request.checked(tilt, tilts, rate, rates, len(response), method)
    check_prior(prior)
    if isinstance(prior, Horseshoe):
        prior.check_proper(request.is_tilted, method)
    if init is not None:
        init = as_start(init.coefficients if isinstance(init, Pilot) else init, schedule.chains, design.shape[1])

    def run(restraint: Restraint, method: str) -> StaticPosterior:
        targets, coordinates, start = first_plan if restraint == Restraint() else planner.plan(restraint)
        start = start[:, None] if init is None else coordinates.position(np.asarray(init))
        starts = np.broadcast_to(rounded(start, "float64"), (targets.members, schedule.chains, *start.shape[-2:]))
        problem = StaticProblem(X=design, targets=targets, coordinates=coordinates, schedule=schedule)
        observed = targets.weights > 0
        return StaticPosterior(
            method=method,
            targets=targets,
            chains=problem.fit(method, starts, count, own_start=init is not None),
            checks=(),
            X=design,
            names=column_names(X),
            coordinates=coordinates,
            mean_row=observed @ design / observed.sum(),
            adjustable=request.rate.is_auto and method not in ("vb", "map") and not isinstance(prior, Horseshoe),
            has_default_prior=prior is None,
        )

    with (
        schedule.precision(),
        checkpointing(
            checkpoint, (design, response, coverage, request, prior, method, init, schedule)
        ) as is_from_first_release,
        blas_threads_for(design.size * design.shape[1]),
    ):
        prior = "independent" if prior is None and is_from_first_release else prior
        planner = StaticPlanner(design, response, coverage, prior, request)
        planner.pilot.warn_if_no_constant(stacklevel=2)
        first_plan = planner.plan(Restraint())
        if method != "map":
            schedule.check_stored_size(first_plan.targets.members, count, 2 * design.shape[1] * 8)
        starts_differ = init is not None and init.ndim == 3 and bool(np.ptp(init, axis=0).any())
        automatic = automatic_methods(first_plan.targets, first_plan.coordinates, starts_differ)
        latitude = Latitude(
            methods=automatic if method == "auto" else [method],
            may_lengthen=draws is None and method not in ("vb", "map"),
            may_stiffen=prior is None and init is None,
        )
        return checked_fit(run, latitude, request.placement)
