"""A deep echo-state network: a frozen random reservoir that turns a series' past into columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from rqr_jax.core.arrays import Floats
from rqr_jax.core.checks import as_finite, as_positive, check_count
from rqr_jax.data.scaling import Standardization
from rqr_jax.inference.pilot.line import MOST_COLUMNS
from rqr_jax.inference.static.posterior import StaticPosterior
from rqr_jax.inference.static.sample import sample_static
from rqr_jax.storage import archive
from rqr_jax.storage.atomic import FilePath
from rqr_jax.storage.records import storable, storable_seed


@storable("reservoir-settings")
@dataclass(frozen=True)
class ReservoirSettings:
    """The arguments of the `EchoState` that drew a reservoir."""

    size: int
    layers: int
    lags: int
    leak: float
    spectral_radius: float
    density: float
    input_scale: float
    washout: int
    random_state: int | None


@storable("reservoir")
@dataclass(frozen=True)
class Reservoir:
    """The drawn weights, and how the responses and then the covariates are standardized.

    The first row of a layer's input weights is its bias.
    """

    settings: ReservoirSettings
    responses: int
    standardization: Standardization
    input_weights: tuple[Floats, ...]
    recurrent_weights: tuple[Floats, ...]

    def states(self, inputs: Floats) -> Floats:
        """Every layer's state (rows, layers·size) once it has read each row of standardized ``inputs``."""
        leak = self.settings.leak
        layers = []
        for input_weights, recurrent in zip(self.input_weights, self.recurrent_weights, strict=True):
            drives = inputs @ input_weights[1:] + input_weights[0]
            states = np.zeros_like(drives)
            state = np.zeros(len(recurrent))
            for row, drive in enumerate(drives):
                state = (1 - leak) * state + leak * np.tanh(drive + recurrent @ state)
                states[row] = state
            layers.append(states)
            inputs = states
        return np.hstack(layers)


def _columns(name: str, given: ArrayLike, *, allow_missing: bool = False) -> Floats:
    values = as_finite(name, given, allow_missing=allow_missing)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns); got {values.shape}.")
    return values.reshape(len(values), -1)


def _delayed(values: Floats, steps: int) -> Floats:
    return np.pad(values, [(steps, 0), (0, 0)])[: len(values)]


