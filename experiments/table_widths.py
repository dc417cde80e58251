"""IntervalRegressor at coverage 0.9 beside LightGBM recipes and MAPIE: its widths, its time, and what its tilt adds.

Each table is split 80/20 with seeds 0 to 2. Widths are in deviations of the response. Times are of a fit and its test
rows' intervals, as multiples of the three recipes' together, in one process.
"""

import logging
import warnings
from dataclasses import replace
from functools import partial

import baselines
import numpy as np
import pandas as pd
from scipy.stats import gmean
from timing import show, tables, timed

import rqr_jax as rqr
from rqr_jax.data.frames import as_frame
from rqr_jax.tabular import fitting
from rqr_jax.tabular.dependence import Dependence
from rqr_jax.tabular.preparation import TrainingTable, prepare
from rqr_jax.tabular.readout.band import BandReadout
from rqr_jax.tabular.settings import TableSettings

COVERAGE, SEEDS = baselines.COVERAGE, range(3)
RECIPES = ["cqr", "split", "normalized"]
NOISELESS = ["yacht", "naval"]


def ours(X, y, X_test, features):
    return rqr.IntervalRegressor(features=features).fit(X, y).predict_interval(X_test).T


def ablated(X, y, X_test):
    """The default's own features and calibration rows, under simpler readouts."""
    table, named = as_frame(X)
    settings = TableSettings.checked(rqr.IntervalRegressor(), table.columns)
    data = TrainingTable(table, named, y, np.ones(len(y)), Dependence.find(table, y, settings))
    prepared = prepare(data, settings, np.random.RandomState(0))
    readouts = {
        "band": [fitting.FittedReadout(BandReadout(half_width=1.0, parallel_roots=None), None)],
        "tilt 0": fitting.fit_readouts(prepared, replace(settings, tilt=0.0), may_sample=False),
    }
    ends = {name: fitting.finish(prepared, own, data, settings).intervals(X_test) for name, own in readouts.items()}
    # Only "shortest" trims, and a number for the tilt calibrates in the same way.
    untrimmed = fitting.finish(prepared, fitting.fit_readouts(prepared, settings), data, replace(settings, tilt=0.0))
    return {name: own[:, 0].T for name, own in (ends | {"untrimmed": untrimmed.intervals(X_test)}).items()}


def mapie(X, y, X_test):
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor, CrossConformalRegressor

    cut, trees = int(0.75 * len(y)), partial(LGBMRegressor, n_estimators=300, learning_rate=0.05, verbose=-1)
    cqr = ConformalizedQuantileRegressor(trees(objective="quantile", alpha=0.5), COVERAGE).fit(X[:cut], y[:cut])
    cross = CrossConformalRegressor(trees(), COVERAGE, cv=5, random_state=0).fit_conformalize(X, y)
    parts = np.array_split(X_test, 1 + len(X_test) // 1000)
    return {
        "MAPIE CQR": cqr.conformalize(X[cut:], y[cut:])
        .predict_interval(X_test, symmetric_correction=True)[1][..., 0]
        .T,
        "MAPIE CV+": np.vstack([cross.predict_interval(part)[1][..., 0] for part in parts]).T,
    }


def figures(path):
    table = pd.read_csv(path)
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)
    numbers = pd.get_dummies(X).to_numpy(float)
    for seed in SEEDS:
        learn, test = baselines.table_split(len(y), seed)
        ends, baseline = timed(baselines.lightgbm_intervals, numbers[learn], y[learn], numbers[test])
        seconds = {}
        for features in ("auto", "trees"):
            ends[features], seconds[features] = timed(ours, X.iloc[learn], y[learn], X.iloc[test], features)
        ends |= ablated(X.iloc[learn], y[learn], X.iloc[test]) | mapie(numbers[learn], y[learn], numbers[test])
        for method, (lower, upper) in ends.items():
            yield {
                "table": path.stem,
                "method": method,
                "coverage": np.mean((lower <= y[test]) & (y[test] <= upper)),
                "width": np.maximum(upper - lower, 0).mean() / y.std(),
                "time": seconds.get(method, np.nan) / baseline,
            }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    rows = pd.DataFrame(row for path in tables(__doc__) for row in figures(path))
    means = rows.groupby(["table", "method"], sort=False).mean().unstack()
    widths = means.width.assign(best=means.width[RECIPES].min(axis=1))
    times = means.time.dropna(axis=1)
    for table in (means.coverage, widths, times):
        show(table.reset_index())
    noisy = widths.drop(NOISELESS, errors="ignore")
    show({"features": own} | {name: gmean(noisy[own] / noisy[name]) for name in noisy} for own in times)
    show([times.apply(gmean).to_dict()])
