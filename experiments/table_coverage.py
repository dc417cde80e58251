"""Does IntervalRegressor hold its coverage, for every kind of response, size, setting of features and tilt?

Each cell is the mean coverage of fresh rows over repeated fits. It fails if that lies three standard errors under the
target, or, for a continuous response on 300 rows or more, three over the target plus 0.02.
"""

import argparse
import itertools
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import rqr_jax as rqr

COVERAGE = 0.9
FRESH_ROWS = 2000
RESPONSES = {
    "continuous": lambda x, rng: np.sin(2 * x) + (0.3 + 0.2 * np.abs(x)) * rng.gamma(3, size=len(x)),
    "heavy-tailed": lambda x, rng: x + rng.standard_t(2, len(x)),
    "counts": lambda x, rng: rng.poisson(np.exp(x - 1)),
    "binary": lambda x, rng: 1.0 * (2 * x + rng.logistic(size=len(x)) > 0),
    "ratings": lambda x, rng: np.clip(np.rint(3.5 + x + 0.7 * rng.normal(size=len(x))), 1, 5),
    "mostly zeros": lambda x, rng: (x + rng.normal(size=len(x)) > 1) * rng.lognormal(size=len(x)),
    "capped": lambda x, rng: np.clip(2 * x + 0.5 * rng.normal(size=len(x)), -1, 1),
}
CONTINUOUS = ("continuous", "heavy-tailed")
FEATURES = ("auto", "trees", "splines", "network", "linear")
TILTS = ("shortest", "equal-tailed", 0.0)
# The repeats of each cell, by its rows.
REPEATS = {50: 12, 300: 6, 2000: 2, 20_000: 1}


class Cell(NamedTuple):
    response: str
    rows: int
    features: str
    tilt: str | float
    coverage: float
    error: float

    @property
    def holds(self):
        is_tight = self.response in CONTINUOUS and self.rows >= 300
        return COVERAGE - 3 * self.error <= self.coverage <= (COVERAGE + 0.02 + 3 * self.error if is_tight else 1)


def draw(response, rows, rng):
    X = rng.normal(size=(rows, 3))
    return X, RESPONSES[response](X[:, 0], rng)


def cell(response, rows, features, tilt, repeats, seed=0):
    """The error is that of a continuous response, from the counts of calibrating and fresh rows."""
    rng = np.random.default_rng(seed)
    shares = []
    with warnings.catch_warnings(action="ignore", category=rqr.FitWarning):
        for _ in range(repeats):
            reg = rqr.IntervalRegressor(COVERAGE, features=features, tilt=tilt).fit(*draw(response, rows, rng))
            X, y = draw(response, FRESH_ROWS, rng)
            lower, upper = reg.predict_interval(X).T
            shares.append(np.mean((lower <= y) & (y <= upper)))
    variance = COVERAGE * (1 - COVERAGE) * (1 / reg.row_counts_["calibrating"] + 1 / FRESH_ROWS)
    return Cell(response, rows, features, tilt, coverage=np.mean(shares), error=np.sqrt(variance / repeats))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=list(REPEATS), choices=list(REPEATS))
    plan = itertools.product(RESPONSES, parser.parse_args().rows, FEATURES, TILTS)
    cells = [cell(*each, REPEATS[each[1]], seed) for seed, each in enumerate(plan)]
    table = pd.DataFrame(cells).astype({"tilt": str})
    for columns in ("rows", "features", "tilt"):
        print(table.pivot_table("coverage", "response", columns, sort=False).round(3).to_string(), end="\n\n")
    failed = [each for each in cells if not each.holds]
    print(f"{len(failed)} of {len(cells)} cells fail", *failed, sep="\n")
