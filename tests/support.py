"""Data, oracles and Monte Carlo comparisons that several test files share. No oracle calls the library."""

import importlib
import json
import pkgutil
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from scipy.linalg import block_diag

import rqr_jax
from rqr_jax.runtime import devices

ROOT = Path(__file__).parent.parent
CONCRETE = ROOT / "examples" / "concrete.csv"

short_runs = pytest.mark.filterwarnings("ignore:.*(The chains disagree|Too few draws|The roots cross)")
few_divergences = pytest.mark.filterwarnings(r"ignore:(.* )?\d transitions diverged")


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def skewed_line(rows=300, seed=0):
    """An intercept and two covariates, with right-skewed noise of deviation 1."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.uniform(-1, 1, (rows, 2))])
    return X, X @ [1.0, 2.0, -1.0] + (rng.gamma(4, size=rows) - 4) / 2


def widening_line(rows, seed=0):
    """An intercept and a covariate, along which skewed noise grows tenfold."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.5, 5, rows)
    return np.column_stack([np.ones(rows), x]), 1 + 2 * x + x * (rng.gamma(4, size=rows) - 4) / 2


def growth_curves(seed=0, subjects=20, times=8):
    """Subjects who grow at their own pace, fitted by one slope and an indicator each; and each row's subject."""
    rng = np.random.default_rng(seed)
    subject, time = np.divmod(np.arange(subjects * times), times)
    time = time / times
    level, pace = rng.normal(size=(2, subjects))[:, subject]
    X = np.column_stack([np.ones(len(time)), time, np.eye(subjects)[subject, 1:]])
    return X, level + (3 + pace) * time + 0.3 * rng.normal(size=len(time)), subject


def concrete():
    table = pd.read_csv(CONCRETE)
    return np.column_stack([np.ones(len(table)), table.iloc[:, :-1]]), table.strength.to_numpy()


def plain_loss(y, a, b, coverage, tilt=0.0):
    e = (y - a) * (y - b)
    return e * (coverage - (e < 0)) - coverage * tilt * (a + b - 2 * y)


def mean_and_error(draws):
    """Over the leading chain and draw axes."""
    draws = np.asarray(draws)
    size = np.clip(np.abs(effective_sample_size(draws)), 1, draws.shape[0] * draws.shape[1])
    return draws.mean((0, 1)), draws.std((0, 1)) / np.sqrt(size)


def moments(draws):
    """The mean and the variance, each with its Monte Carlo error."""
    draws = np.asarray(draws)
    return mean_and_error(draws), mean_and_error((draws - draws.mean((0, 1))) ** 2)


def assert_within_errors(difference, error, limit=4.5):
    worst = np.max(np.abs(difference) / error)
    assert worst < limit, f"{worst:.1f} Monte Carlo errors apart"


def assert_same_moments(first, second):
    for (a, a_error), (b, b_error) in zip(moments(first), moments(second), strict=True):
        assert_within_errors(a - b, np.hypot(a_error, b_error))


def assert_same_law(first, second):
    """Two sets of endpoint draws agree in mean and variance."""
    for end in ("lower", "upper"):
        assert_same_moments(first[end], second[end])


def assert_matches_reference(ends, case):
    for end in ("lower", "upper"):
        expected = {name: np.array(values) for name, values in case[end].items()}
        (mean, error), (variance, variance_error) = moments(ends[end])
        slack = 0.1 * expected["sd"] + 4 * np.hypot(expected["mcse"], error)
        np.testing.assert_array_less(np.abs(mean - expected["mean"]), slack)
        sd_slack = 0.1 * expected["sd"] + 4 * np.hypot(expected["mcse"], variance_error / (2 * expected["sd"]))
        np.testing.assert_array_less(np.abs(np.sqrt(variance) - expected["sd"]), sd_slack)


def covered(intervals, y):
    return np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1]))


@contextmanager
def compilations():
    """A list that gains an entry whenever JAX traces and lowers a program."""
    events = []

    def listen(name, seconds, **details):
        if name.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def dense_path_prior(rows, f, G, m0, C0, W):
    """The mean and covariance of all states at all times, and the matrix that maps them to the root."""
    size = len(m0)
    f, G, W = np.broadcast_to(f, (rows, size)), *(np.broadcast_to(M, (rows, size, size)) for M in (G, W))
    reach, maps = np.eye(size, size * (rows + 1)), []
    for t in range(rows):
        reach = G[t] @ reach + np.eye(size, size * (rows + 1), k=size * (t + 1))
        maps.append(reach)
    maps = np.vstack(maps)
    return maps[:, :size] @ m0, maps @ block_diag(C0, *W) @ maps.T, block_diag(*f)


def seasonal_series(rows=240, seed=0):
    """A wandering level and a season of 12 rows, with right-skewed noise of deviation 1; and the two's sum."""
    rng = np.random.default_rng(seed)
    centre = 20 + np.cumsum(rng.normal(0, 0.05, rows)) + 1.5 * np.sin(np.pi * np.arange(rows) / 6)
    return centre + (rng.gamma(4, size=rows) - 4) / 2, centre


def clinic_visits(rows=240, seed=0, patients=16):
    """Patients in clinics, each with a level and a slope, a curve in ``age``, and skewed noise that grows with it."""
    rng = np.random.default_rng(seed)
    patient = rng.permutation(rows) % patients
    level, slope = rng.normal(size=(2, patients))[:, patient]
    data = pd.DataFrame(
        {
            "age": rng.uniform(0, 6, rows),
            "dose": rng.normal(size=rows),
            "sex": rng.choice(["f", "m"], rows),
            "patient": [f"p{number}" for number in patient],
            "clinic": patient % 4,
            "nurse": rng.integers(5, size=rows),
        }
    )
    mean = 10 + 2 * np.sin(data.age) + 1.5 * (data.sex == "m") + level + (1 + 0.5 * slope) * data.dose
    return data.assign(y=mean + (0.4 + data.age / 10) * (rng.gamma(4, size=rows) - 4) / 2)


def nuts_draws(model, *args, draws=1500, kernel=None, seed=0, **kwargs):
    """One chain of NumPyro's own MCMC: each site shaped (1, draw, ...)."""
    mcmc = MCMC(kernel or NUTS(model), num_warmup=400, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(seed), *args, **kwargs)
    return {name: np.asarray(values, float) for name, values in mcmc.get_samples(group_by_chain=True).items()}


def pretend_platform(monkeypatch, name):
    """Take every branch that the library takes on such a device, though the arrays stay on this CPU."""
    for module in pkgutil.walk_packages(rqr_jax.__path__, "rqr_jax."):
        importlib.import_module(module.name)
    real = devices.platform
    for module in list(sys.modules.values()):
        if module.__name__.startswith("rqr_jax") and vars(module).get("platform") is real:
            monkeypatch.setattr(module, "platform", lambda: name)
