"""Fit dynamic roots."""

import warnings
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rqr_jax.core.checks import FitWarning, as_response, check_choice, check_coverage
from rqr_jax.inference.dynamic.evolution import Discount, Evolution, SharedMidpoint, centres_covariates, copied
from rqr_jax.inference.dynamic.methods import METHODS
from rqr_jax.inference.dynamic.model import Components
from rqr_jax.inference.dynamic.plan import check_proper
from rqr_jax.inference.dynamic.posterior import DynamicPosterior
from rqr_jax.inference.dynamic.recipe import DynamicPlanner, Recipe
from rqr_jax.inference.fitting import DEFAULT_DRAWS, Latitude, checked_fit
from rqr_jax.inference.rates import LearnedRate
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.runner.checkpoint import checkpointing
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.targets import Request, as_start
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.atomic import FilePath

# A discount template holds a matrix for each row.
MOST_ROWS_BY_STATES_SQUARED = 250_000_000


def _dates(y: object) -> np.ndarray | None:
    """A pandas Series' dates, which must be in order, since each row is one step."""
    dates = getattr(y, "index", None)
    if dates is None or not hasattr(dates, "tz_localize"):
        return None
    if not (dates.is_monotonic_increasing and dates.is_unique):
        raise ValueError("The dates of y must increase, with none repeated. Sort the series first.")
    import pandas as pd

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of the type that it returns.
        uneven = len(dates) > 2 and pd.infer_freq(dates) is None
    if uneven:
        message = "The dates of y are unevenly spaced, yet each row counts as one step. Mark gaps with y.asfreq(...)."
        warnings.warn(message, FitWarning, stacklevel=3)
    return dates.tz_localize(None).to_numpy()


def sample_dynamic(
    y: ArrayLike,
    model: Components,
    evolution: Evolution | None = None,
    *,
    coverage: float = 0.9,
    tilt: ArrayLike = 0.0,
    tilts: ArrayLike | None = None,
    rate: ArrayLike | LearnedRate = "auto",
    rates: ArrayLike | None = None,
    method: str = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    init: ArrayLike | None = None,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    checkpoint: FilePath | None = None,
    keep_states: bool = False,
    memory_gib: float = 1.0,
    parallel: bool | None = None,
) -> DynamicPosterior:
    """Sample two state paths from ``prior(θ₁, θ₂)·exp(−Σₜ rateₜ·loss(yₜ, fₜᵀθ₁ₜ, fₜᵀθ₂ₜ))``.

    Args:
        y: (rows,), one value per step, with NaN where missing.
        model: a sum of `Trend`, `Seasonal`, `Regression`, `Autoregressive` and `StateSpace`.
        evolution: by default `SharedMidpoint`, which moves as fast as the data say around a slow width. Under
            `FixedEvolution`, `Discount`, `LearnedScales` or `AdaptiveDiscount` each root moves by itself.
        init: both roots' values, (2, rows) or (chains, 2, rows), in place of an ordered interval around a Gaussian fit.
        keep_states: store every state's path, and not only each component's.
        memory_gib: the most that stored draws may take. Past it, one draw in 2, 4, 8... is stored.
        parallel: whether to filter in logarithmic depth. By default, for long series on an accelerator.

    The other options are those of `sample_static`.

    >>> import rqr_jax as rqr
    >>> y = np.arange(400) / 10 + np.random.default_rng(0).normal(size=400)
    >>> last = sample_dynamic(y, rqr.Trend(order=2)).interval().isel(row=-1)
    >>> bool(last.lower < 39.9 < last.upper)
    True
    """
    response = as_response(y)
    coverage = check_coverage(coverage)
    if not isinstance(model, Components):
        raise ValueError(f"model must be a sum of components, such as rqr.Trend() + rqr.Seasonal(12); got {model!r}.")
    method = "gibbs" if check_choice("method", method, METHODS) == "auto" else method
    schedule = Schedule.checked(chains=chains, warmup=warmup, thin=thin, seed=seed, dtype=dtype)
    count = schedule.checked_draws(DEFAULT_DRAWS if draws is None else draws)
    rows = len(response)
    request = Request.checked(tilt, tilts, rate, rates, rows, method)
    if evolution is not None:
        check_proper(evolution, request.is_tilted, method, isinstance(rate, LearnedRate))
    if (size := rows * sum(model.sizes) ** 2) > MOST_ROWS_BY_STATES_SQUARED:
        raise ValueError(
            f"{rows:,} rows × {sum(model.sizes)} states squared is {size:,}, and the limit is "
            f"{MOST_ROWS_BY_STATES_SQUARED:,}. Use fewer harmonics or a shorter series."
        )
    dates = _dates(y)
    own_start = None if init is None else as_start(init, schedule.chains, rows)

    def run(restraint: Restraint, method: str) -> DynamicPosterior:
        problem, targets, start = first if restraint == Restraint() else fold(restraint)
        return DynamicPosterior(
            method=method,
            targets=targets,
            chains=problem.fit(method, targets, start if own_start is None else own_start, schedule, count),
            checks=(),
            problem=problem,
            recipe=recipe,
            discount=planner.plan.discount,
            dates=dates,
        )

    call = (response, model.parts, evolution, coverage, request, method, own_start, schedule, keep_states, parallel)
    with schedule.precision(), checkpointing(checkpoint, call) as is_from_first_release, blas_threads_for(size):
        evolution = copied(evolution or (Discount() if is_from_first_release else SharedMidpoint()))
        is_centred = centres_covariates(evolution) and not is_from_first_release
        recipe = Recipe(parts=model.parts, evolution=evolution, is_centred=is_centred)
        planner = DynamicPlanner(response, recipe, request, coverage)
        fold = partial(planner.fold, keep_states=bool(keep_states), parallel=parallel)
        first = fold(Restraint())
        if method != "map":
            bytes_per_draw = first.targets.members * first.problem.bytes_per_draw()
            schedule = schedule.within_budget(count, bytes_per_draw, memory_gib)
        latitude = Latitude(methods=[method], may_lengthen=draws is None and method != "map", may_stiffen=False)
        return checked_fit(run, latitude, request.placement)