class EchoState(BaseEstimator):
    """Each layer has the state ``s = (1 − leak)·s + leak·tanh(W_in·input + W·s)``, and feeds the next.

    The first layer reads the last ``lags`` responses and the covariates. Nothing is trained. The series comes first in
    every method, so this is no scikit-learn transformer.

    Args:
        size, layers: the states of a layer, and the layers.
        spectral_radius, density: of the sparse random ``W``.
        input_scale: the deviation of what the inputs add to a state.
        washout: how many first rows `sample` leaves out, while the reservoir forgets its start.

    >>> y = np.sin(np.arange(300) / 3) + np.random.default_rng(0).normal(0, 0.1, 300)
    >>> EchoState(size=10, layers=2).fit(y).transform(y).shape
    (300, 21)
    """

    def __init__(
        self,
        size: int = 15,
        layers: int = 2,
        *,
        lags: int = 1,
        leak: float = 0.8,
        spectral_radius: float = 0.6,
        density: float = 0.2,
        input_scale: float = 0.7,
        washout: int = 20,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.size = size
        self.layers = layers
        self.lags = lags
        self.leak = leak
        self.spectral_radius = spectral_radius
        self.density = density
        self.input_scale = input_scale
        self.washout = washout
        self.random_state = random_state

    @classmethod
    def _restored(cls, reservoir: Reservoir) -> Self:
        transformer = cls(**vars(reservoir.settings))
        transformer.reservoir_ = reservoir
        return transformer

    def _check_parameters(self) -> None:
        check_count("lags", self.lags)
        check_count("washout", self.washout, least=0)
        if (states := check_count("size", self.size) * check_count("layers", self.layers)) >= MOST_COLUMNS:
            raise ValueError(f"The reservoir has {states:,} states, and the limit is {MOST_COLUMNS - 1:,}.")
        for name in ("leak", "density", "spectral_radius", "input_scale"):
            if as_positive(name, getattr(self, name)) > 1 and name in ("leak", "density"):
                raise ValueError(f"{name} must be at most 1; got {getattr(self, name):g}.")

    def fit(self, y: ArrayLike, X: ArrayLike | None = None) -> Self:
        """Draw the reservoir, and take each input's centre and scale from these rows. ``y`` may have gaps."""
        self._check_parameters()
        responses = _columns("y", y, allow_missing=True)
        rng = check_random_state(self.random_state)
        inputs = pd.DataFrame(self._joined(responses, X))
        if inputs.count().min() < 2:
            raise ValueError("y needs at least 2 observed values.")
        widths = [inputs.shape[1] + (self.lags - 1) * responses.shape[1]] + [self.size] * (self.layers - 1)
        input_weights = [rng.normal(0, self.input_scale / width**0.5, (1 + width, self.size)) for width in widths]
        # A ring through all the states keeps a sparse draw's spectral radius above zero.
        ring = np.roll(np.eye(self.size, dtype=bool), 1, axis=0)
        drawn = [rng.normal(size=ring.shape) * (ring | (rng.random(ring.shape) < self.density)) for _ in widths]
        recurrent = [W * self.spectral_radius / np.abs(np.linalg.eigvals(W)).max() for W in drawn]
        self.reservoir_ = Reservoir(
            settings=ReservoirSettings(**self.get_params() | {"random_state": storable_seed(self.random_state)}),
            responses=responses.shape[1],
            standardization=Standardization(
                centre=inputs.mean().to_numpy(), scale=inputs.std().replace(0, 1).to_numpy()
            ),
            input_weights=tuple(input_weights),
            recurrent_weights=tuple(recurrent),
        )
        return self

    def fit_transform(self, y: ArrayLike, target: object = None, *, X: ArrayLike | None = None) -> Floats:
        if target is not None:
            # A Pipeline passes its target here, which would leak into the columns if it were read as a covariate.
            raise ValueError(
                "EchoState is not a scikit-learn transformer, and takes no target. Give a Pipeline the columns of "
                "transform(y, X), or pass covariates by name, as fit_transform(y, X=X)."
            )
        return self.fit(y, X).transform(y, X)

    @staticmethod
    def _joined(responses: Floats, X: ArrayLike | None) -> Floats:
        covariates = responses[:, :0] if X is None else _columns("X", X)
        if len(covariates) != len(responses):
            raise ValueError(f"X has {len(covariates)} rows and y has {len(responses)}; they must match.")
        return np.hstack([responses, covariates])

    def transform(self, y: ArrayLike, X: ArrayLike | None = None, *, horizon: int = 1) -> Floats:
        """An intercept, the states and the covariates. Row ``t`` sees ``y`` to ``t − horizon``, and ``X`` to ``t``.

        A gap repeats the value before it, so NaN appended to ``y`` gives the rows of future times.
        """
        check_is_fitted(self)
        reservoir = self.reservoir_
        inputs = self._joined(_columns("y", y, allow_missing=True), X)
        if inputs.shape[1] != (fitted := np.size(reservoir.standardization.centre)):
            raise ValueError(f"y and X had {fitted} column(s) in the fit; got {inputs.shape[1]}.")
        inputs = pd.DataFrame(reservoir.standardization.forward(inputs)).ffill().fillna(0).to_numpy()
        responses, covariates = np.hsplit(inputs, [reservoir.responses])
        lagged = [_delayed(responses, lag + 1) for lag in range(reservoir.settings.lags)]
        states = _delayed(reservoir.states(np.hstack([*lagged, covariates])), check_count("horizon", horizon) - 1)
        return np.hstack([np.ones((len(states), 1)), states, covariates])

    def sample(
        self, y: ArrayLike, X: ArrayLike | None = None, *, horizon: int = 1, coverage: float = 0.9, **options: object
    ) -> dict[int, StaticPosterior]:
        """One readout for each of the horizons 1 to ``horizon``, by `sample_static` with these ``options``."""
        response = _columns("y", y, allow_missing=True)[:, 0]
        readouts = {}
        for steps in range(1, check_count("horizon", horizon) + 1):
            design = self.transform(y, X, horizon=steps)
            response[: self.washout + steps - 1] = np.nan
            readouts[steps] = sample_static(design, response, coverage, **options)  # type: ignore[arg-type]
        return readouts

    def save(self, path: FilePath) -> None:
        """Write the reservoir for `rqr.load`."""
        check_is_fitted(self)
        archive.write(path, self.reservoir_)
