"""What every block does: read the responses' scale, sample standardized sites, and share itself out to the roots."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from numpyro import distributions

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import as_finite, as_response, check_choice, check_positive_number
from rqr_jax.inference.pilot.line import Pilot, observed_rows
from rqr_jax.inference.pilot.noise import residual_unit
from rqr_jax.kernels.traced.marks import linear_site
from rqr_jax.runtime.compiling import is_traced
from rqr_jax.zoo.formula.table import Column

SIDES = ("midpoint", "width", "both")
# A block does not know the model's coverage, and its priors are wide enough not to need it.
USUAL_COVERAGE = 0.9

_LEVEL_SD = 3.0
# As shares of the half-width that the block would leave by itself. Other blocks can only narrow that.
_HALF_WIDTH_SD = 0.35
_WIDTH_BOUND = 0.5


def concrete(name: str, value: object) -> object:
    if is_traced(value):
        raise ValueError(
            f"A block reads the values of {name} to set itself up, so {name} cannot be traced. Run the model with "
            "jit_model_args=False, or close over the data."
        )
    return value


def as_columns(name: str, value: ArrayLike) -> Floats:
    """Shaped (rows, columns)."""
    values = as_finite(name, concrete(name, value))
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns); got {values.shape}.")
    return values.reshape(len(values), -1)


def row_column(name: str, values: ArrayLike, rows: int | None = None) -> Column:
    concrete(name, values)
    series = values if isinstance(values, pd.Series | pd.Categorical) else np.asarray(values)
    if series.ndim != 1 or rows not in (None, len(series)):
        raise ValueError(f"{name} must have one value per row; got shape {series.shape}.")
    return Column.of(pd.Series(series, name=name))


class Response(NamedTuple):
    """What a default prior reads from ``y``. The ``half_width`` is that of the noise which the block alone leaves."""

    y: Floats | None
    observed: Mask
    mean: float
    sd: float
    half_width: float

    @classmethod
    def of(cls, y: ArrayLike | None, rows: int) -> Self:
        if y is None:
            return cls(y=None, observed=np.ones(rows, bool), mean=0.0, sd=1.0, half_width=1.0)
        values = as_response(concrete("y", y), rows)
        observed = observed_rows(values, None)
        seen = values[observed]
        sd = residual_unit(float(seen.std()), seen)
        return cls(y=values, observed=observed, mean=float(seen.mean()), sd=sd, half_width=sd).given(
            np.zeros((rows, 0))
        )

    def given(self, columns: Floats) -> Self:
        if self.y is None:
            return self
        pilot = Pilot(np.column_stack([np.ones(len(columns)), columns]), self.y, USUAL_COVERAGE)
        return self._replace(half_width=float(pilot.noise.typical_window().half_width))


def bounded_scales(name: str, bound: Floats) -> Array:
    """A bound keeps the tails Gaussian, as a tilt needs. The cube of a uniform variate favours small scales."""
    root = numpyro.sample(f"{name}_root", distributions.Uniform().expand(bound.shape).to_event())
    return jnp.asarray(numpyro.deterministic(name, bound * root**3))


class Side(NamedTuple):
    """The midpoint or the half-width, as one block sees it. ``name`` begins the names of its sites there."""

    name: str
    on_width: bool
    response: Response

    def scales(self, count: int, midpoint_bound: float, given: float | None) -> Array:
        """Prior deviations in the units of ``y``. The midpoint's bound is in multiples of the response's deviation."""
        if given is not None:
            check_positive_number("sd", given)
            return jnp.full(count, given)
        bound = _WIDTH_BOUND * self.response.half_width if self.on_width else midpoint_bound * self.response.sd
        return bounded_scales(f"{self.name}_scale", np.full(count, bound))


def level_of(name: str, response: Response) -> Array:
    """Shaped (2, 1). The midpoint's prior reaches zero, so that a second level in a model does no harm."""
    midpoint, half_width = linear_site(f"{name}_level", 2)
    midpoint = response.mean + np.hypot(_LEVEL_SD * response.sd, response.mean / 2) * midpoint
    half_width = response.half_width * (1 + _HALF_WIDTH_SD * half_width)
    return jnp.stack([midpoint - half_width, midpoint + half_width])[:, None]


def shares(name: str, response: Response, on: str, level: bool, values: Callable[[Side], Array]) -> Array:
    """Both roots' shares (2, rows), from what the block adds to each side that it is ``on``."""
    check_choice("on", on, SIDES)
    total = level_of(name, response) if level else jnp.zeros((2, 1))
    if on != "width":
        total = total + values(Side(name=f"{name}_midpoint", on_width=False, response=response))
    if on != "midpoint":
        total = total + jnp.array([[-1], [1]]) * values(Side(name=f"{name}_width", on_width=True, response=response))
    return total
