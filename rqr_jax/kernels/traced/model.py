"""A NumPyro model as a function of one vector."""

import math
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rqr_jax.kernels.traced.marks import path_values
from rqr_jax.kernels.traced.program import Program
from rqr_jax.kernels.traced.reading import ModelCall, Reading, SiteValues, read
from rqr_jax.kernels.traced.sites import BlockSites, Survey
from rqr_jax.kernels.traced.structure import Effects, depends_on

# Every site's unconstrained values, end to end.
Position = Float[Array, " size"]


def joined(values: SiteValues) -> Position:
    """In the order of the sites' names. It also takes NumPy arrays."""
    parts = [values[name].ravel() for name in sorted(values)]
    return parts[0].__array_namespace__().concat(parts)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedModel:
    program: Program[Reading]
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})
    blocks: BlockSites = field(metadata={"static": True})

    @classmethod
    def of(cls, call: ModelCall, survey: Survey) -> Self:
        values = survey.unconstrained
        paths = jax.eval_shape(partial(Effects.zeros, survey.blocks), values).paths
        return cls(
            program=Program.of(partial(read, call, unconstrained=True), values, paths),
            shapes=tuple((name, np.shape(values[name])) for name in sorted(values)),
            blocks=survey.blocks,
        )

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def sites(self, position: Position) -> SiteValues:
        """The inverse of `joined`."""
        ends = accumulate(math.prod(shape) for _, shape in self.shapes)
        return {
            name: position[end - math.prod(shape) : end].reshape(shape)
            for (name, shape), end in zip(self.shapes, ends, strict=True)
        }

    def given(self, values: SiteValues, effects: Effects) -> Reading:
        """With these ``effects`` in place of the blocks' own."""
        return self.program(values | effects.linear, effects.paths)

    def path_values(self, values: SiteValues) -> SiteValues:
        priors = self.given(values, Effects.zeros(self.blocks, values)).paths
        return {name: path_values(paths, values[name]) for name, paths in priors.items()}

    def at(self, position: Position) -> Reading:
        values = self.sites(position)
        return self.given(values, Effects(linear={}, paths=self.path_values(values)))

    @property
    def blank_position(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.size,), jnp.result_type(float))

    def varies(self, term: str) -> bool:
        """Whether this field of the loss's rows depends on any site."""
        return depends_on(lambda at: getattr(self.at(at).loss, term), self.blank_position)
