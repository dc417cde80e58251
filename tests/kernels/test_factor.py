import jax
import numpy as np
import numpyro
import pytest
from numpyro import infer
from numpyro.infer.util import log_density

import rqr_jax as rqr
from tests.support import plain_loss


@pytest.mark.parametrize("in_plate", [False, True])
def test_the_factor_adds_the_weighted_loss_of_the_observed_rows(in_plate):
    y, a, b, tilt = np.random.default_rng(0).normal(size=(4, 20))
    rate, y[3] = np.linspace(0.1, 2, 20), np.nan

    def model(y, rate):
        with numpyro.plate("rows", 20) if in_plate else numpyro.handlers.scale(scale=1.0):
            rqr.factor("rqr", y, a, b, coverage=0.8, tilt=tilt, rate=rate)

    def density(y, rate):
        return log_density(model, (y, rate), {}, {})[0]

    expected = pytest.approx(-np.nansum(rate * plain_loss(y, a, b, 0.8, tilt)), rel=1e-5)
    assert density(y, rate) == expected
    assert jax.jit(density)(y, rate) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"root1": np.zeros((3, 1))}, "root1 must be a number or one value per row"),
        ({"y": np.zeros((3, 1))}, "root1 must be a number or one value per row"),
        ({"y": np.array([0, np.inf, 0])}, "y has an infinite value at position 1"),
        ({"rate": -1.0}, "rate must not be negative"),
        ({"coverage": 1.0}, "coverage"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        rqr.factor("rqr", **{"y": np.zeros(3), "root1": np.zeros(3), "root2": 1.0, "rate": 1.0} | change)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("strategy", [infer.init_to_uniform, infer.init_to_sample])
def test_arviz_finds_no_likelihood_and_the_sampler_still_sees_the_loss(strategy):
    import arviz

    y = 5 + np.random.default_rng(0).normal(size=200)

    def model():
        midpoint = numpyro.sample("midpoint", numpyro.distributions.Normal(0, 10))
        rqr.factor("rqr", y, midpoint - 1.6, midpoint + 1.6, rate=0.5)

    mcmc = infer.MCMC(infer.NUTS(model, init_strategy=strategy), num_warmup=100, num_samples=100, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert mcmc.get_samples()["midpoint"].mean() == pytest.approx(5, abs=0.3)
    converted = arviz.from_numpyro(mcmc)
    assert hasattr(converted, "posterior")
    assert not hasattr(converted, "log_likelihood")
    assert not hasattr(converted, "observed_data")

    from_prior = numpyro.handlers.substitute(numpyro.handlers.seed(model, 0), substitute_fn=infer.init_to_sample)
    assert "rqr" in log_density(from_prior, (), {}, {})[1]
