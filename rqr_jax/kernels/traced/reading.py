"""Run a user's model under a handler that takes the loss out of its density, and records what the loss was of."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import Distribution, Unit
from numpyro.infer.util import log_density, potential_energy
from numpyro.primitives import Messenger

from rqr_jax.core.arrays import BothRoots, PerRow, Scalar
from rqr_jax.core.target import Target
from rqr_jax.kernels.dynamic.paths import Paths
from rqr_jax.kernels.loss_site import Loss, LossTerms
from rqr_jax.kernels.traced.marks import PATH

SiteValues = dict[str, Array]


def _own_view(value: object) -> object:
    """JAX 0.10 remembers in which precision it first met a NumPy array, and ours may not be the user's."""
    return value.view() if isinstance(value, np.ndarray) else value


class ModelCall(NamedTuple):
    """A NumPyro model with its arguments. ``factor`` names the loss that is meant, if the model has several."""

    model: Callable[..., object]
    args: tuple
    kwargs: Mapping[str, object]
    factor: str | None = None

    def __call__(self) -> None:
        self.model(*map(_own_view, self.args), **{name: _own_view(value) for name, value in self.kwargs.items()})


class LossRows(NamedTuple):
    """A loss's terms, with its rows laid flat. ``weights`` are what NumPyro's masks and scales multiply it by."""

    y: PerRow
    roots: BothRoots
    coverage: Scalar
    tilt: PerRow
    rate: PerRow | None
    weights: PerRow
    first_axis: Array  # Empty, and as long as the first axis of ``y`` was.

    @classmethod
    def of(cls, terms: LossTerms, weights: Array) -> "LossRows":
        by_row = terms._replace(coverage=jnp.zeros(()))
        flat = jax.tree.map(lambda values: jnp.broadcast_to(values, weights.shape).ravel(), by_row)
        return cls(
            y=flat.y.astype(float),
            roots=jnp.stack([flat.root1, flat.root2]).astype(float),
            coverage=terms.coverage.ravel()[0],  # A `scan` repeats it.
            tilt=flat.tilt,
            rate=flat.rate,
            weights=weights.ravel(),
            first_axis=jnp.zeros((*jnp.atleast_1d(weights).shape[:1], 0)),
        )

    def target(self) -> Target:
        assert self.rate is not None
        is_missing = jnp.isnan(self.y)
        return Target(
            y=jnp.where(is_missing, 0, self.y),
            rate=jnp.where(is_missing, 0, self.weights * self.rate),
            tilt=self.tilt,
            coverage=self.coverage,
        )


def _is_loss(node: object) -> bool:
    return isinstance(node, Loss)


def _weights(site: dict) -> Array:
    """The site's log density if each row's own were 1."""

    def of_ones(node: Distribution | Array) -> Distribution | Array:
        return Unit(jnp.ones_like(node.log_factor, float)) if isinstance(node, Loss) else node

    weights = jax.tree.map(of_ones, site["fn"], is_leaf=_is_loss).log_prob(site["value"])
    return jnp.asarray(weights if site["scale"] is None else site["scale"] * weights)


class Reader(Messenger):
    """Records the sites' values, the paths' priors and the loss, which it leaves for the sampler to add.

    Where ``path_values`` are given, they stand in for the values that the paths' shocks would give.
    """

    def __init__(self, call: ModelCall, path_values: SiteValues | None = None) -> None:
        super().__init__()
        self.latent: SiteValues = {}
        self.deterministic: SiteValues = {}
        self.paths: dict[str, Paths] = {}
        self._call = call
        self._path_values = path_values or {}
        self._losses: dict[str, LossRows] = {}
        self._latest: dict = {}

    def run(self) -> None:
        with self:
            self._call()

    def process_message(self, message: dict) -> None:
        if message["type"] == PATH and not self._latest["is_observed"]:
            name = self._latest["name"]
            self.paths[name], _ = message["args"]
            message["value"] = self._path_values.get(name)
        if message["type"] != "sample" or self._call.factor not in (None, message["name"]):
            return
        for loss in filter(_is_loss, jax.tree.leaves(message["fn"], is_leaf=_is_loss)):
            self._losses[message["name"]] = LossRows.of(loss.terms, _weights(message))
            message["fn"] = Unit(jnp.zeros(message["fn"].batch_shape))

    def postprocess_message(self, message: dict) -> None:
        if message["type"] == "deterministic":
            self.deterministic[message["name"]] = jnp.asarray(message["value"])
        if message["type"] == "sample":
            self._latest = message
            if not message["is_observed"]:
                self.latent[message["name"]] = message["value"]

    @property
    def loss(self) -> LossRows:
        if not self._losses:
            named = "" if self._call.factor is None else f" with the name {self._call.factor!r}"
            raise ValueError(f"The model never calls rqr.factor{named}, so it has no roots.")
        if len(self._losses) > 1:
            raise ValueError(f"The model calls rqr.factor as {list(self._losses)}. Name the one to fit, with factor=.")
        (loss,) = self._losses.values()
        return loss


class Reading(NamedTuple):
    """A model at given values of its sites. The ``energy`` is minus the log density of all but the loss."""

    energy: Scalar
    loss: LossRows
    latent: SiteValues
    deterministic: SiteValues
    paths: dict[str, Paths]


def read(call: ModelCall, values: SiteValues, path_values: SiteValues, *, unconstrained: bool) -> Reading:
    """At ``unconstrained`` values, the energy is that of their own law, as NUTS needs it."""
    reader = Reader(call, path_values)
    model = handlers.seed(reader.run, 0)
    energy = potential_energy(model, (), {}, values) if unconstrained else -log_density(model, (), {}, values)[0]
    return Reading(
        energy=energy, loss=reader.loss, latent=reader.latent, deterministic=reader.deterministic, paths=reader.paths
    )
