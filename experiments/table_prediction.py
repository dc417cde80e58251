"""How long IntervalRegressor takes to predict one row, and many, beside MAPIE around LightGBM.

The first table is synthetic, with 60 columns of numbers and 20 of categories. The others are those in the folder.
"""

import logging
import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor
from timing import seconds, show, tables

import rqr_jax as rqr

MANY_ROWS = 100_000
MOST_FITTED_ROWS = 20_000


def wide_table(rows=5000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 60))).add_prefix("x")
    X = X.join(pd.DataFrame(rng.choice(list("abcdefgh"), (rows, 20))).add_prefix("c"))
    noise = 0.5 * np.exp(0.3 * X.x4) * rng.gamma(2, size=rows)
    return X.assign(y=2 * np.sin(2 * X.x0) + X.x1 * X.x2 + X.x3 + (X.c0 == "a") + noise)


def warm(predict, rows, repeats):
    predict(rows)
    return np.median([seconds(predict, rows) for _ in range(repeats)])


def figures(name, table):
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    ours = rqr.IntervalRegressor().fit(X, y)
    numbers = pd.get_dummies(X, dtype=float)
    cut = 3 * len(y) // 4
    peer = ConformalizedQuantileRegressor(LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1), 0.9)
    peer.fit(numbers[:cut], y[:cut]).conformalize(numbers[cut:], y[cut:])
    many = np.random.default_rng(0).integers(len(y), size=MANY_ROWS)
    return {
        "table": name,
        "one row, ms": 1e3 * warm(ours.predict_interval, X[:1], 50),
        "MAPIE, ms": 1e3 * warm(peer.predict_interval, numbers[:1], 50),
        "many, µs": 1e6 * warm(ours.predict_interval, X.iloc[many], 3) / MANY_ROWS,
        "MAPIE, µs": 1e6 * warm(peer.predict_interval, numbers.iloc[many], 3) / MANY_ROWS,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    named = {"80 columns": wide_table()} | {path.stem: pd.read_csv(path)[:MOST_FITTED_ROWS] for path in tables(__doc__)}
    show(figures(name, table) for name, table in named.items())
    wide = named["80 columns"]
    elapsed = seconds(rqr.IntervalRegressor(features="linear").fit, wide.iloc[:, :-1], wide.y)
    print(f"Linear features on 80 columns: {elapsed:.1f} s")
