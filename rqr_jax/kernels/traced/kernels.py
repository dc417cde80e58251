"""The kernels of `rqr.sample_model`. Each samples a traced model with its loss replaced by that of a `Target`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PRNGKeyArray

from rqr_jax.core.arrays import PerRow, Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.guided import Excess, UnitGuide, warm_up_mean
from rqr_jax.kernels.midpoints import root_slopes
from rqr_jax.kernels.step_size import FIRST_STEP_SIZE, Tuning, tuned
from rqr_jax.kernels.traced.adaptive_nuts import nuts_step, starting_nuts
from rqr_jax.kernels.traced.block_moves import Filtered
from rqr_jax.kernels.traced.block_sweep import STARTING_SWEEPS, BlockSweep, starting_blocks
from rqr_jax.kernels.traced.model import Position, TracedModel, joined
from rqr_jax.kernels.traced.reading import Reading, SiteValues
from rqr_jax.kernels.traced.states import GuidedTuning, NutsTuning, TracedState, Whitening
from rqr_jax.kernels.traced.structure import Blocks, Effects, depends_on


class Density(NamedTuple):
    """Where the model's own rate depends on its sites, a target's rates hold when it is the ``reference_rate``."""

    model: TracedModel
    reference_rate: PerRow | None
    whitening: Whitening

    def rated(self, target: Target, reading: Reading) -> Target:
        if self.reference_rate is None or reading.loss.rate is None:
            return target
        return target.with_rate_factor(reading.loss.rate / self.reference_rate)

    def energies(self, target: Target, reading: Reading) -> Array:
        return jnp.append(self.rated(target, reading).row_energies(*reading.loss.roots), reading.energy)

    def at(self, z: Array) -> Reading:
        return self.model.at(self.whitening.position(z))


def traced_hmc(density: Density, target: Target, warmup: int) -> Kernel[TracedState, None]:
    """For a posterior that is near its pilot's Gaussian. Chains take about as many steps, so none waits for another."""
    curvature = density.whitening.curvatures.mean() * target.rate
    root_sd = jnp.sqrt(density.whitening.leverage / jnp.where(curvature > 0, curvature, 1))

    def init(position: Position, key: PRNGKeyArray) -> TracedState:
        z = jnp.zeros_like(position)
        step_size = jnp.full((), FIRST_STEP_SIZE, z.dtype)
        guided = GuidedTuning(centre=z, step_size=step_size, tuning=Tuning.starting_at(step_size), age=jnp.int32(0))
        return TracedState(position=position, z=z, guided=guided)

    def step(key: PRNGKeyArray, state: TracedState) -> tuple[TracedState, None]:
        own = state.guided
        assert own is not None and state.z is not None

        def energies(z: Array) -> Array:
            return jnp.concat([density.energies(target, density.at(z)), -((z - own.centre) ** 2) / 2])

        def stand_in(z: Array, step_size: Scalar) -> Scalar:
            """Its gradient is the excess energy's, with the kinks spread."""
            reading = density.at(z)
            roots = reading.loss.roots
            slopes = jax.lax.stop_gradient(root_slopes(target, roots, step_size * root_sd))
            return reading.energy + jnp.vdot(slopes, roots) - jnp.sum((z - own.centre) ** 2) / 2

        excess = Excess(energies=energies, slopes=jax.grad(stand_in))
        z, acceptance = UnitGuide(own.centre).move(key, state.z, own.step_size, excess)
        age = own.age + 1
        step_size, tuning = tuned(own.step_size, own.tuning, acceptance, age, warmup)
        centre = warm_up_mean(own.centre, z, own.age, warmup)
        guided = GuidedTuning(centre=centre, step_size=step_size, tuning=tuning, age=age)
        return TracedState(position=density.whitening.position(z), z=z, guided=guided), None

    return make_kernel(init, step)


def traced_nuts(density: Density, target: Target, warmup: int) -> Kernel[TracedState, None]:
    def init(position: Position, key: PRNGKeyArray) -> TracedState:
        return TracedState(position=position, z=jnp.zeros_like(position), nuts=starting_nuts(position, key))

    def step(key: PRNGKeyArray, state: TracedState) -> tuple[TracedState, None]:
        assert state.nuts is not None and state.z is not None
        z, nuts = nuts_step(key, lambda z: density.energies(target, density.at(z)).sum(), state.z, state.nuts, warmup)
        return TracedState(position=density.whitening.position(z), z=z, nuts=nuts), None

    return make_kernel(init, step)


def traced_gibbs(density: Density, target: Target, warmup: int, blocks: Blocks) -> Kernel[TracedState, None]:
    """The moves of `rqr.Gibbs`, with a state that can be saved."""
    model = density.model
    starting = min(STARTING_SWEEPS, warmup)

    def others(values: SiteValues) -> SiteValues:
        return {name: own for name, own in values.items() if name not in blocks.names}

    def sweep_at(values: SiteValues, earlier: dict[str, Filtered]) -> BlockSweep:
        rated = density.rated(target, model.given(values, Effects.zeros(blocks, values)))
        return BlockSweep(
            partial(model.given, values), blocks, values, jnp.asarray(density.whitening.curvatures), earlier, rated
        )

    # With no other sites, these guides serve every sweep.
    of_pilot = model.sites(jnp.asarray(density.whitening.centre))
    first_sweep = sweep_at(of_pilot, {})

    def init(position: Position, key: PRNGKeyArray) -> TracedState:
        nuts = starting_nuts(joined(others(of_pilot)), key) if others(of_pilot) else None
        tuning = starting_blocks(blocks, model.at(position).loss.roots, starting)
        return TracedState(position=position, nuts=nuts, blocks=tuning)

    def moved_others(key: PRNGKeyArray, values: SiteValues, tuning: NutsTuning) -> tuple[SiteValues, NutsTuning]:
        flat, unravel = ravel_pytree(others(values))
        paths_vary = depends_on(lambda at: model.path_values(values | unravel(at)), flat)
        fixed_paths = model.path_values(values)

        def potential(flat: Array) -> Scalar:
            at = values | unravel(flat)
            effects = Effects(linear={}, paths=model.path_values(at) if paths_vary else fixed_paths)
            return density.energies(target, model.given(at, effects)).sum()

        flat, tuning = nuts_step(key, potential, flat, tuning, warmup)
        return values | unravel(flat), tuning

    def step(key: PRNGKeyArray, state: TracedState) -> tuple[TracedState, None]:
        assert state.blocks is not None
        sweep_key, nuts_key = jax.random.split(key)
        values = model.sites(state.position)
        sweep = first_sweep if state.nuts is None else sweep_at(values, first_sweep.filtered)
        swept = sweep.step(sweep_key, values, state.blocks, warmup - starting)
        values = values | swept.sites
        nuts = state.nuts
        if nuts is not None:
            values, nuts = moved_others(nuts_key, values, nuts)
        return TracedState(position=joined(values), nuts=nuts, blocks=swept.tuning), None

    return make_kernel(init, step)
