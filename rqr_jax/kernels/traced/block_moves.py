"""Draw the zoo's linear and state-path sites, given every other site.

The roots are linear in these sites, so each block of them has a Gaussian guide: its prior, times sites of the loss's
mean curvature on both roots. A block that moves both roots at once has no conjugate draw, and takes a `guided_move`.
Where each root has a path of its own, the sweep draws them too.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jaxtyping import PRNGKeyArray
from numpyro.infer.gibbs import any_changed

from rqr_jax.core.arrays import BothRoots, PerRow, Scalar
from rqr_jax.core.sites import Sites
from rqr_jax.core.target import Target
from rqr_jax.kernels.base import in_any_chain
from rqr_jax.kernels.dynamic.path_guide import PathGuide, for_each
from rqr_jax.kernels.dynamic.paths import Paths
from rqr_jax.kernels.guided import Excess, UnitGuide
from rqr_jax.kernels.midpoints import root_slopes
from rqr_jax.kernels.sweep import Turn, gibbs_sweep
from rqr_jax.runtime.lapack import one_matrix_at_a_time
from rqr_jax.statespace.gains import Gains, filter_gains
from rqr_jax.statespace.system import System


class Surroundings(NamedTuple):
    """What one block's move sees. The guides' sites observe the ``anchors``, with this ``curvature`` on each root."""

    target: Target
    curvature: BothRoots
    anchors: BothRoots
    other_roots: BothRoots  # What all else adds to the roots.
    step_size: Scalar
    is_exact: Array  # If not, the move is a plain draw from the guide, which is how a chain finds its start.

    def energies(self, share: BothRoots) -> PerRow:
        return self.target.row_energies(*(self.other_roots + share))

    def slopes(self, share: BothRoots, leverage: Scalar, step_size: Scalar) -> BothRoots:
        """``leverage`` is the mean over the rows of the curvature times the guide's variance."""
        sd = jnp.sqrt(leverage / jnp.where(self.target.rate > 0, self.curvature.mean(0), 1))
        return root_slopes(self.target, self.other_roots + share, step_size * sd)

    def felt(self, excess: Excess) -> Excess:
        return Excess._make(partial(_times, self.is_exact, function) for function in excess)


def _times(factor: Array, function: Callable[..., Array], *arguments: Array) -> Array:
    return jnp.where(factor, function(*arguments), 0)


def _pull(push: Callable[[Array], Array], like: Array, forces: BothRoots) -> Array:
    (pulled,) = jax.linear_transpose(push, like)(forces)
    return pulled


def _factors(precision: Array) -> tuple[Array, Array]:
    """``whiten`` and its inverse. ``whitenᵀ·whiten`` is the precision, with its diagonal raised above round-off."""
    identity = jnp.eye(len(precision), dtype=precision.dtype)
    whiten = jnp.linalg.cholesky(precision * (1 + 100 * jnp.finfo(precision.dtype).eps * identity)).T
    return whiten, solve_triangular(whiten, identity)


class LinearBlock:
    """All the linear sites, as one vector. ``roots`` is linear in them, and ``energy`` quadratic."""

    def __init__(
        self, roots: Callable[[dict], BothRoots], energy: Callable[[dict], Scalar], zeros: dict, curvature: BothRoots
    ) -> None:
        self._zero, self._unravel = ravel_pytree(zeros)
        _, self._push = jax.linearize(lambda flat: roots(self._unravel(flat)), self._zero)
        identity = jnp.eye(len(self._zero), dtype=self._zero.dtype)
        self._slope, bend = jax.linearize(jax.grad(lambda flat: energy(self._unravel(flat))), self._zero)
        self._prior_precision = jax.vmap(bend)(identity)
        columns = (jax.vmap(self._push)(identity) * jnp.sqrt(curvature)).reshape(len(identity), -1)
        gram = columns @ columns.T
        self._whiten, self._colour = one_matrix_at_a_time(_factors)(self._prior_precision + gram)
        self._leverage = jnp.abs(jnp.sum(self._colour * (gram @ self._colour))) / jnp.count_nonzero(curvature)

    def start(self, sites: dict) -> Array:
        flat, _ = ravel_pytree(sites)
        return flat

    def sites(self, flat: Array) -> dict:
        return self._unravel(flat)

    def share(self, flat: Array) -> BothRoots:
        return self._push(flat)

    def move(self, key: PRNGKeyArray, flat: Array, around: Surroundings) -> tuple[Array, Scalar]:
        pull = partial(_pull, self._push, self._zero)
        centre = (pull(around.curvature * (around.anchors - around.other_roots)) - self._slope) @ self._colour
        white = self._whiten @ flat

        def coefficients(moved: Array) -> Array:
            return flat + self._colour @ (moved - white)

        def energies(moved: Array) -> Array:
            at = coefficients(moved)
            of_prior = at * (self._slope + self._prior_precision @ at / 2)
            return jnp.concat([around.energies(self._push(at)), of_prior, -((moved - centre) ** 2) / 2])

        def slopes(moved: Array, step_size: Scalar) -> Array:
            at = coefficients(moved)
            of_loss = pull(around.slopes(self._push(at), self._leverage, step_size))
            return (of_loss + self._slope + self._prior_precision @ at) @ self._colour - (moved - centre)

        moved, acceptance = UnitGuide(centre).move(key, white, around.step_size, around.felt(Excess(energies, slopes)))
        return coefficients(moved), acceptance


