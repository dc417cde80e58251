"""A whole warm default sample_static call against dense-mass NUTS on its target, and the mode against quantile fits."""

import warnings
from functools import partial

import baselines
import numpy as np
from scipy.stats import gmean
from sklearn.linear_model import QuantileRegressor
from statsmodels.api import QuantReg
from timing import medians, seconds, show, tables, timed

import rqr_jax as rqr

TAILS = (1 - baselines.COVERAGE) / 2, (1 + baselines.COVERAGE) / 2


def against_nuts(name, X, y):
    rqr.sample_static(X, y, draws=1)
    runs = [timed(rqr.sample_static, X, y, draws=draws) for draws in (1000, 10_000)]
    ends = [post.endpoints(X[:50], adjust=False) for post, _ in runs]
    sizes = [baselines.least_ess(end.lower.to_numpy(), end.upper.to_numpy()) for end in ends]
    short, long = (size / elapsed for size, (_, elapsed) in zip(sizes, runs, strict=True))
    post, _ = runs[-1]
    (start,) = post.mean_coefficients()
    draws = int(np.clip(1e8 / X.size, 1000, 5000))
    nuts = baselines.nuts_ess_per_second(X, y, post.rate, post.prior.midpoint, post.prior.half_width, start, draws)
    row = {"table": name, "rows": len(y), "method": post.method, "ESS/s": long, "NUTS": nuts}
    return row | {"ratio": long / nuts, "ratio at 1,000 draws": short / nuts}


def against_quantile_fits(name, X, y):
    warnings.simplefilter("ignore")
    ours, statsmodels = medians(
        partial(seconds, rqr.sample_static, X, y, method="map"),
        partial(seconds, lambda: [QuantReg(y, X).fit(tail) for tail in TAILS]),
        rounds=5,
    )
    row = {"table": name, "rows": len(y), "mode ms": 1e3 * ours, "statsmodels ratio": statsmodels / ours}
    if 5000 < len(y) < 15_000:
        pair = seconds(lambda: [QuantileRegressor(quantile=tail, alpha=0).fit(X[:, 1:], y) for tail in TAILS])
        row["scikit-learn ratio"] = pair / ours
    return row


def workloads():
    for path in tables(__doc__):
        yield path.stem, *baselines.static_workload(path)
    rng = np.random.default_rng(0)
    for rows, columns in [(200, 3), (2000, 40), (10_000, 10)]:
        X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])
        yield f"synthetic ×{columns}", X, X.sum(1) + rng.gamma(4, size=rows) / 2


if __name__ == "__main__":
    show(against_quantile_fits(*workload) for workload in workloads())
    rows = show(against_nuts(*workload) for workload in workloads())
    real = rows[~rows.table.str.startswith("synthetic")]
    print("Geometric means over the folder's tables:", *gmean(real[["ratio", "ratio at 1,000 draws"]]).round(1))
