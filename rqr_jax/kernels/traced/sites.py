"""A model's latent sites: their shapes, which of them the zoo has marked, and a typical value of each."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer import init_to_median
from numpyro.infer.gibbs import latent_sample_sites, subsample_plate_sizes

from rqr_jax.kernels.traced.marks import LINEAR, PATH, ROLE
from rqr_jax.kernels.traced.reading import ModelCall, SiteValues
from rqr_jax.runtime.compiling import jit_quickly


@jax.tree_util.register_static
@dataclass(frozen=True)
class BlockSites:
    """The sites that the zoo's blocks have marked, by name."""

    linear: tuple[str, ...]
    paths: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.linear + self.paths


class Survey(NamedTuple):
    unconstrained: SiteValues
    is_bounded: SiteValues
    blocks: BlockSites


def _is_unbounded(support: constraints.Constraint) -> bool:
    return getattr(support, "base_constraint", support) is constraints.real


def _shape(site: dict) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"]["sample_shape"]))


def _typical_value(site: dict) -> Array:
    """A mean where there is one, since the median of a few draws would tell two roots of one prior apart at random."""
    if _is_unbounded(site["fn"].support):
        with suppress(NotImplementedError):
            mean = jnp.nan_to_num(site["fn"].mean, posinf=0, neginf=0)
            return jnp.broadcast_to(mean, _shape(site)).astype(float)
    return init_to_median(site)


def _starting_value(given: Mapping[str, ArrayLike], site: dict) -> Array | None:
    if site["type"] != "sample" or site["is_observed"]:
        return None
    if site["fn"].support.is_discrete:
        raise ValueError(f"The site {site['name']!r} is discrete, and these samplers need every site to be continuous.")
    if site["name"] not in given:
        return _typical_value(site)
    value = jnp.asarray(given[site["name"]], float)
    if value.shape != _shape(site):
        raise ValueError(f"init[{site['name']!r}] must have the site's shape {_shape(site)}; got {value.shape}.")
    return value


def _survey(call: ModelCall, given: Mapping[str, ArrayLike]) -> Survey:
    model = handlers.substitute(handlers.seed(call, 0), substitute_fn=partial(_starting_value, given))
    trace = handlers.trace(model).get_trace()
    if plates := subsample_plate_sizes(trace):
        raise ValueError(f"The plate {next(iter(plates))!r} subsamples its rows, and an exact sampler needs them all.")
    sites = {name: trace[name] for name in latent_sample_sites(trace)}
    if not sites:
        raise ValueError("The model has no latent site to sample.")
    if unknown := [name for name in given if name not in sites]:
        raise ValueError(f"init has {unknown[0]!r}, and the model's latent sites are {list(sites)}.")

    def marked(role: str) -> tuple[str, ...]:
        return tuple(name for name, site in sites.items() if site["infer"].get(ROLE) == role)

    supports = {name: site["fn"].support for name, site in sites.items()}
    values = {name: biject_to(supports[name]).inv(jnp.asarray(site["value"], float)) for name, site in sites.items()}
    return Survey(
        unconstrained=values,
        is_bounded={name: jnp.full(values[name].shape, not _is_unbounded(supports[name])) for name in sites},
        blocks=BlockSites(linear=marked(LINEAR), paths=marked(PATH)),
    )


def surveyed(call: ModelCall, given: Mapping[str, ArrayLike]) -> Survey:
    """Run the model once, with each site at its ``given`` value or else near the middle of its prior. In NumPy."""
    return jax.device_get(jit_quickly(partial(_survey, call, given))())
