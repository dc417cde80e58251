"""The part of the midpoint's prior that is a share of the Gaussian pilot's likelihood.

The loss learns a midpoint from the few rows beyond the ends, which a small group may not have at all. The anchor lets
every row speak. It leaves the midpoint's offset from the mean free, so that the tilt alone still sets it.
"""

from typing import NamedTuple

from rqr_jax.core.arrays import NumpyOrJax, PerRow, Scalar


class Anchor(NamedTuple):
    """``y ~ N(midpoint − offset·column, 1/precision)``, where ``offset`` is one more standard normal coefficient."""

    precision: NumpyOrJax
    column: NumpyOrJax

    def slopes(self, y: PerRow, midpoint: PerRow, offset: Scalar) -> PerRow:
        """Of `row_energies`, by the midpoint."""
        return (midpoint - offset * self.column - y) * self.precision

    def row_energies(self, y: PerRow, midpoint: PerRow, offset: Scalar) -> PerRow:
        return (midpoint - offset * self.column - y) ** 2 * self.precision / 2
