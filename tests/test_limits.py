"""Each limit refuses before it allocates: the requests here would need far more than the process may have."""

import subprocess
import sys

import pytest

PROGRAM = """
import resource
import numpy as np, pandas as pd
import rqr_jax as rqr

y, X = np.sin(np.arange(300.0)), np.ones((300, 1))
post, long = rqr.sample_static(X, y), np.sin(np.arange(1e5))
path = rqr.sample_dynamic(y, rqr.Trend(), method="map")
many = pd.DataFrame({f"c{j}": pd.Categorical(np.arange(2000) % 100) for j in range(25)})
dates = pd.to_datetime(["2000-01-01"] * 40) + pd.to_timedelta([*range(39), 10**9], unit="s")
rqr.IntervalForecaster, rqr.IntervalRegressor, rqr.sample_dynamic
resource.setrlimit(resource.RLIMIT_AS, [int(open("/proc/self/statm").read().split()[0]) * 4096 + 2**30] * 2)
panel = pd.DataFrame({"id": np.repeat(np.arange(100), 500), "y": long[:50_000]})
tall = pd.DataFrame({f"c{j}": pd.Categorical(np.arange(10**6) % 100) for j in range(19)})
for size, request in {
    "10,000 columns": lambda: rqr.sample_static(np.broadcast_to(1.0, (10**6, 10**4)), y),
    "11.9 GiB": lambda: rqr.sample_static(X, y, draws=10**6, chains=800),
    "1,000,001,000 sweeps": lambda: rqr.sample_static(X, y, warmup=10**9, method="nuts"),
    "1,000,000,500 sweeps": lambda: rqr.sample_dynamic(y, rqr.Trend(), draws=10**9),
    "1,000,001,500 sweeps": lambda: post.resume(10**9),
    "chains is 1,000,000": lambda: rqr.sample_static(X, y, chains=10**6),
    "59.6 GiB": lambda: post.endpoints(np.ones((10**6, 1))),
    "1,000,000,000 steps": lambda: path.forecast_roots(10**9),
    "100,000 states": lambda: rqr.Seasonal(10**6, harmonics=10**5),
    "4,000,000,000": lambda: rqr.sample_dynamic(long, rqr.Seasonal(365, harmonics=100)),
    "2,500 columns": lambda: rqr.IntervalRegressor().fit(many, long[:2000]),
    "950,000 rows × 1,900 columns": lambda: rqr.IntervalRegressor().fit(tall, np.arange(1e6)),
    "horizon is 100,000": lambda: rqr.IntervalForecaster(horizon=10**5).fit(long),
    "100,000 steps at horizon 400": lambda: rqr.IntervalForecaster(horizon=400).fit(long),
    "100 series at horizon 400": lambda: rqr.IntervalForecaster(horizon=400).fit(panel, id="id"),
    "about 1,000,000,00": lambda: rqr.IntervalForecaster().fit(pd.Series(y[:40], dates)),
}.items():
    try:
        request()
    except ValueError as error:
        print(size in str(error) and "limit" in str(error) or error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the process's size from /proc.")
def test_each_limit_names_the_size_that_was_asked_for():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).splitlines()
    assert printed == ["True"] * PROGRAM.count("lambda:")
