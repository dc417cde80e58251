"""What a fit does on an accelerator, as far as a CPU that takes the same branches can show."""

import re
import subprocess
import sys
from collections import Counter

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro.distributions import Normal

import rqr_jax as rqr
from rqr_jax.runtime import compiling
from tests.support import ROOT, clinic_visits, compilations, pretend_platform, seasonal_series, short_runs, skewed_line

TILTS = np.linspace(-0.1, 0.05, 16)
SHORT = {"draws": 20, "warmup": 20, "chains": 2}


def lines(X, y):
    beta = numpyro.sample("beta", Normal(0, 10).expand([2, X.shape[1]]).to_event(2))
    rqr.factor("rqr", y, *(beta @ X.T))


def path(y):
    rqr.factor("rqr", y, *rqr.zoo.states("level", rqr.Trend(), rqr.FixedEvolution(0.01), y=y), rate=0.5)


@pytest.fixture
def reads(monkeypatch):
    """Counts the arrays that come back to the host, by `jax.device_get` or by Python asking for a value."""
    counted = Counter()
    kind = type(jax.numpy.zeros(()))
    value = kind._value

    def read(array):
        counted["arrays"] += 1
        return value.fget(array)

    monkeypatch.setattr(kind, "_value", property(read))
    return counted


@short_runs
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["hmc", "map"])
def test_a_static_grid_is_a_handful_of_programs_whose_transfers_do_not_grow_with_the_work(
    method, dtype, monkeypatch, reads
):
    X, y = skewed_line(40_000)
    options = {"tilts": TILTS, "method": method, **SHORT}
    expected = rqr.sample_static(X, y, **options).mean_coefficients()
    pretend_platform(monkeypatch, "gpu")
    counts = []
    for rows in (1000, 40_000):
        reads.clear()
        with compilations() as programs:
            found = rqr.sample_static(X[:rows], y[:rows], dtype=dtype, **options).mean_coefficients()
        assert len(programs) <= 5
        counts.append(reads["arrays"])
    # More rows are more blocks and other Newton steps.
    assert 0 < counts[0] == counts[1] < 40
    np.testing.assert_allclose(found, expected, atol=0.04 if method == "hmc" else 3e-3)


@pytest.fixture
def programs_on_a_tpu(monkeypatch):
    """Each program that would go to a TPU, lowered for one. It still runs here."""
    pretend_platform(monkeypatch, "tpu")
    modules = []
    run = compiling._run

    def lowering(function, *arguments, **named):
        if jax.default_device.value is None:
            modules.append(function.trace(*arguments, **named).lower(lowering_platforms=("tpu",)).as_text())
        return run(function, *arguments, **named)

    monkeypatch.setattr(compiling, "_run", lowering)
    return modules


DEFAULTS = {
    "static": lambda: rqr.sample_static(*skewed_line(), tilts=TILTS[:2], **SHORT),
    "dynamic": lambda: rqr.sample_dynamic(seasonal_series(60)[0], rqr.Trend(), tilts=TILTS[:2], **SHORT),
    "formula": lambda: rqr.Model("y ~ s(age, k=5) + (1 | nurse)", clinic_visits(80)).sample(tilts=TILTS[:2], **SHORT),
    "own model": lambda: rqr.sample_model(lines, *skewed_line(), tilts=TILTS[:2], **SHORT),
    "own path": lambda: rqr.sample_model(path, seasonal_series(110)[0], method="gibbs", **SHORT),
}


@short_runs
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * ("own" in name)) for name in DEFAULTS])
def test_on_a_tpu_the_defaults_need_no_float64_and_no_call_to_the_host(name, programs_on_a_tpu):
    post = DEFAULTS[name]()
    assert post.chains.schedule.dtype == "float32"
    assert post.checks[0].coverage > 0.8
    assert 2 <= len(set(programs_on_a_tpu)) <= 8
    for module in set(programs_on_a_tpu):
        assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|[<x]f64>", module)
        assert all("HIGHEST" in product for product in re.findall(r"stablehlo\.dot_general.*", module))


def test_on_a_tpu_the_forecaster_runs_on_the_host(programs_on_a_tpu):
    forecast = rqr.IntervalForecaster(horizon=2).fit(pd.Series(seasonal_series(60)[0])).forecast()
    assert len(forecast) == 2
    assert not programs_on_a_tpu


ON_THE_SECOND_DEVICE = """
import jax, jax.numpy as jnp
from rqr_jax.runtime.threads import on_every_core
with jax.default_device(jax.devices()[1]), jax.enable_x64(True):
    print(*{(values.device.id, values.dtype.name) for values in on_every_core(jnp.ones, [1, 2, 3, 4])})
"""


def test_worker_threads_keep_the_callers_device_and_precision(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    printed = subprocess.check_output([sys.executable, "-c", ON_THE_SECOND_DEVICE], text=True)
    assert printed.strip() == "(1, 'float64')"


def test_no_other_thread_pool_is_made():
    makers = [file.name for file in (ROOT / "rqr_jax").rglob("*.py") if "ThreadPoolExecutor(" in file.read_text()]
    assert makers == ["threads.py"]
