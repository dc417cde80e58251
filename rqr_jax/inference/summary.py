"""The tables that `Posterior.summary` prints."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from rqr_jax.inference.diagnostics import Checks
from rqr_jax.inference.mixing import least_mixing
from rqr_jax.inference.targets import Targets
from rqr_jax.runtime.threads import on_every_core


@dataclass(frozen=True, repr=False)
class Summary:
    """``checks`` has one row per tilt, ``parameters`` one per parameter, and ``problems`` says what is wrong."""

    title: str
    checks: pd.DataFrame
    parameters: pd.DataFrame
    problems: tuple[str, ...]

    def __repr__(self) -> str:
        tables = [table for table in (self.checks, self.parameters) if len(table)]
        shown = [table.to_string(float_format="{:.4g}".format, max_rows=60) for table in tables]
        return "\n\n".join([self.title, *shown, "\n".join(self.problems) or "No problems found."])


def member_index(targets: Targets) -> pd.Index:
    """Each member's tilt, and its rate in a grid of rates."""
    if targets.rate_labels is None:
        return pd.Index(targets.mean_tilts, name="tilt")
    rates = np.resize(targets.rate_labels, targets.members)
    return pd.MultiIndex.from_arrays([targets.mean_tilts, rates], names=["tilt", "rate"])


def checks_table(targets: Targets, checks: tuple[Checks, ...]) -> pd.DataFrame:
    names = ["coverage", "width", "r_hat", "ess", "ess_bulk", "ess_tail", "crossing", "runaway"]
    return pd.DataFrame([{name: getattr(member, name) for name in names} for member in checks], member_index(targets))


def _parameter_rows(name: str, labelled: xr.DataArray) -> pd.DataFrame:
    labelled = labelled.transpose(..., "chain", "draw")
    draws = labelled.to_numpy().reshape(-1, 1, *labelled.shape[-2:])
    places = product(*(map(str, labelled[dim].values.tolist()) for dim in labelled.dims[:-2]))
    labels = [f"{name}[{', '.join(place)}]" if place else name for place in places]
    table = pd.DataFrame(on_every_core(least_mixing, list(draws)), labels)
    table.insert(0, "mean", draws.mean((1, 2, 3)))
    table.insert(1, "sd", draws.std((1, 2, 3)))
    table.insert(3, "ess", np.minimum(table.ess_bulk, table.ess_tail))
    return table


def parameters_table(parameters: dict[str, xr.DataArray]) -> pd.DataFrame:
    tables = [_parameter_rows(name, draws) for name, draws in parameters.items()]
    return pd.concat(tables) if tables else pd.DataFrame()
