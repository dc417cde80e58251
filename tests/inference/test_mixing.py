"""The convergence checks, and what a fit does when it fails them."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

import rqr_jax as rqr
from rqr_jax.inference.mixing import least_mixing
from rqr_jax.inference.static.methods import StaticProblem
from tests.support import short_runs, skewed_line

X, y = skewed_line()


def quantities(seed):
    return np.random.default_rng(seed).normal(size=(40, 4, 2000))


@pytest.mark.parametrize("seed", range(3))
def test_the_one_bad_quantity_among_many_is_found(seed):
    slow, shifted, spread = (quantities(seed) for _ in range(3))
    slow[17] = signal.lfilter([1], [1, -0.95], slow[17])
    shifted[5, 2] += 0.5
    spread[30, 1] *= 2
    assert least_mixing(slow).ess_bulk == array_stats.ess(slow[17]) < 400
    assert least_mixing(slow).ess_tail == array_stats.ess(slow[17], method="tail", prob=(0.05, 0.95))
    assert least_mixing(shifted).r_hat == array_stats.rhat(shifted[5]) > 1.01
    assert least_mixing(spread).r_hat == array_stats.rhat(spread[30]) > 1.01
    assert least_mixing(quantities(seed)).r_hat < 1.005


def test_one_chain_is_compared_with_itself():
    assert least_mixing(quantities(0)[:, :1] + np.linspace(0, 2, 2000)).r_hat > 1.1


def test_draws_that_never_move_are_worth_one_and_warn():
    post = rqr.sample_static(X, y)
    stuck = post.chains.draws._replace(position=post.chains.draws.position[:, :1, :1] * np.ones((1, 4, 1000, 1, 1)))
    summary = replace(post, chains=replace(post.chains, draws=stuck))._checked().summary()
    assert summary.checks.ess.item() == summary.parameters.ess.max() == 1
    assert "Too few draws are effective: 1, where 400" in summary.problems[0]


def test_a_length_that_was_asked_for_is_kept_and_warns():
    with pytest.warns(rqr.FitWarning, match="Too few draws are effective"):
        assert rqr.sample_static(X, y, draws=60).coefficients.sizes["draw"] == 60


@short_runs
@pytest.mark.filterwarnings("ignore:One draw in")
@pytest.mark.parametrize("memory_gib", [1.0, 0.003])
def test_the_default_length_grows_until_the_chains_mix_and_equals_a_thinned_run(memory_gib):
    def fit(**run):
        return rqr.sample_dynamic(
            y[:100], rqr.Trend(2), rqr.FixedEvolution(1e-6), rate=0.6, memory_gib=memory_gib, **run
        )

    post = fit()
    thin = post.chains.schedule.thin
    assert thin > 1
    assert post.endpoints().identical(fit(thin=thin, draws=1000).endpoints())
    assert post.resume(200).endpoints().identical(fit(thin=thin, draws=1200).endpoints())


def test_auto_changes_method_when_hmc_stalls(monkeypatch):
    hmc = StaticProblem._hmc

    def stalling(*arguments):
        chains = hmc(*arguments)
        return replace(chains, draws=chains.draws._replace(position=chains.draws.position[:, :, ::200].repeat(200, 2)))

    assert rqr.sample_static(X, y).method == "hmc"
    monkeypatch.setattr(StaticProblem, "_hmc", stalling)
    assert rqr.sample_static(X, y).method == "gibbs"
