"""The arguments of an `IntervalRegressor`, once they are checked."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from rqr_jax.calibration.conformal import Tails
from rqr_jax.core.checks import check_choice, check_coverages, check_tilt
from rqr_jax.storage.records import storable, storable_seed
from rqr_jax.tabular.ensemble.means import RECIPES

SIDES = ("both", "upper", "lower")
_LEAST_READOUT_COVERAGE = 0.5


def _column(name: str, given: object, columns: pd.Index) -> str | None:
    """By its name or its position."""
    if isinstance(given, Integral) and not isinstance(given, bool) and 0 <= int(given) < len(columns):
        given = columns[given]
    return None if given is None else check_choice(name, given, columns)


@storable("table-settings")
@dataclass(frozen=True)
class TableSettings:
    """``clusters`` and ``time`` are a column, None to look for one, or False to do without."""

    coverage: float | tuple[float, ...]
    tilt: float | str
    features: str | BaseEstimator
    calibrate: bool | str
    groups: str | None
    clusters: str | Literal[False] | None
    time: str | Literal[False] | None
    side: str
    random_state: int | None

    @classmethod
    def checked(cls, regressor: BaseEstimator, columns: pd.Index) -> Self:
        features = regressor.features
        is_model = hasattr(features, "get_params") and (hasattr(features, "predict") or hasattr(features, "transform"))
        if not is_model:
            check_choice("features, if not a scikit-learn regressor or transformer,", features, RECIPES)
        calibrate = regressor.calibrate
        if isinstance(calibrate, bool | np.bool_):
            calibrate = bool(calibrate)
        else:
            check_choice("calibrate, if not True or False,", calibrate, ("split", "cross"))
        tilt = check_tilt(regressor.tilt)
        if check_choice("side", regressor.side, SIDES) != "both" and not isinstance(tilt, str):
            raise ValueError(f"A one-sided bound is a quantile, and has no tilt; got {tilt:g}. Leave tilt out.")
        return cls(
            coverage=check_coverages(regressor.coverage),
            tilt=tilt,
            features=features,
            calibrate=calibrate,
            groups=_column("groups", regressor.groups, columns),
            clusters=False if regressor.clusters is False else _column("clusters", regressor.clusters, columns),
            time=False if regressor.time is False else _column("time", regressor.time, columns),
            side=regressor.side,
            random_state=storable_seed(regressor.random_state),
        )

    @property
    def coverages(self) -> list[float]:
        return list(self.coverage) if isinstance(self.coverage, tuple) else [self.coverage]

    @property
    def tails(self) -> Tails:
        if self.side != "both":
            return "upper" if self.side == "upper" else "lower"
        return "each" if self.tilt == "equal-tailed" else "together"

    @property
    def readout_tilt(self) -> float | str:
        return self.tilt if self.side == "both" else "equal-tailed"

    def readout_coverage(self, coverage: float) -> float:
        """A one-sided bound is one end of an equal-tailed interval."""
        return coverage if self.side == "both" else max(2 * coverage - 1, _LEAST_READOUT_COVERAGE)
