"""The static target as one quadratic form, and a correction from the few rows that change side.

A row's loss is ``(c − 1{inside at the centre})·e + max(−side·e, 0)`` plus the tilt's linear term, with ``side``
+1 for a row outside the interval at the centre and −1 inside. The first part is bilinear in the coefficients, so
all rows add up to one matrix. The second is zero until a root passes the row.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rqr_jax.core.arrays import BothRoots, PerRow, Scalar
from rqr_jax.core.loss import product_of
from rqr_jax.core.target import GammaLaw
from rqr_jax.kernels.base import in_any_chain
from rqr_jax.kernels.static.linear_roots import BothCoefficients
from rqr_jax.kernels.static.row_blocks import RowBlocks

# Both roots' coefficients, less the centre and whitened.
Whitened = Float[Array, " size"]


class PatchValues(NamedTuple):
    """The slopes are those of the quadratic forms alone."""

    loss: Scalar
    prior_energy: Scalar
    loss_slope: Whitened
    prior_slope: Whitened
    gaps: BothRoots


class Patch(NamedTuple):
    """The energy above the centre's, if only these rows change side. The roots' coefficients move by ``colour @ z``.

    ``slopes`` and ``curvatures`` stack the loss's quadratic form on the prior's, so that one product serves both.
    ``table`` has the rows' columns, and then their two gaps at the centre. Rates carry the sign of their row's side.
    """

    colour: Float[Array, "2 columns size"]
    slopes: Float[Array, "2 size"]
    curvatures: Float[Array, "2 size size"]
    table: Float[Array, "columns+2 rows"]
    rates: PerRow

    def with_single_rows(self) -> "Patch":
        """The columns have 24 bits as it is, and the few rows that change side add little to the energy."""
        return self._replace(table=self.table.astype(jnp.float32), rates=self.rates.astype(jnp.float32))

    def at(self, z: Whitened) -> PatchValues:
        gaps = jnp.concat([-self.colour @ z, jnp.eye(2, dtype=z.dtype)], axis=1).astype(self.table.dtype) @ self.table
        bent = self.curvatures @ z
        loss, prior_energy = jnp.sum((self.slopes + bent / 2) * z[None], axis=1)
        loss_slope, prior_slope = self.slopes + bent
        return PatchValues(
            loss=loss + _changed_side(self.rates, gaps),
            prior_energy=prior_energy,
            loss_slope=loss_slope,
            prior_slope=prior_slope,
            gaps=gaps,
        )


class ExactEnergy(NamedTuple):
    energy: Scalar
    gamma_rate: Scalar | None  # Of a learned factor's law, given the position.


class Screen(NamedTuple):
    """The target in ``z``. Each gradient visits the ``near`` rows, and each proposal all those ``within`` the radius.

    No other row changes side while both ``|reach @ z| ≤ radius``.
    """

    centre: BothCoefficients
    whiten: Float[Array, "size size"]
    rate_posterior: GammaLaw | None  # The law of a learned factor on the rates, at the centre.
    near: Patch  # It only steers, so it is in single precision.
    near_transposed: Float[Array, "near columns"]
    sharpness: Float[Array, " near"]  # Each near row's side, over the posterior deviation of its product.
    within: Patch
    far_rates: Float[Array, "blocks block"]
    reach: Float[Array, "2 columns size"]
    radius: Scalar

    def position(self, z: Whitened) -> BothCoefficients:
        return self.centre + self.within.colour @ z

    def _rated(self, loss: Scalar) -> Scalar:
        """The energy of a rise in the loss, with any learned factor integrated out."""
        if self.rate_posterior is None:
            return loss
        return jnp.log1p(loss / self.rate_posterior.rate) * self.rate_posterior.shape

    def near_energy(self, z: Whitened, blur: Scalar) -> tuple[Scalar, Whitened]:
        """The energy if only near rows have changed side, and its gradient with each kink spread over ``blur``.

        That is in posterior deviations. A step over a sharp kink errs by where in the step it falls; spread over a
        step or so, it errs far less. Any force that depends on ``z`` alone leaves HMC exact.
        """
        near = self.near.at(z.astype(jnp.float32))
        crossed = jnp.clip(0.5 - product_of(near.gaps) * self.sharpness / blur.astype(jnp.float32), 0, 1)
        totals = ((self.near.rates * crossed)[None] * near.gaps) @ self.near_transposed
        loss_slope = near.loss_slope + jnp.tensordot(totals[::-1], self.near.colour)
        energy, factor = jax.value_and_grad(self._rated)(near.loss.astype(z.dtype))
        slope = factor * loss_slope.astype(z.dtype) + near.prior_slope.astype(z.dtype)
        return energy + near.prior_energy.astype(z.dtype), slope

    def exact_energy(self, rows: RowBlocks, z: Whitened) -> ExactEnergy:
        position = self.position(z)
        within = self.within.at(z)

        def add_block(loss: Scalar, block: tuple[Array, Array, Array]) -> tuple[Scalar, None]:
            columns, y, rates = block
            return loss + _changed_side(rates, y[None] - position @ columns.astype(z.dtype)), None

        def add_far_rows(loss: Scalar) -> Scalar:
            blocks = jnp.asarray(rows.columns), jnp.asarray(rows.y), self.far_rates
            loss, _ = jax.lax.scan(add_block, loss, blocks)
            return loss

        has_left = jnp.sum((self.reach @ z) ** 2, axis=1).max() > self.radius**2
        loss = jax.lax.cond(in_any_chain(has_left), add_far_rows, lambda loss: loss, within.loss)
        return ExactEnergy(
            energy=self._rated(loss) + within.prior_energy,
            gamma_rate=None if self.rate_posterior is None else self.rate_posterior.rate + loss,
        )


def _changed_side(signed_rates: PerRow, gaps: BothRoots) -> Scalar:
    product = product_of(gaps)
    return -jnp.where(signed_rates * product < 0, product, 0) @ signed_rates
