"""Open what `save` wrote."""

from typing import TYPE_CHECKING, Union, cast

from rqr_jax.forecasting.forecaster import IntervalForecaster
from rqr_jax.forecasting.panel import FittedPanel
from rqr_jax.inference.dynamic.posterior import DynamicPosterior
from rqr_jax.inference.posterior import Posterior
from rqr_jax.inference.static.posterior import StaticPosterior
from rqr_jax.storage import archive, records
from rqr_jax.storage.atomic import FilePath
from rqr_jax.tabular.model import TableModel
from rqr_jax.tabular.regressor import IntervalRegressor
from rqr_jax.zoo.posterior import ModelPosterior
from rqr_jax.zoo.reservoir import EchoState, Reservoir

if TYPE_CHECKING:
    from rqr_jax.inference.traced.posterior import NumPyroPosterior

_AnyPosterior = Union[StaticPosterior, DynamicPosterior, ModelPosterior, "NumPyroPosterior"]

records.DEFERRED["numpyro-posterior"] = "rqr_jax.inference.traced.posterior"


def load(
    path: FilePath,
) -> "IntervalRegressor | IntervalForecaster | EchoState | _AnyPosterior":
    """The estimator or `Posterior` saved at ``path``. No code in the file is run."""
    content = archive.read(path)
    if isinstance(content, TableModel):
        return IntervalRegressor._restored(content)
    if isinstance(content, FittedPanel):
        return IntervalForecaster._restored(content)
    if isinstance(content, Reservoir):
        return EchoState._restored(content)
    if not isinstance(content, Posterior):
        raise ValueError(
            f"{path} holds no estimator or posterior. If it is a checkpoint, repeat the call that made it."
        )
    return cast("_AnyPosterior", content)
