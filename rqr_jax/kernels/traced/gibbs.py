"""`rqr.Gibbs`: our moves as one block of NumPyro's own Gibbs composition, with NUTS as the other."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from numpyro import infer
from numpyro.infer.gibbs import GibbsState
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from rqr_jax.kernels.guided import root_curvature, warm_up_mean
from rqr_jax.kernels.loss_site import NO_RATE
from rqr_jax.kernels.traced.adaptive_nuts import ACCEPTANCE
from rqr_jax.kernels.traced.block_moves import Filtered
from rqr_jax.kernels.traced.block_sweep import STARTING_SWEEPS, BlockSweep, starting_blocks
from rqr_jax.kernels.traced.reading import ModelCall, Reading, SiteValues, read
from rqr_jax.kernels.traced.sites import surveyed
from rqr_jax.kernels.traced.states import BlockTuning
from rqr_jax.kernels.traced.structure import Blocks, Effects, drawable_blocks
from rqr_jax.runtime.devices import platform

_Model = Callable[..., object]
_Keywords = Mapping[str, object] | None


def _quickest_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A path needs thousands of variates a sweep, which Philox makes several times faster on a CPU."""
    if platform() != "cpu":
        return key
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="philox4x32")


class BlockState(NamedTuple):
    z: SiteValues
    tuning: BlockTuning
    curvatures: jax.Array
    filtered: dict[str, Filtered]
    warmup: jax.Array
    rng_key: PRNGKeyArray


class _BlockKernel(MCMCKernel):
    """NumPyro hands it the values of the other sites among the model's keywords."""

    sample_field = "z"

    def __init__(self, model: _Model, factor: str | None, blocks: Blocks, has_start: bool) -> None:
        self.model = model
        self._factor = factor
        self._blocks = blocks
        self._has_start = has_start

    def _reading(self, like: SiteValues, args: tuple, kwargs: _Keywords) -> Callable[[Effects], Reading]:
        call = ModelCall(model=self.model, args=args, kwargs=kwargs or {}, factor=self._factor)

        # Under `jit` the model's Python runs once, however often the sweep reads it.
        @jax.jit
        def reading(effects: Effects) -> Reading:
            unread = {name: jnp.zeros_like(like[name]) for name in effects.paths}
            return read(call, unread | effects.linear, effects.paths, unconstrained=False)

        return reading

    def init(
        self, rng_key: PRNGKeyArray, num_warmup: int, init_params: SiteValues, args: tuple, kwargs: _Keywords
    ) -> BlockState:
        z = {name: jnp.asarray(values, float) for name, values in init_params.items()}
        reading = self._reading(z, args, kwargs)
        loss = reading(Effects.zeros(self._blocks, z)).loss
        if loss.rate is None:
            raise ValueError(NO_RATE)
        starting = 0 if self._has_start else min(STARTING_SWEEPS, num_warmup)
        curvatures = jnp.full(2, root_curvature(loss.coverage), loss.roots.dtype)
        shapes = jax.eval_shape(lambda: BlockSweep(reading, self._blocks, z, curvatures, {}).filtered)
        return BlockState(
            z=z,
            tuning=starting_blocks(self._blocks, loss.roots, starting),
            curvatures=curvatures,
            filtered=jax.tree.map(lambda like: jnp.full(like.shape, jnp.nan, like.dtype), shapes),
            warmup=jnp.int32(num_warmup - starting),
            rng_key=rng_key,
        )

    def sample(self, state: BlockState, args: tuple, kwargs: _Keywords) -> BlockState:
        rng_key, key = jax.random.split(state.rng_key)
        with jax.default_matmul_precision("highest"):
            reading = self._reading(state.z, args, kwargs)
            sweep = BlockSweep(reading, self._blocks, state.z, state.curvatures, state.filtered)
            swept = sweep.step(_quickest_key(key), state.z, state.tuning, state.warmup)
        return state._replace(
            z=swept.sites,
            tuning=swept.tuning,
            curvatures=warm_up_mean(state.curvatures, swept.curvatures, state.tuning.age, state.warmup),
            filtered=sweep.filtered,
            rng_key=rng_key,
        )

    def refresh(self, state: BlockState, args: tuple, kwargs: _Keywords) -> BlockState:
        return state

    def wrap_model(self, wrapper: Callable[[_Model], _Model]) -> Self:
        kernel = copy.copy(self)
        kernel.model = wrapper(self.model)
        return kernel


