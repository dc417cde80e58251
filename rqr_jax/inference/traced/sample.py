"""Fit any NumPyro model that calls `rqr.factor`."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from numpy.typing import ArrayLike, DTypeLike

from rqr_jax.core.checks import check_choice
from rqr_jax.inference.fitting import DEFAULT_DRAWS, Latitude, checked_fit
from rqr_jax.inference.pilot.line import observed_rows
from rqr_jax.inference.rates import LearnedRate
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.runner.checkpoint import checkpointing
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.targets import Request
from rqr_jax.inference.traced.bound import BoundModel
from rqr_jax.inference.traced.methods import METHODS, TracedRun
from rqr_jax.inference.traced.plan import TracedPlanner, one_if_equal
from rqr_jax.inference.traced.posterior import NumPyroPosterior
from rqr_jax.kernels.traced.reading import ModelCall
from rqr_jax.kernels.traced.structure import Blocks, NotDrawableError, drawable_blocks
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.atomic import FilePath

# HMC tunes only a step size and a centre.
_HMC_WARMUP = 200


def _request(
    bound: BoundModel, tilt: ArrayLike | None, tilts: ArrayLike | None, rate: ArrayLike, rates: ArrayLike | None
) -> Request:
    if isinstance(rate, LearnedRate):
        raise ValueError("sample_model cannot learn the rate. Leave it to the default, or try a grid with rates=[...].")
    if tilt is None and tilts is None:
        if bound.model.varies("tilt"):
            raise ValueError("The model's tilt depends on a latent site, but each tilt is another target. Pass tilts=.")
        tilt = one_if_equal(bound.loss.tilt, observed_rows(bound.loss.counted_y, None))
    return Request.checked(0.0 if tilt is None else tilt, tilts, rate, rates, len(bound.loss.counted_y), "nuts")


def _methods(bound: BoundModel, method: str, is_nearly_gaussian: bool) -> tuple[list[str], Blocks | None]:
    """In the order in which to try them, and the sites for Gibbs if it is one."""
    model = bound.model
    if method in ("hmc", "nuts"):
        return [method], None
    if method == "auto" and is_nearly_gaussian:
        return ["hmc", "nuts"], None
    try:
        return ["gibbs"], drawable_blocks(bound.call, model.blocks, model.sites(bound.start))  # type: ignore[arg-type]
    except NotDrawableError:
        if method == "gibbs":
            raise
        return ["nuts"], None


def sample_model(
    model: Callable[..., object],
    /,
    *args: object,
    tilt: ArrayLike | None = None,
    tilts: ArrayLike | None = None,
    rate: ArrayLike = "auto",
    rates: ArrayLike | None = None,
    init: Mapping[str, ArrayLike] | None = None,
    factor: str | None = None,
    method: str = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    checkpoint: FilePath | None = None,
    memory_gib: float = 1.0,
    **kwargs: object,
) -> NumPyroPosterior:
    """Sample ``model(*args, **kwargs)`` with the tilt and the rate of its `rqr.factor` set to each of a grid's.

    Chains and the grid's members are ``vmap`` axes of one program. A `FitWarning` says when the chains mix badly, the
    roots cross or a root runs away.

    Args:
        tilt, tilts: as for `sample_static`. By default the tilt is the model's own. "shortest" and "equal-tailed" are
            chosen from the pilot's residuals on held-out rows.
        rate, rates: as for `sample_static`. "auto" is the model's own rate, or the pilot's if it gives none.
        init: values of some latent sites, by name, from which the pilot starts. The chains start from its fit.
        factor: the name of the loss to set, if the model has several.
        method: "hmc" around the pilot's Gaussian, "gibbs" as in `rqr.Gibbs`, or "nuts". All are exact. "auto" takes
            HMC where the pilot finds the posterior nearly Gaussian, else Gibbs where it can, and else NUTS.
        memory_gib: the most that stored draws may take. Past it, one draw in 2, 4, 8... is stored.

    The other options are those of `sample_static`. Any other keyword goes to the model.

    >>> import numpy as np, numpyro, numpyro.distributions as dist, rqr_jax as rqr
    >>> def model(x, y):
    ...     slope, half_width = numpyro.sample("b", dist.HalfNormal(10).expand([2]).to_event(1))
    ...     rqr.factor("rqr", y, slope * x - half_width, slope * x + half_width, coverage=0.95)
    >>> x = np.linspace(0, 1, 4000)
    >>> post = sample_model(model, x, 10 * x + np.random.default_rng(0).normal(size=4000), tilts=[-0.02, 0.02])
    >>> post.predict_interval(np.array([0.5])).round()
    array([[[3., 7.]],
    <BLANKLINE>
           [[3., 7.]]])
    """
    check_choice("method", method, METHODS)
    schedule = Schedule.checked(chains=chains, warmup=warmup, thin=thin, seed=seed, dtype=dtype)
    count = schedule.checked_draws(DEFAULT_DRAWS if draws is None else draws)

    def run(restraint: Restraint, method: str) -> NumPyroPosterior:
        targets = planner.targets(restraint)
        own = replace(schedule, warmup=_HMC_WARMUP) if warmup is None and method == "hmc" else schedule
        sampling = TracedRun(
            model=bound.model,
            targets=targets,
            reference_rate=planner.reference_rate,
            method=method,
            blocks=blocks,
            schedule=own,
        )
        return NumPyroPosterior(
            method=method,
            targets=targets,
            chains=sampling.fit(planner.whitening(targets), count),
            checks=(),
            source=bound,
            centre=planner.centre,
            unit=planner.noise.sd,
            reference_rate=planner.reference_rate,
            blocks=blocks,
        )

    with schedule.precision(), blas_threads_for(0):
        bound = BoundModel.of(ModelCall(model=model, args=args, kwargs=kwargs, factor=factor), init)
        request = _request(bound, tilt, tilts, rate, rates)
        planner = TracedPlanner(bound, request, schedule.dtype)
        bytes_per_draw = planner.targets(Restraint()).members * bound.start.nbytes
        schedule = schedule.within_budget(count, bytes_per_draw, memory_gib)
        methods, blocks = _methods(bound, method, planner.is_nearly_gaussian)
        program = bound.model.program
        with checkpointing(checkpoint, (program.code.digest, program.constants, init, request, method, schedule)):
            latitude = Latitude(methods=methods, may_lengthen=draws is None, may_stiffen=False)
            return checked_fit(run, latitude, request.placement)
