"""Train the folds' networks side by side, with the roots on the untilted RQR loss.

On a finite sample the tilted loss has no floor for so free a model, so only the frozen readout is tilted.
"""

import itertools
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rqr_jax.core.arrays import NumpyOrJax
from rqr_jax.core.loss import loss
from rqr_jax.runtime.kernel_arrays import rounded
from rqr_jax.runtime.threads import on_every_core
from rqr_jax.tabular.learners.base import CrossFit, FoldedRows, Split
from rqr_jax.tabular.learners.network import Heads, Layer, Layers, Network, heads

if TYPE_CHECKING:
    import optax

_HIDDEN = (64, 64, 64)
_BATCH = 128
# Training runs in this many stages, each of which ends with a check on held-out rows.
_STAGES = 20
_MOST_STEPS = 50_000
_MOST_ROWS = 200_000
_MOST_CHECKED_ROWS = 2048
# The learning rate rises to its peak over the first percents of the steps, and then falls to zero.
_PEAK_LEARNING_RATE = 0.0095
_WARMUP_PERCENT = 5
_WEIGHT_DECAY = 0.08
_ROOTS_WEIGHT = 0.1
# Training stops after this many stages with no gain, or if by then its error is this many times its rival's.
_PATIENCE = 5
_LOSING_RATIO = 1.25
# Inputs are padded to multiples of this, and rows to these counts, so that most tables share compiled code.
_INPUT_STEP = 32
_PADDED_ROWS = (2**14, 2**16, _MOST_ROWS)


class _Examples(NamedTuple):
    inputs: NumpyOrJax
    y: NumpyOrJax
    weights: NumpyOrJax

    def take(self, rows: Array) -> "_Examples":
        return jax.tree.map(itemgetter(rows), self)


class _FoldRows(NamedTuple):
    """A fold's row numbers, repeated up to a length that many tables share. ``distinct`` of them train."""

    training: NumpyOrJax
    distinct: NumpyOrJax
    held_out: NumpyOrJax


class _Best(NamedTuple):
    """The running average of the layers that has done best on the held-out rows."""

    layers: Layers
    error: NumpyOrJax


class _Training(NamedTuple):
    layers: Layers
    optimizer: "optax.OptState"
    best: _Best


def _objective(layers: Layers, batch: _Examples, coverage: float) -> Array:
    out = heads(layers, batch.inputs)
    half_width = jnp.exp(out.log_half_width)
    residuals = jax.lax.stop_gradient(batch.y - out.mean)
    # Both losses are measured in the current half-widths, so that neither fades as the fit improves.
    unit = jax.lax.stop_gradient(half_width)
    typical = jnp.mean(jnp.abs(residuals)) + 1e-6
    clipped = jnp.clip(residuals / unit, -4, 4)
    roots_loss = loss(clipped, (out.offset - 1) * half_width / unit, (out.offset + 1) * half_width / unit, coverage)
    mean_loss = jnp.sqrt(4 + ((batch.y - out.mean) / typical) ** 2)
    return jnp.mean(batch.weights * (mean_loss + _ROOTS_WEIGHT * roots_loss))


def _optimizer(total_steps: int) -> "optax.GradientTransformation":
    import optax  # Slow to load, and predicting does without it.

    rise = optax.linear_schedule(0, _PEAK_LEARNING_RATE, _WARMUP_PERCENT)
    fall = optax.linear_schedule(_PEAK_LEARNING_RATE, 0, 100 - _WARMUP_PERCENT)
    # In percents, because the number of steps is traced and Optax needs a schedule's lengths in advance.
    by_percent = optax.join_schedules([rise, fall], [_WARMUP_PERCENT])
    return optax.adamw(
        lambda count: by_percent(100 * (count + 1) / (total_steps + 1)), b2=0.99, weight_decay=_WEIGHT_DECAY
    )


