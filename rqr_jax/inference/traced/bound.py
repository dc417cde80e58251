"""A user's model with its arguments: traced, checked, and evaluated at many draws."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import as_finite, check_coverage
from rqr_jax.kernels.traced.model import TracedModel, joined
from rqr_jax.kernels.traced.reading import LossRows, ModelCall
from rqr_jax.kernels.traced.sites import surveyed
from rqr_jax.runtime.chunks import largest_divisor
from rqr_jax.runtime.compiling import jit_quickly

_BATCH_VALUES = 2**18


@jit_quickly
def _energy_and_loss(model: TracedModel, position: PyTree) -> tuple[Array, LossRows]:
    reading = model.at(position)
    return reading.energy, reading.loss


def at_each_draw(function: Callable[[PyTree], PyTree], draws: PyTree, rows: int) -> PyTree:
    """``vmap``, a few draws at a time, for a function that computes so many ``rows`` on its way."""
    count = len(jax.tree.leaves(draws)[0])
    return jax.lax.map(function, draws, batch_size=largest_divisor(count, _BATCH_VALUES // rows))


class LossData(NamedTuple):
    """What the model gave its loss at the start, laid flat. ``length`` is that of the first axis of ``y`` as given."""

    y: Floats
    coverage: float
    tilt: Floats
    rate: Floats | None
    weights: Floats
    length: int

    @classmethod
    def of(cls, loss: LossRows) -> Self:
        return cls(
            y=as_finite("y", loss.y, allow_missing=True),
            coverage=check_coverage(float(str(loss.coverage))),  # As it was written, even in single precision.
            tilt=as_finite("tilt", loss.tilt),
            rate=None if loss.rate is None else np.asarray(loss.rate, float),
            weights=np.asarray(loss.weights, float),
            length=len(loss.first_axis),
        )

    @property
    def counted_y(self) -> Floats:
        """NaN also where the model leaves a row out, by a mask or a rate of 0."""
        return np.where(self.weights * (1 if self.rate is None else self.rate) > 0, self.y, np.nan)


class BoundModel(NamedTuple):
    call: ModelCall
    model: TracedModel
    start: Floats
    is_bounded: Mask
    loss: LossData

    @classmethod
    def of(cls, call: ModelCall, init: Mapping[str, ArrayLike] | None) -> Self:
        if not callable(call.model):
            raise ValueError(f"model must be a NumPyro model, which is a function; got {call.model!r}.")
        if not isinstance(init, Mapping | None):
            raise ValueError(f"init must give values by site, such as {{'beta': ...}}; got a {type(init).__name__}.")
        survey = surveyed(call, {name: as_finite(f"init[{name!r}]", values) for name, values in (init or {}).items()})
        if outside := [name for name, values in survey.unconstrained.items() if not np.isfinite(values).all()]:
            raise ValueError(f"The site {outside[0]!r} starts outside its support. Give it a value inside with init=.")
        model = TracedModel.of(call, survey)
        for term, name in {"y": "y", "coverage": "coverage", "weights": "mask or scale"}.items():
            if model.varies(term):
                raise ValueError(f"The {name} of rqr.factor depends on a latent site, and it must be data.")
        start = np.asarray(joined(survey.unconstrained))
        energy, loss = jax.device_get(_energy_and_loss(model, start))
        data = LossData.of(loss)
        if not (np.isfinite(energy) and np.isfinite(loss.roots).all()):
            raise ValueError(
                "The model's roots or its density are not finite at the start. Look for NaN in its arguments, or give "
                "the sites other values with init=."
            )
        return cls(call=call, model=model, start=start, is_bounded=np.asarray(joined(survey.is_bounded)), loss=data)
