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
from rqr_jax.kernels.traced.model import Position, TracedModel, joined
from rqr_jax.kernels.traced.reading import LossRows, ModelCall
from rqr_jax.kernels.traced.sites import surveyed
from rqr_jax.runtime.compiling import jit_quickly

_BATCH_VALUES = 2**18


@jit_quickly
def _energy_and_loss(model: TracedModel, position: Position) -> tuple[Array, LossRows]:
    reading = model.at(position)
    return reading.energy, reading.loss


def at_each_draw(function: Callable[[PyTree], PyTree], draws: PyTree, rows: int) -> PyTree:
    """``vmap``, a few draws at a time, for a function that computes so many ``rows`` on its way."""
    count = len(jax.tree.leaves(draws)[0])
    most = max(_BATCH_VALUES // rows, 1)
    size = next(size for size in range(min(most, count), 0, -1) if count % size == 0)
    return jax.lax.map(function, draws, batch_size=size)


class BoundModel(NamedTuple):
    """``loss`` is in NumPy, and is that at the ``start``."""

    call: ModelCall
    model: TracedModel
    start: Floats
    is_bounded: Mask
    loss: LossRows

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
        as_finite("y", loss.y, allow_missing=True)
        check_coverage(loss.coverage)
        if not (np.isfinite(energy) and np.isfinite(loss.roots[:, ~np.isnan(loss.y)]).all()):
            raise ValueError(
                "The model's roots or its density are not finite at the start. Look for NaN in its arguments, or give "
                "the sites other values with init=."
            )
        return cls(call=call, model=model, start=start, is_bounded=np.asarray(joined(survey.is_bounded)), loss=loss)

    @property
    def coverage(self) -> float:
        """As it was written, if the model ran in single precision."""
        return float(str(self.loss.coverage))

    @property
    def y(self) -> Floats:
        """NaN also where the model leaves a row out, by a mask or a rate of 0."""
        loss = self.loss
        counts = loss.weights > 0 if loss.rate is None else loss.weights * loss.rate > 0
        return np.where(counts, np.asarray(loss.y, float), np.nan)
