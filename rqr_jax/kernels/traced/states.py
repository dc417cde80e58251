"""What the kernels of a traced model keep between steps, and a file keeps of them. Nothing here loads NumPyro."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Int

from rqr_jax.core.arrays import BothRoots, NumpyOrJax, Scalar
from rqr_jax.kernels.step_size import Tuning
from rqr_jax.storage.records import storable


@storable("whitening")
class Whitening(NamedTuple):
    """A position is ``centre + colour·z``, where ``z`` is roughly standard normal. ``colour`` may be a diagonal.

    ``curvatures`` are the loss's by each root, and ``leverage`` is a typical row's variance times its rated curvature.
    """

    centre: NumpyOrJax
    colour: NumpyOrJax
    curvatures: NumpyOrJax
    leverage: NumpyOrJax

    def position(self, z: Array) -> Array:
        return (z @ self.colour.T if self.colour.ndim == 2 else z * self.colour) + self.centre


@storable("nuts-tuning")
class NutsTuning(NamedTuple):
    """NumPyro's adaptation, in arrays that can be saved."""

    step_size: Scalar
    inverse_mass: Array
    averaging: tuple[Array, ...]  # Of the step size.
    moments: tuple[Array, ...]  # Of the positions in this window.
    window: Int[Array, ""]
    age: Int[Array, ""]
    diverging: Bool[Array, ""]


@storable("block-tuning")
class BlockTuning(NamedTuple):
    """The ``anchors`` are where the guides take the roots to have been observed. Each block has a step size."""

    anchors: BothRoots
    step_sizes: Array
    tunings: Tuning
    age: Int[Array, ""]  # The exact sweeps so far. It is negative while the chain finds its start.


@storable("guided-tuning")
class GuidedTuning(NamedTuple):
    centre: Array
    step_size: Scalar
    tuning: Tuning
    age: Int[Array, ""]


@storable("traced-state")
class TracedState(NamedTuple):
    """``z`` is the whitened position, which Gibbs does without. Each kernel has the tunings of its own moves."""

    position: Array
    z: Array | None = None
    guided: GuidedTuning | None = None
    nuts: NutsTuning | None = None
    blocks: BlockTuning | None = None
