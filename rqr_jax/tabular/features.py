"""From a table to what the readout sees: a few frozen columns, and a centre and a scale for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.core.arrays import Floats, RowSelection
from rqr_jax.data.scaling import LogScale, ResponseScale, Standardization
from rqr_jax.storage.records import storable
from rqr_jax.tabular.learners.own import Given, Own


class Features(NamedTuple):
    """The roots are linear in ``X`` for the residual ``(y − centre)/scale``, with ``y`` on any ``log`` scale."""

    X: Floats
    names: Sequence[str]
    centre: Floats
    scale: Floats
    log: LogScale | None = None

    @property
    def design(self) -> pd.DataFrame:
        return pd.DataFrame(self.X, columns=self.names)

    @property
    def _response_scale(self) -> ResponseScale:
        return ResponseScale(log=self.log, standardization=Standardization(centre=self.centre, scale=self.scale))

    def residuals(self, y: Floats) -> Floats:
        return self._response_scale.forward(y)

    def responses(self, residuals: Floats) -> Floats:
        return self._response_scale.back(residuals)

    def take(self, rows: RowSelection) -> Self:
        return self._replace(X=self.X[rows], centre=self.centre[rows], scale=self.scale[rows])


@storable("linear-features")
@dataclass(frozen=True)
class LinearFeatures:
    """The encoded columns themselves, or a user's transformer's."""

    transformer: Own | None = None

    def __call__(self, given: Given) -> Features:
        X = given.X
        names = given.names
        if self.transformer is not None:
            X = np.column_stack([np.ones(len(X)), self.transformer(given)])
            names = ["intercept", *(f"feature {column}" for column in range(X.shape[1] - 1))]
        return Features(X=X, names=names, centre=np.zeros(len(X)), scale=np.ones(len(X)))
