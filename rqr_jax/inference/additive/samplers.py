"""Each additive kernel in the form that the runner takes."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.target import Target
from rqr_jax.inference.additive.sites import SCALES_SITE, Site, additive_model
from rqr_jax.inference.runner.draws import AdditiveDraws
from rqr_jax.inference.runner.programs import Sampler
from rqr_jax.kernels.additive.hmc import AdditiveState, additive_hmc
from rqr_jax.kernels.additive.roots import AdditiveRoots, Guide
from rqr_jax.kernels.base import Kernel, make_kernel, refuse_learned_rate
from rqr_jax.kernels.nuts import NutsState, nuts_on

# In values that each gradient reads.
_WORK_WORTH_HALVING = 4000


class AdditiveModel(NamedTuple):
    """A field that differs among the members is None here, and is filled in from their `OwnModel`."""

    roots: AdditiveRoots | None
    guide: Guide | None
    warmup: np.int32


def _hmc(model: AdditiveModel, target: Target) -> Kernel:
    assert model.roots is not None and model.guide is not None
    return additive_hmc(model.roots, model.guide, target, model.warmup)


@dataclass(frozen=True)
class _Nuts:
    """NumPyro's NUTS on `additive_model`. Its position is every normal site, and then the logit of any scales."""

    sites: tuple[Site, ...]

    def __call__(self, model: AdditiveModel, target: Target, warmup: int) -> Kernel:
        from numpyro.infer.util import potential_energy  # Slow to load, and the fast sampler does without it.

        refuse_learned_rate(target, "NUTS")
        roots = model.roots
        assert roots is not None
        ends = list(accumulate(math.prod(site.shape) for site in self.sites))

        def potential(position: Array) -> Scalar:
            *normals, logits = jnp.split(position, ends)
            values = {site.name: own.reshape(site.shape) for site, own in zip(self.sites, normals, strict=True)}
            return potential_energy(additive_model, (roots, target, self.sites), {}, values | {SCALES_SITE: logits})

        # A dense mass matrix is only as good as the draws that estimate it.
        kernel = nuts_on(potential, warmup, dense_mass=warmup >= 10 * ends[-1])

        def init(position: Array, key: PRNGKeyArray) -> NutsState:
            logits = jnp.zeros(0, position.dtype) if roots.scales is None else -jnp.log(roots.scales.bound - 1)
            return kernel.init(jnp.concat([position, logits]), key)

        return make_kernel(init, kernel.step)


def _record(model: AdditiveModel, state: AdditiveState | NutsState) -> AdditiveDraws:
    if isinstance(state, AdditiveState):
        return AdditiveDraws(position=state.position, scales=state.scales, rate_factor=state.rate_factor)
    assert model.roots is not None
    if (prior := model.roots.scales) is None:
        return AdditiveDraws(position=state.position, diverging=state.diverging)
    normals, logits = jnp.split(state.position, [len(model.roots.origin)])
    scales = jax.nn.sigmoid(logits) * prior.bound
    return AdditiveDraws(position=normals * prior.deviations(scales), scales=scales, diverging=state.diverging)


def additive_sampler(method: str, roots: AdditiveRoots, sites: tuple[Site, ...], warmup: int) -> Sampler:
    if method == "nuts":
        return Sampler(build=_Nuts(sites), record=_record, options=(warmup,), warms_up_itself=True)
    # Sampled scales factor a batch of matrices at each step, and two such batches at once can deadlock.
    is_worth_halving = roots.scales is None and sum(block.columns.size for block in roots.blocks) >= _WORK_WORTH_HALVING
    return Sampler(build=_hmc, record=_record, in_halves=is_worth_halving)
