"""Gibbs sampling of dynamic roots."""

from typing import NamedTuple

import jax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from rqr_jax.core.arrays import Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import Kernel, make_kernel
from rqr_jax.kernels.dynamic import scales as scale_updates
from rqr_jax.kernels.dynamic.paths import Path, Paths, Scales
from rqr_jax.kernels.sweep import SweepInfo, gibbs_sweep, starting_rate_factor
from rqr_jax.storage.records import storable


@storable("path-state")
class DynamicState(NamedTuple):
    """Both roots' `Path`, and the learned scales if there are any. Only their updates need the shocks."""

    shocks: Float[Array, "2 rows+1 states"] | None
    states: Float[Array, "2 rows states"]
    last_W: Float[Array, "2 states states"] | None
    scales: Scales | None
    rate_factor: Scalar | None = None

    @classmethod
    def of(cls, paths: Path, scales: Scales | None = None, rate_factor: Scalar | None = None) -> "DynamicState":
        return cls(
            shocks=paths.shocks, states=paths.states, last_W=paths.last_W, scales=scales, rate_factor=rate_factor
        )

    @property
    def paths(self) -> Path:
        return Path(shocks=self.shocks, states=self.states, last_W=self.last_W)


def dynamic_gibbs(model: Paths, target: Target, interweave: bool = True) -> Kernel[DynamicState, SweepInfo]:
    """Each sweep draws each root's whole path by forward filtering and backward sampling.

    ``init`` takes both roots' values, shaped (2, rows), and ``jax.vmap(model.values)(state)`` gives them back.
    Without ``interweave``, learned scales get only their conjugate draw, which mixes slowly. Learned scales and
    adaptive discounts have no proper target under a tilt.

    >>> import jax.numpy as jnp
    >>> from rqr_jax import kernels
    >>> y = jnp.sin(jnp.arange(50.0))
    >>> model = kernels.make_paths(50, f=[1.0], G=[[1.0]], m0=[0.0], C0=[[4.0]], W=[[0.01]])
    >>> gibbs = kernels.dynamic_gibbs(model, kernels.make_target(y, rate=1.0))
    >>> state, info = gibbs.step(jax.random.key(0), gibbs.init(jnp.stack([y - 1, y + 1])))
    >>> jax.vmap(model.values)(state).shape
    (2, 50)
    """
    bases: list[Array | None] = []
    if model.scale_prior is not None and interweave:
        spacings = [spacing for spacing in scale_updates.KNOT_SPACINGS if 2 * spacing <= len(model.live)]
        with jax.default_matmul_precision("highest"):
            bases = [*(scale_updates.knot_basis(model.system, spacing) for spacing in spacings), None]

    def needed(path: Path) -> Path:
        return path._replace(shocks=None) if model.scale_prior is None else path

    def init(position: ArrayLike, key: PRNGKeyArray | None = None) -> DynamicState:
        scales = model.starting_scales()
        paths = needed(model.with_scales(scales).through(position, target))
        return DynamicState.of(paths, scales, starting_rate_factor(target))

    def step(key: PRNGKeyArray, state: DynamicState) -> tuple[DynamicState, SweepInfo]:
        sweep_key, conjugate_key, *keys = jax.random.split(key, 2 + len(bases))
        scales = state.scales
        scaled = model.with_scales(scales)
        paths, info = gibbs_sweep(
            sweep_key, target, state.paths, model.values, lambda key, turn: needed(scaled.solve(turn.sites, key))
        )
        if scales is not None:
            paths, scales = scale_updates.draw_conjugate(conjugate_key, model, paths, scales)
            rated = target.with_rate_factor(info.rate_factor)
            for key, basis in zip(keys, bases, strict=True):
                paths, scales = scale_updates.interweave(key, model, rated, paths, scales, basis)
        return DynamicState.of(paths, scales, info.rate_factor), info

    return make_kernel(init, step)