@jax.jit
def _stage(
    training: _Training, key: NumpyOrJax, rows: _FoldRows, examples: _Examples, steps: int, coverage: float
) -> _Training:
    import optax

    optimizer = _optimizer(steps * _STAGES)
    # One draw for the whole stage is far quicker than one for each step.
    order = jax.random.randint(key, (4 * len(rows.training),), 0, rows.distinct)

    def step(index: Array, carry: tuple[_Training, Layers]) -> tuple[_Training, Layers]:
        training, average = carry
        batch = examples.take(jnp.asarray(rows.training)[order[(index * _BATCH + jnp.arange(_BATCH)) % len(order)]])
        gradient = jax.grad(_objective)(training.layers, batch, coverage)
        updates, state = optimizer.update(gradient, training.optimizer, training.layers)
        layers = optax.apply_updates(training.layers, updates)
        average = optax.incremental_update(layers, average, step_size=4 / steps)
        return training._replace(layers=layers, optimizer=state), average

    training, average = jax.lax.fori_loop(0, steps, step, (training, training.layers))
    held_out = examples.take(jnp.asarray(rows.held_out))
    errors = jnp.abs(held_out.y - heads(average, held_out.inputs).mean)
    latest = _Best(layers=average, error=jnp.average(errors, weights=held_out.weights))
    best = jax.tree.map(partial(jnp.where, latest.error < training.best.error), latest, training.best)
    return training._replace(best=best)


def _first_training(network: Network, inputs: int, rng: np.random.Generator) -> _Training:
    """In NumPy, which compiles nothing. The ramps' weights start at zero, so that smooth effects are learned first."""
    widths = [inputs + -inputs % _INPUT_STEP, *_HIDDEN, len(Heads._fields)]
    weights = [rng.normal(0, before**-0.5, (before, after)) for before, after in itertools.pairwise(widths)]
    weights[0][network.whiten.shape[1] :] = 0
    weights[-1][:] = 0
    layers = tuple(Layer(weights=each.astype(np.float32), bias=np.zeros(each.shape[1], np.float32)) for each in weights)
    shapes = jax.eval_shape(_optimizer(1).init, layers)
    return _Training(
        layers=layers,
        optimizer=jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes),
        best=_Best(layers=layers, error=np.array(np.inf, np.float32)),
    )


def _padded_examples(rows: FoldedRows, inputs: NumpyOrJax, size: int) -> _Examples:
    examples = _Examples(
        inputs=np.pad(inputs, [(0, 0), (0, -inputs.shape[1] % _INPUT_STEP)]), y=rows.y, weights=rows.weights
    )
    return jax.tree.map(
        lambda values: np.pad(values.astype(np.float32), [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1)),
        examples,
    )


def _fold_rows(split: Split, size: int) -> _FoldRows:
    return _FoldRows(
        training=np.resize(split.training, size).astype(np.int32),
        distinct=np.array(len(split.training), np.int32),
        held_out=np.resize(split.held_out, _MOST_CHECKED_ROWS).astype(np.int32),
    )


def _trained(rows: FoldedRows, network: Network, coverage: float, rival_error: float) -> list[Layers]:
    inputs = rounded(network.inputs(rows.X), "float32")
    size = next(size for size in _PADDED_ROWS if size >= len(rows.y))
    examples, folds = jax.device_put(
        (_padded_examples(rows, inputs, size), [_fold_rows(split, size) for split in rows.splits()])
    )
    rng = np.random.default_rng(rows.seed)
    trainings = [_first_training(network, inputs.shape[1], rng) for _ in folds]
    steps = int(min(3 * len(rows.y), 13 * len(rows.y) ** 0.8, _MOST_STEPS) / _STAGES) + 40
    _stage.lower(trainings[0], np.zeros(2, np.uint32), folds[0], examples, steps, coverage).compile()  # Once for all.

    def advanced(keys: NumpyOrJax, fold: int) -> _Training:
        return jax.device_get(_stage(trainings[fold], keys[fold], folds[fold], examples, steps, coverage))

    errors: list[float] = []
    for keys in rng.integers(2**32, size=(_STAGES, len(folds), 2), dtype=np.uint32):
        trainings = on_every_core(partial(advanced, keys), list(range(len(folds))))
        errors.append(float(np.mean([training.best.error for training in trainings])))
        if len(errors) > _PATIENCE and errors[-1] > min(0.998 * errors[-1 - _PATIENCE], _LOSING_RATIO * rival_error):
            break
    return [
        (first._replace(weights=first.weights[: inputs.shape[1]]), *rest)
        for first, *rest in (training.best.layers for training in trainings)
    ]


def fit_network(rows: FoldedRows, coverage: float, rival_error: float = np.inf) -> CrossFit:
    """``rival_error`` is the mean absolute error of the best other learner."""
    some = rows.take(slice(_MOST_ROWS))
    network = Network.without_layers(some.X.astype(float))
    with jax.enable_x64(False):
        by_fold = _trained(some, network, coverage, rival_error)
    return CrossFit(
        learner=replace(network, layers=jax.tree.map(lambda *parts: np.stack(parts), *by_fold)),
        out_of_fold=rows.out_of_fold([replace(network, layers=layers) for layers in by_fold]),
    )