class Gibbs(MCMCKernel):
    """A NumPyro kernel that draws the linear and state-path sites of `rqr.zoo`'s blocks, and leaves the rest to NUTS.

    It has the target of ``NUTS(model)``. A model that it cannot draw exactly, such as one whose roots are not linear
    in those sites, gets a ``ValueError`` with the reason when the run starts.

    Args:
        model: a NumPyro model that calls `rqr.factor`, or an `rqr.Model`.
        factor: the name of that loss, if the model has several.
        nuts_options: for ``numpyro.infer.NUTS``.

    >>> import numpy as np
    >>> import rqr_jax as rqr
    >>> y = np.random.default_rng(0).normal(size=200) + np.arange(200) / 20
    >>> def model():
    ...     roots = rqr.zoo.states("level", rqr.Trend(), rqr.FixedEvolution(0.02), y=y)
    ...     rqr.factor("rqr", y, *roots, rate=0.5)
    >>> mcmc = infer.MCMC(rqr.Gibbs(model), num_warmup=100, num_samples=200, progress_bar=False)
    >>> mcmc.run(jax.random.key(0))
    >>> mcmc.get_samples()["level"].shape
    (200, 2, 201, 1)
    """

    sample_field = "z"

    def __init__(self, model: _Model, *, factor: str | None = None, **nuts_options: object) -> None:
        self.model = model
        self._factor = factor
        defaults = {"init_strategy": infer.init_to_median, "target_accept_prob": ACCEPTANCE}
        self._nuts = infer.NUTS(model, **defaults | nuts_options)
        self._composite: infer.Gibbs | None = None
        self._is_vectorized = False

    @property
    def _sample_fn(self) -> Callable | None:
        """MCMC reads this to tell whether the kernel has been set up."""
        return None if self._composite is None else self._composite._sample_fn

    def _composed(self, call: ModelCall, has_start: Callable[[Blocks], bool]) -> infer.Gibbs:
        # A chain method such as `pmap` traces `init`, and the checks need numbers.
        with jax.core.eval_context():
            found = surveyed(call, {})
            blocks = drawable_blocks(call, found.blocks, found.unconstrained)
        ours = (_BlockKernel(self.model, self._factor, blocks, has_start(blocks)), blocks.names)
        return infer.Gibbs([ours] if len(blocks.names) == len(found.unconstrained) else [ours, (self._nuts, None)])

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: SiteValues | None,
        model_args: tuple,
        model_kwargs: _Keywords,
    ) -> GibbsState:
        call = ModelCall(model=self.model, args=model_args, kwargs=model_kwargs or {}, factor=self._factor)
        self._composite = composite = self._composed(call, lambda blocks: set(blocks.names) <= set(init_params or ()))
        self._is_vectorized = not is_prng_key(rng_key)

        def start(key: PRNGKeyArray, given: SiteValues | None) -> GibbsState:
            return composite.init(key, num_warmup, given, model_args, model_kwargs)

        each = jax.vmap(start) if self._is_vectorized else start
        # NUTS keeps its sites' transforms, which must not be traced.
        return (jax.jit(each) if len(composite.blocks) == 1 else each)(rng_key, init_params)

    def sample(self, state: GibbsState, model_args: tuple, model_kwargs: _Keywords) -> GibbsState:
        assert self._composite is not None
        step = partial(self._composite.sample, model_args=model_args, model_kwargs=model_kwargs)
        return (jax.vmap(step) if self._is_vectorized else step)(state)

    def postprocess_fn(self, model_args: tuple, model_kwargs: _Keywords) -> Callable[[SiteValues], SiteValues]:
        return (lambda z: z) if self._composite is None else self._composite.postprocess_fn(model_args, model_kwargs)

    def get_diagnostics_str(self, state: GibbsState) -> str:
        return "" if self._composite is None else self._composite.get_diagnostics_str(state)
