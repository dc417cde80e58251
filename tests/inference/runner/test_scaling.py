"""Single precision, batches, and more than one device, each against the plain answer."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import rqr_jax as rqr
from rqr_jax.inference.runner import batches
from rqr_jax.inference.targets import Targets
from tests.inference.runner.sharded_fit import fits
from tests.support import ROOT, assert_same_law, seasonal_series, short_runs, skewed_line


@short_runs
@pytest.mark.parametrize("method", ["hmc", "gibbs", "vb"])
def test_float32_matches_float64_far_from_the_origin(method):
    X, y = skewed_line(5000)
    X, y = X * [1, 1, 0.01] + [0, 2000, 50], y + 10_000
    single, double = (
        rqr.sample_static(X, y, tilt=-0.05, method=method, dtype=dtype, draws=2000, seed=seed).endpoints(
            X[:4], adjust=False
        )
        for seed, dtype in enumerate(["float32", "float64"])
    )
    assert_same_law(single, double)


@pytest.mark.slow
def test_float32_paths_match_float64_far_from_the_origin():
    y = seasonal_series(1000)[0] + 10_000
    model = rqr.Trend(2) + rqr.Seasonal(12, 1) + rqr.Regression(2000 + np.cos(np.arange(1000)))
    evolution = rqr.FixedEvolution([2e-3, 1e-8, 1e-5, 1e-5, 0])
    single, double = (
        rqr.sample_dynamic(y, model, evolution, dtype=dtype, seed=seed).endpoints().isel(row=[0, 300, 999])
        for seed, dtype in enumerate(["float32", "float64"])
    )
    assert_same_law(single, double)


@pytest.fixture(scope="module")
def plain():
    return fits()


def assert_same_fits(found, expected):
    for name, values in expected.items():
        assert np.mean(found[name][:, :, 0] == found[name][:, :, 1]) == 0
        for tilt in range(3):
            assert_same_law(*(dict(zip(["lower", "upper"], x[:, tilt], strict=True)) for x in (found[name], values)))


def test_a_grid_past_the_memory_budget_runs_in_batches(monkeypatch):
    """The runs are short, because a chain magnifies the round-off of another order of summation."""
    whole, sizes, take = fits(2, 3), [], Targets.take
    monkeypatch.setattr(batches, "HOST_WORKING_BYTES", 10**6 // 5)
    monkeypatch.setattr(Targets, "take", lambda rows, some: sizes.append(len(some)) or take(rows, some))
    for name, values in fits(2, 3).items():
        np.testing.assert_allclose(values, whole[name], atol=1e-5)
    assert set(sizes) == {1}


def launch(devices, *arguments):
    command = [sys.executable, "-m", "tests.inference.runner.sharded_fit", *map(str, arguments)]
    settings = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return subprocess.Popen(command, cwd=ROOT, env=settings | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": devices})


def finished(runs, files):
    try:
        assert [run.wait(timeout=400) for run in runs] == [0] * len(runs)
    finally:
        for run in runs:
            run.kill()
    return [np.load(file) for file in files]


@pytest.mark.slow
def test_four_devices_give_the_answer_of_one(plain, tmp_path):
    (found,) = finished([launch("4", tmp_path / "fit.npz")], [tmp_path / "fit.npz"])
    assert found["devices"] == 4
    assert_same_fits(found, plain)


def test_two_hosts_each_get_the_answer_of_one(plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    files = [tmp_path / f"{process}.npz" for process in range(2)]
    results = finished([launch("2", file, address, process) for process, file in enumerate(files)], files)
    assert [found["has_checkpoint"] for found in results] == [True, False]
    for found in results:
        assert found["devices"] == 4
        assert_same_fits(found, plain)
