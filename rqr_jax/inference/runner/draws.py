"""What a draw keeps. In `Chains`, every array has the leading axes (member, chain, draw).

All are in the kernels' coordinates. A field is None where the sampler has no such thing.
"""

from typing import NamedTuple, TypeVar

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.storage.records import storable


@storable("static-draws")
class StaticDraws(NamedTuple):
    position: NumpyOrJax  # (2, columns)
    global_variance: NumpyOrJax | None = None  # (2,), under the horseshoe
    rate_factor: NumpyOrJax | None = None
    diverging: NumpyOrJax | None = None

    def without_padding(self, rows: int) -> "StaticDraws":
        return self


@storable("dynamic-draws")
class DynamicDraws(NamedTuple):
    """With a ``half_width``, the roots share their states, and the roots' axis of the other arrays has length 1."""

    components: NumpyOrJax  # (2, components, rows)
    last_state: NumpyOrJax  # (2, states)
    states: NumpyOrJax | None = None  # (2, states, rows)
    last_W: NumpyOrJax | None = None  # (2, states, states), under an adaptive discount
    scales: NumpyOrJax | None = None  # (components,)
    half_width: NumpyOrJax | None = None  # (rows,)
    rate_factor: NumpyOrJax | None = None
    diverging: NumpyOrJax | None = None

    def without_padding(self, rows: int) -> "DynamicDraws":
        states = None if self.states is None else self.states[..., :rows]
        half_width = None if self.half_width is None else self.half_width[..., :rows]
        return self._replace(components=self.components[..., :rows], states=states, half_width=half_width)


@storable("additive-draws")
class AdditiveDraws(NamedTuple):
    position: NumpyOrJax  # (size,)
    scales: NumpyOrJax | None = None  # (scales,)
    rate_factor: NumpyOrJax | None = None
    diverging: NumpyOrJax | None = None

    def without_padding(self, rows: int) -> "AdditiveDraws":
        return self


@storable("traced-draws")
class TracedDraws(NamedTuple):
    position: NumpyOrJax  # (size,): every site of a NumPyro model, unconstrained.
    diverging: NumpyOrJax | None = None

    def without_padding(self, rows: int) -> "TracedDraws":
        return self


AnyDraws = StaticDraws | DynamicDraws | AdditiveDraws | TracedDraws
Draws = TypeVar("Draws", bound=AnyDraws)
