import subprocess
import sys
from functools import partial

import jax
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Normal

import rqr_jax as rqr
from rqr_jax.inference.runner import checkpoint, programs, sampling
from tests.support import ROOT, short_runs, skewed_line

X, y = skewed_line()
KILLED_AT_ITS_FIRST_SAVE = """
import os, signal, sys
import rqr_jax as rqr
from rqr_jax.storage import archive
from tests.support import skewed_line
write = archive.write
archive.write = lambda *arguments: (write(*arguments), os.kill(os.getpid(), signal.SIGKILL))
rqr.sample_static(*skewed_line(), warmup=50, checkpoint=sys.argv[1])
"""


@pytest.fixture
def calls(monkeypatch):
    """Each compiled call that advances the chains. A call whose number is in ``calls.interrupts`` is interrupted."""

    class Calls(list):
        interrupts = ()

    made, run = Calls(), programs.Sampler.run

    def counted(sampler, program, *arguments):
        made.extend([program] * (program is programs.advance))
        if len(made) in made.interrupts:
            made.interrupts = ()
            raise KeyboardInterrupt
        return run(sampler, program, *arguments)

    monkeypatch.setattr(programs.Sampler, "run", counted)
    return made


def test_a_killed_run_carries_on_to_the_same_draws(tmp_path, calls):
    assert subprocess.run([sys.executable, "-c", KILLED_AT_ITS_FIRST_SAVE, tmp_path / "run"], cwd=ROOT).returncode == -9
    resumed = rqr.sample_static(X, y, warmup=50, checkpoint=tmp_path / "run")
    rest = len(calls)
    assert resumed.coefficients.identical(rqr.sample_static(X, y, warmup=50).coefficients)
    assert len(calls) - rest == rest + 1


def test_an_interrupted_dynamic_run_carries_on_to_the_same_draws(tmp_path, calls, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    arguments, calls.interrupts = (y, rqr.Trend(), rqr.FixedEvolution(0.01)), [7]
    with pytest.raises(KeyboardInterrupt):
        rqr.sample_dynamic(*arguments, checkpoint=tmp_path / "run")
    resumed = rqr.sample_dynamic(*arguments, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(resumed.endpoints().upper, rqr.sample_dynamic(*arguments).endpoints().upper)


@short_runs
@pytest.mark.parametrize("kind", ["static", "dynamic", "own model"])
def test_a_run_carries_on_although_its_set_up_does_not_repeat_to_the_last_bit(kind, tmp_path, calls, monkeypatch):
    def own(y):
        roots = numpyro.sample("roots", Normal(0, 10).expand([2]).to_event(1))
        rqr.factor("rqr", y, *roots)

    fit = {
        "static": partial(rqr.sample_static, X),
        "dynamic": partial(rqr.sample_dynamic, model=rqr.Trend(), evolution=rqr.FixedEvolution(0.01)),
        "own model": partial(rqr.sample_model, own),
    }[kind]
    first = fit(y, draws=200, checkpoint=tmp_path / "run")
    calls.clear()
    start = sampling._on_mesh

    def nudged(sampler, inputs, schedule):
        target = jax.tree.map(lambda values: values * (1 + 1e-6), inputs.target)
        return start(sampler, inputs._replace(target=target), schedule)

    monkeypatch.setattr(sampling, "_on_mesh", nudged)
    assert fit(y, draws=200, checkpoint=tmp_path / "run").endpoints().identical(first.endpoints())
    assert not calls
    with pytest.raises(ValueError, match="other data or options"):
        fit(np.r_[y[:-1], y[-1] + 1e-9], draws=200, checkpoint=tmp_path / "run")


def test_another_runs_file_is_refused_and_left_alone(tmp_path):
    post = rqr.sample_static(X, y, checkpoint=tmp_path / "run")
    post.save(tmp_path / "model.rqr")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for change in ({"seed": 1}, {"tilt": 0.01}, {"draws": 900}):
        with pytest.raises(ValueError, match="other data or options"):
            rqr.sample_static(X, y, checkpoint=tmp_path / "run", **change)
    with pytest.raises(ValueError, match="not a checkpoint"):
        rqr.sample_static(X, y, checkpoint=tmp_path / "model.rqr")
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
