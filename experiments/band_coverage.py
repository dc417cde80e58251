"""How often the default 90% credible bands hold the true ends of the 90% interval."""

import warnings

import numpy as np
from scipy import stats
from timing import quick_mode, show

import rqr_jax as rqr

LAWS = {"normal": stats.norm(), "skewed": stats.gamma(4, loc=-2, scale=0.5), "uneven": stats.norm()}
WINDOWS = {name: rqr.population.window(law, 0.9) for name, law in LAWS.items()}


def design(noise, rows, rng):
    """The columns, the mean and the noise's scale. The true ends are linear in the columns."""
    X = np.column_stack([np.ones(rows), rng.uniform(-1, 1, (rows, 2))])
    return X, X @ [1.0, 2.0, -1.0], 1 + 0.6 * X[:, 1] * (noise == "uneven")


def bands_hold(noise, rows, seed):
    """Whether each end's band holds the truth at 20 new rows, shaped (2, 20)."""
    rng = np.random.default_rng(seed)
    (X, mean, scale), (new, new_mean, new_scale) = design(noise, rows, rng), design(noise, 20, rng)
    with warnings.catch_warnings(action="ignore", category=rqr.FitWarning):
        band = rqr.sample_static(X, mean + scale * LAWS[noise].rvs(rows, random_state=rng), seed=seed).interval(new)
    truths = dict(zip(("lower", "upper"), new_mean + np.outer(WINDOWS[noise], new_scale), strict=True))
    return [(band[f"{end}_low"].values < true) & (true < band[f"{end}_high"].values) for end, true in truths.items()]


def study(noise, rows, repeats):
    hits = np.array([bands_hold(noise, rows, seed) for seed in range(5000, 5000 + repeats)]).mean(2)
    return {
        "noise": noise,
        "rows": rows,
        "lower": hits[:, 0].mean(),
        "upper": hits[:, 1].mean(),
        "error": stats.sem(hits).max(),
    }


if __name__ == "__main__":
    sizes, repeats = ([500], 3) if quick_mode(__doc__) else ([100, 500, 2000, 10_000], 300)
    show(study(noise, rows, repeats) for noise in LAWS for rows in sizes)
