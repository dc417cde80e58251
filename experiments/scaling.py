"""Time and peak memory of each job at a usual size and at ten times that, through each interface.

Every size runs in a new process with no compiled code in store. A Python job then runs again, warm, on new data. A
command runs again in another new process, which finds the code that the first compiled.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import seconds, show

import rqr_jax as rqr


def design(rows, columns, rng):
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])
    return X, X.sum(1) + rng.gamma(4, size=rows) / 2


def table(rows, rng, columns=10):
    """Numbers, a category and a date, with a curved mean and skewed, uneven noise."""
    x, site = rng.normal(size=(columns - 2, rows)).round(4), rng.integers(8, size=rows)
    y = 3 * np.sin(x[0]) + x[1] * x[2] + x[3] + site / 4 + np.exp(x[4] / 3) * rng.gamma(2, size=rows) / 2
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=rows), unit="D")
    return pd.DataFrame(x.T).add_prefix("x").assign(site=np.array([*"abcdefgh"])[site], day=days, y=y.round(4))


def series(steps, rng, count=1):
    y = 50 + np.cumsum(rng.normal(0, 0.3, (count, steps)), axis=1) + rng.normal(size=(count, steps))
    y += 2 * np.sin(2 * np.pi * np.arange(steps) / 7)
    dates = np.tile(pd.date_range("1970-01-01", periods=steps), count)
    return pd.DataFrame({"id": np.repeat(np.arange(count), steps), "date": dates, "y": y.ravel().round(4)})


def fit(features, data):
    return rqr.IntervalRegressor(features=features).fit(data.drop(columns="y"), data.y)


def forecast(data, id=None):
    return rqr.IntervalForecaster().fit(data, id=id, target="y").forecast()


def saved_model(rng):
    fit("auto", table(5000, rng)).save("model.rqr")
    return "model.rqr"


def command(data, *arguments):
    data.to_csv("data.csv", index=False)
    # A child's peak starts from its parent's size, so a small process stands between.
    launch = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True)\n"
    launch += "open('peak', 'w').write(str(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss))"
    line = [sys.executable, "-c", launch, Path(sys.executable).with_name("rqr"), *arguments, "data.csv"]
    options = {"env": os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"}, "stderr": subprocess.DEVNULL}
    return partial(subprocess.run, line, check=True, **options)


WEEKLY, TARGET = rqr.Trend() + rqr.Seasonal(7), ("--target", "y")
# Each job's usual size, and a function from a size and a generator to the call that is timed.
JOBS = {
    "sample_static, rows": (10_000, lambda n, rng: partial(rqr.sample_static, *design(n, 10, rng))),
    "sample_static, columns": (20, lambda n, rng: partial(rqr.sample_static, *design(10_000, n, rng))),
    "interval, rows": (
        10_000,
        lambda n, rng: partial(rqr.sample_static(*design(1000, 10, rng)).interval, design(n, 10, rng)[0]),
    ),
    "sample_dynamic, steps": (500, lambda n, rng: partial(rqr.sample_dynamic, series(n, rng).y, WEEKLY)),
    "linear fit, rows": (10_000, lambda n, rng: partial(fit, "linear", table(n, rng))),
    "linear fit, columns": (20, lambda n, rng: partial(fit, "linear", table(5000, rng, n))),
    "default fit, rows": (10_000, lambda n, rng: partial(fit, "auto", table(n, rng))),
    "default fit, columns": (20, lambda n, rng: partial(fit, "auto", table(2000, rng, n))),
    "predict_interval, rows": (
        100_000,
        lambda n, rng: partial(fit("auto", table(5000, rng)).predict_interval, table(n, rng)),
    ),
    "forecaster, steps": (2000, lambda n, rng: partial(forecast, series(n, rng))),
    "forecaster, series": (100, lambda n, rng: partial(forecast, series(200, rng, n), "id")),
    "rqr fit --features linear": (100_000, lambda n, rng: command(table(n, rng), "fit", *TARGET, "--features=linear")),
    "rqr predict": (100_000, lambda n, rng: command(table(n, rng), "predict", saved_model(rng))),
    "rqr compare": (1000, lambda n, rng: command(table(n, rng), "compare", *TARGET)),
    "rqr forecast": (2000, lambda n, rng: command(series(n, rng), "forecast", *TARGET)),
    "rqr backtest --id": (100, lambda n, rng: command(series(200, rng, n), "backtest", *TARGET, "--id=id")),
}


def measure(name, size):
    """Cold seconds, warm seconds and peak gigabytes."""
    warnings.simplefilter("ignore", rqr.FitWarning)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        call = JOBS[name][1](size, rng := np.random.default_rng(0))
        cold, is_command = seconds(call), name.startswith("rqr")
        peak = int(Path("peak").read_text()) if is_command else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return cold, seconds(call if is_command else JOBS[name][1](size, rng)), 1024 * peak / 1e9


def compare(pool, name):
    usual, tenfold = (pool.apply(measure, (name, JOBS[name][0] * factor)) for factor in (1, 10))
    row = {"job": name, "usual size": JOBS[name][0]} | dict(zip(("cold s", "warm s", "GB"), usual, strict=True))
    return row | dict(zip(("cold s x10", "warm s x10", "GB x10"), tenfold, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="run only the jobs whose names have one of these")
    words = parser.parse_args().words
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        show(compare(pool, name) for name in JOBS if any(word in name for word in words))
