"""An interval model from a formula and a frame."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rqr_jax.core.checks import FitWarning, check_choice, check_coverage
from rqr_jax.core.loss import order
from rqr_jax.data.frames import TableLike
from rqr_jax.inference.additive.methods import METHODS, AdditiveProblem, AdditiveRun
from rqr_jax.inference.additive.plan import AdditivePlanner, Choices
from rqr_jax.inference.additive.sites import additive_model
from rqr_jax.inference.fitting import DEFAULT_DRAWS, Latitude, checked_fit
from rqr_jax.inference.rates import LearnedRate
from rqr_jax.inference.runaway import Restraint
from rqr_jax.inference.runner.checkpoint import checkpointing
from rqr_jax.inference.runner.schedule import Schedule
from rqr_jax.inference.targets import Request
from rqr_jax.runtime.compiling import is_traced
from rqr_jax.runtime.threads import blas_threads_for
from rqr_jax.storage.atomic import FilePath
from rqr_jax.zoo.formula.rows import FormulaRows
from rqr_jax.zoo.formula.sites import sites_of
from rqr_jax.zoo.posterior import ModelPosterior

SCALES = ("pilot", "sampled")

# The guide is known beforehand, so the fast sampler has only two step sizes to tune.
_HMC_WARMUP = 100
# Past this many rows a draw is dear, and half as many still pass the checks.
_MANY_ROWS = 50_000


class Model:
    """The roots are ``m ∓ h``: the midpoint ``m`` is the sum of the ``formula``'s terms, and ``h`` has the ``width``'s.

    It is a NumPyro model, so ``MCMC(NUTS(model)).run(key)`` works. `sample` draws the same target much faster.

    Args:
        formula: such as ``"y ~ x*a + s(age) + (1 + age | child)"``. The response may be missing in some rows.
        data: a pandas or polars frame.
        coverage: the share of responses that the interval should hold.
        width: the terms of the log half-width, such as ``"s(age)"``, or ``"1"`` for an even width. By default they
            are the formula's, less its groups. Each is shrunk towards none.
        scales: the prior deviations of the midpoint's smooths and groups: the "pilot"'s, or "sampled".
        anchor: whether the midpoint's prior includes a share of the Gaussian pilot's likelihood. That steadies small
            groups, and fades as the rows outnumber the coefficients.

    >>> import pandas as pd
    >>> x = np.linspace(0, 3, 500)
    >>> data = pd.DataFrame({"x": x, "y": 10 * np.sin(x) + np.random.default_rng(0).normal(0, 0.6, 500)})
    >>> Model("y ~ s(x)", data).sample().predict_interval({"x": [np.pi / 2]}).round()
    array([[ 9., 11.]])
    """

    def __init__(
        self,
        formula: str,
        data: TableLike,
        coverage: float = 0.9,
        *,
        width: str | None = None,
        scales: str = "pilot",
        anchor: bool = True,
    ) -> None:
        self.coverage = check_coverage(coverage)
        is_sampled = check_choice("scales", scales, SCALES) == "sampled"
        with blas_threads_for(0):
            self._rows, self._y = FormulaRows.fit(formula, width, data)
            self._choices = Choices(
                coverage=self.coverage,
                has_level=self._rows.midpoint.has_intercept,
                samples_scales=is_sampled,
                is_anchored=bool(anchor),
            )
            self._planner = AdditivePlanner(self._rows.designs, self._y, self._choices)
        self._sites = sites_of(self._rows)

    def _problem(self, request: Request, restraint: Restraint) -> AdditiveProblem:
        plan, targets = self._planner.plan(request, restraint)
        return AdditiveProblem(designs=self._rows.designs, plan=plan, targets=targets)

    def __call__(self, tilt: ArrayLike = 0.0, rate: ArrayLike = "auto") -> None:
        """The NumPyro model. ``tilt`` and ``rate`` are as in `sample`.

        Each term is one site of standard normal coefficients. The site "ends" records the interval, shaped (2, rows).
        """
        import numpyro  # Slow to load, and the fast sampler does without it.

        request = Request.checked(0.0 if is_traced(tilt) else tilt, None, rate, None, len(self._y), "nuts")
        problem = self._problem(request, Restraint())
        for message in problem.targets.problems:
            warnings.warn(message, FitWarning, stacklevel=2)
        unit = problem.plan.unit
        target = problem.member_target(0, prepare=np.asarray)
        if is_traced(tilt):
            shape = 1.0 if np.ndim(tilt) else problem.plan.prior.scale(problem.designs)
            target = target._replace(tilt=jnp.asarray(tilt) * shape / unit)
        roots, target = jax.tree.map(jnp.asarray, (problem.roots, target))
        values = additive_model(roots, target, self._sites, problem.pilot_roots.centre, unit)
        numpyro.deterministic("ends", jnp.stack(order(*values)))

    def sample(
        self,
        *,
        tilt: ArrayLike = 0.0,
        tilts: ArrayLike | None = None,
        rate: ArrayLike | LearnedRate = "auto",
        rates: ArrayLike | None = None,
        method: str = "auto",
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        thin: int = 1,
        seed: int = 0,
        dtype: DTypeLike | None = None,
        checkpoint: FilePath | None = None,
    ) -> ModelPosterior:
        """The posterior. The options are those of `rqr.sample_static`.

        ``method`` is "hmc", which "auto" takes, or "nuts" for NumPyro's NUTS on this same model. Both are exact.
        """
        method = "hmc" if check_choice("method", method, METHODS) == "auto" else method
        warmup = _HMC_WARMUP if warmup is None and method == "hmc" else warmup
        schedule = Schedule.checked(chains=chains, warmup=warmup, thin=thin, seed=seed, dtype=dtype)
        usual_draws = DEFAULT_DRAWS // 2 if len(self._y) > _MANY_ROWS else DEFAULT_DRAWS
        count = schedule.checked_draws(usual_draws if draws is None else draws)
        request = Request.checked(tilt, tilts, rate, rates, len(self._y), method)

        def run(restraint: Restraint, method: str) -> ModelPosterior:
            problem = self._problem(request, restraint)
            return ModelPosterior(
                method=method,
                targets=problem.targets,
                chains=AdditiveRun(problems=[problem], sites=self._sites, method=method, schedule=schedule).fit(count),
                checks=(),
                rows=self._rows,
                plan=problem.plan,
            )

        call = (self._rows.designs, self._y, self._choices, request, method, schedule)
        with schedule.precision(), checkpointing(checkpoint, call), blas_threads_for(0):
            latitude = Latitude(methods=[method], may_lengthen=draws is None, may_stiffen=True)
            return checked_fit(run, latitude, request.placement)

    def __repr__(self) -> str:
        return f"<Model: {self._rows}, coverage {self.coverage:g}, {len(self._y):,} rows>"
