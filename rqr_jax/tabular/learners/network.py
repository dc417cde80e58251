"""A small network with a head for the mean, and two for the roots around it. It runs in NumPy or JAX."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rqr_jax.core.arrays import Floats, Indices, NumpyOrJax
from rqr_jax.storage.records import storable
from rqr_jax.tabular.learners.base import Prediction, padded_blocks

_MOST_INPUTS = 160
_MOST_RAMPS = 12
_ROW_BLOCK = 32
_BLOCKS_AT_ONCE = 16


@storable("dense-layer")
class Layer(NamedTuple):
    weights: NumpyOrJax
    bias: NumpyOrJax


Layers = tuple[Layer, ...]


class Heads(NamedTuple):
    mean: NumpyOrJax
    offset: NumpyOrJax  # Of the midpoint from the mean, in half-widths.
    log_half_width: NumpyOrJax


def heads(layers: Layers, inputs: NumpyOrJax) -> Heads:
    xp = inputs.__array_namespace__()
    *hidden, last = layers
    values = inputs
    for layer in hidden:
        values = values @ layer.weights
        values += layer.bias[..., None, :]
        gate = xp.tanh(values)
        gate += 1
        gate *= 0.5
        values *= gate
    mean, offset, log_half_width = xp.moveaxis(values @ last.weights + last.bias[..., None, :], -1, 0)
    return Heads(mean=mean, offset=xp.tanh(offset), log_half_width=8 * xp.tanh(log_half_width / 8))


@storable("network")
@dataclass(frozen=True)
class Network:
    """It reads the columns decorrelated, and ramps between some columns' quantiles, which ease sharp effects.

    Layers with a leading axis are those of several networks, whose outputs are averaged.
    """

    whiten: Floats
    ramp_columns: Indices
    ramp_starts: Floats
    ramp_ends: Floats
    layers: Layers

    @classmethod
    def without_layers(cls, X: Floats) -> Self:
        """The inputs that suit these rows."""
        values, vectors = np.linalg.eigh(X.T @ X / len(X))
        values = np.maximum(values[-_MOST_INPUTS:], 0)
        vectors = vectors[:, -_MOST_INPUTS:]
        whiten = vectors * (values > 1e-11) / np.sqrt(values + 1e-11)
        ramps = 0
        if X.shape[1] <= _MOST_INPUTS:
            whiten = whiten @ vectors.T
            many_valued = sum(len(np.unique(column[:1000])) > 2 for column in X.T)
            ramps = min(_MOST_RAMPS, _MOST_INPUTS // max(many_valued, 1))
        knots = [np.unique(np.quantile(column, np.linspace(0, 1, ramps + 1), method="nearest")) for column in X.T]
        return cls(
            whiten=whiten,
            ramp_columns=np.repeat(np.arange(len(knots)), [len(each) - 1 for each in knots]),
            ramp_starts=np.concatenate([each[:-1] for each in knots]),
            ramp_ends=np.concatenate([each[1:] for each in knots]),
            layers=(),
        )

    def inputs(self, X: Floats) -> Floats:
        whitened = X @ self.whiten
        start = self.ramp_starts.astype(np.float32)
        end = self.ramp_ends.astype(np.float32)
        ramps = np.clip((X[..., self.ramp_columns] - start) / (2 * (end - start)), 0, 0.5) - 0.25
        return np.concatenate([whitened / np.sqrt(1 + (whitened / 4) ** 2), ramps], axis=-1, dtype=np.float32)

    def __call__(self, X: Floats) -> Prediction:
        blocks = padded_blocks(X, _ROW_BLOCK)[:, None]
        parts = [
            heads(self.layers, self.inputs(blocks[first : first + _BLOCKS_AT_ONCE]))
            for first in range(0, len(blocks), _BLOCKS_AT_ONCE)
        ]
        mean = np.concatenate([part.mean for part in parts]).mean(1, dtype=float)
        log_half_width = np.concatenate([part.log_half_width for part in parts]).mean(1, dtype=float)
        return Prediction(value=mean.ravel(), hints=log_half_width.reshape(-1, 1)).take(slice(len(X)))