class Filtered(NamedTuple):
    """A guide's gains, with all that they depend on. They take as long as several moves, and seldom change."""

    system: System
    precision: Array
    gains: Gains

    @classmethod
    def of(cls, system: System, precision: Array, earlier: "Filtered | None") -> "Filtered":
        def afresh() -> Gains:
            return for_each(partial(filter_gains, system), precision)(precision)

        if earlier is None:
            return cls(system=system, precision=precision, gains=afresh())
        is_stale = any_changed((earlier.system, earlier.precision), (system, precision))
        gains = jax.lax.cond(in_any_chain(is_stale), afresh, lambda: earlier.gains)
        return cls(system=system, precision=precision, gains=gains)


class DrawnPath(NamedTuple):
    shocks: Array
    values: Array


class PathBlock:
    """One site of shocks: those of a single path, or of a pair with one path for each root."""

    def __init__(
        self,
        name: str,
        roots: Callable[[Array], BothRoots],
        paths: Paths,
        zeros: Array,
        curvature: BothRoots,
        earlier: Filtered | None,
    ) -> None:
        self._name = name
        self._paths = paths
        self._zeros = zeros
        _, self._push = jax.linearize(roots, zeros)
        self._loadings = self._push(jnp.ones_like(zeros))
        self.filtered = Filtered.of(paths.system, self._pull(curvature * self._loadings), earlier)

    def _pull(self, forces: BothRoots) -> Array:
        return _pull(self._push, self._zeros, forces)

    def start(self, sites: dict) -> DrawnPath:
        shocks = sites[self._name]
        system = self._paths.system
        return DrawnPath(
            shocks=shocks, values=for_each(lambda own: system.values(system.states(own)), self._zeros)(shocks)
        )

    def sites(self, path: DrawnPath) -> dict:
        return {self._name: path.shocks}

    def share(self, path: DrawnPath) -> BothRoots:
        return self._push(path.values)

    def move(self, key: PRNGKeyArray, path: DrawnPath, around: Surroundings) -> tuple[DrawnPath, Scalar]:
        precision = self.filtered.precision
        information = self._pull(around.curvature * (around.anchors - around.other_roots))
        anchor = information / jnp.where(precision > 0, precision, 1)
        guide = PathGuide.of(self._paths, self.filtered.gains, anchor, precision)
        leverage = jnp.sum(precision * guide.variance) / jnp.count_nonzero(around.curvature)

        def slopes(values: Array, step_size: Scalar) -> Array:
            return self._pull(around.slopes(self._push(values), leverage, step_size))

        excess = guide.excess(lambda values: around.energies(self._push(values)), slopes)
        move = guide.move(key, path.values, around.step_size, around.felt(excess))
        return DrawnPath(shocks=move.kept * path.shocks + move.added, values=move.values), move.acceptance

    def swept(self, key: PRNGKeyArray, pair: DrawnPath, around: Surroundings, is_reversed: bool) -> DrawnPath:
        """The one sweep, with FFBS for each path of a pair."""
        order = slice(None, None, -1 if is_reversed else 1)
        others = around.other_roots[order]

        def draw(key: PRNGKeyArray, turn: Turn[_PathAndRoot]) -> _PathAndRoot:
            def push(values: PerRow) -> PerRow:
                return self._push(self._zeros.at[turn.root].set(values))[order][turn.root]

            pull = partial(_pull, push, self._zeros[0])
            precision, information = turn.sites
            on_path = Sites(
                precision=pull(precision * self._loadings[order][turn.root]),
                information=pull(information - precision * others[turn.root]),
            )
            path = self._paths.solve(on_path, key)
            assert path.shocks is not None
            drawn = DrawnPath(shocks=path.shocks, values=self._paths.values(path))
            return _PathAndRoot(path=drawn, root=others[turn.root] + push(drawn.values))

        both = _PathAndRoot(path=pair, root=others + self.share(pair)[order])
        both, _ = gibbs_sweep(key, around.target, both, lambda own: own.root, draw, swaps=False)
        return both.path


class _PathAndRoot(NamedTuple):
    path: DrawnPath
    root: PerRow
