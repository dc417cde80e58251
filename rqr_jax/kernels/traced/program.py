"""A model as a JAX program. Its Python has run once and for all, and its data are arguments, not compiled constants."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr
from jaxtyping import Float

from rqr_jax.kernels.traced.marks import path_values
from rqr_jax.kernels.traced.reading import ModelCall, Reading, SiteValues, read
from rqr_jax.kernels.traced.sites import BlockSites, Survey
from rqr_jax.kernels.traced.structure import Effects, depends_on

# Every site's unconstrained values, end to end.
Position = Float[Array, " size"]
SiteShapes = tuple[tuple[str, tuple[int, ...]], ...]


def joined(values: SiteValues) -> Position:
    """In the order of the sites' names."""
    return jnp.concat([jnp.ravel(values[name]) for name in sorted(values)])


@dataclass(frozen=True)
class _Program:
    """Programs that lower to the same text are equal, so that a model which is traced again compiles nothing."""

    digest: str
    shapes: SiteShapes
    blocks: BlockSites
    result: jax.tree_util.PyTreeDef
    jaxpr: Jaxpr = field(compare=False)


@partial(jax.jit, static_argnums=0)
def _evaluated(program: _Program, constants: list[Array], values: SiteValues, paths: SiteValues) -> Reading:
    return jax.tree.unflatten(
        program.result, jax.core.eval_jaxpr(program.jaxpr, constants, *jax.tree.leaves((values, paths)))
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedModel:
    constants: list[Array]
    program: _Program = field(metadata={"static": True})

    @classmethod
    def of(cls, call: ModelCall, survey: Survey) -> Self:
        values = survey.unconstrained
        paths = jax.eval_shape(partial(Effects.zeros, survey.blocks), values).paths
        closed, result = jax.make_jaxpr(partial(read, call, unconstrained=True), return_shape=True)(values, paths)
        # A printed jaxpr would leave out the arrays that a function under the model's own `jit` closes over.
        evaluate = jax.jit(partial(jax.core.eval_jaxpr, closed.jaxpr), keep_unused=True)
        text = evaluate.lower(closed.consts, *jax.tree.leaves((values, paths))).as_text()
        program = _Program(
            digest=hashlib.sha256(text.encode()).hexdigest(),
            shapes=tuple((name, np.shape(values[name])) for name in sorted(values)),
            blocks=survey.blocks,
            result=jax.tree.structure(result),
            jaxpr=closed.jaxpr,
        )
        return cls(constants=jax.device_put(list(closed.consts)), program=program)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.program.shapes)

    def sites(self, position: Position) -> SiteValues:
        """The inverse of `joined`. It also takes NumPy arrays, with any leading axes."""
        shapes = self.program.shapes
        ends = accumulate(math.prod(shape) for _, shape in shapes)
        return {
            name: position[..., end - math.prod(shape) : end].reshape((*position.shape[:-1], *shape))
            for (name, shape), end in zip(shapes, ends, strict=True)
        }

    def given(self, values: SiteValues, effects: Effects) -> Reading:
        """With these ``effects`` in place of the blocks' own."""
        return _evaluated(self.program, self.constants, values | effects.linear, effects.paths)

    def path_values(self, values: SiteValues) -> SiteValues:
        priors = self.given(values, Effects.zeros(self.program.blocks, values)).paths
        return {name: path_values(paths, values[name]) for name, paths in priors.items()}

    def at(self, position: Position) -> Reading:
        values = self.sites(position)
        return self.given(values, Effects(linear={}, paths=self.path_values(values)))

    def varies(self, term: str) -> bool:
        """Whether this field of the loss's rows depends on any site."""
        return depends_on(lambda at: getattr(self.at(at).loss, term), jax.ShapeDtypeStruct((self.size,), float))
