import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, init_to_value

import rqr_jax as rqr
from tests.support import assert_same_law, short_runs


def sparse(rows, columns, signals, seed=0):
    rng = np.random.default_rng(seed)
    Z, beta = rng.normal(size=(rows, columns)), np.r_[signals, np.zeros(columns - len(signals))]
    Z = (Z - Z.mean(0)) / Z.std(0)
    return np.column_stack([np.ones(rows), Z]), 3 + Z @ beta + rng.normal(size=rows), beta


@pytest.mark.slow
def test_a_learned_slab_matches_nuts():
    """The fixed slab, with a tilt, is checked through the zoo's model."""
    X, y, _ = sparse(120, 4, [1.0, -0.4])

    def model():
        level = numpyro.sample("level", dist.Normal(3, 10).expand([2, 1]))
        scale = numpyro.sample("tau", dist.HalfCauchy(0.3).expand([2, 1]))
        scale = scale * numpyro.sample("lambda", dist.HalfCauchy(1).expand([2, 4]))
        slab = numpyro.sample("slab", dist.InverseGamma(3, 3 * 0.4**2).expand([2, 1]))
        beta = scale * numpyro.sample("z", dist.Normal().expand([2, 4]))
        numpyro.factor("slab factor", dist.Normal(0, slab**0.5).log_prob(beta))
        roots = level + beta @ X[:, 1:].T
        rqr.factor("rqr", y, *roots, rate=0.6)
        numpyro.deterministic("ends", jax.numpy.sort(roots[:, :5], axis=0))

    start = {
        "level": np.array([[1.4], [4.6]]),
        "tau": np.ones((2, 1)),
        "lambda": np.ones((2, 4)),
        "z": np.zeros((2, 4)),
    }
    nuts = NUTS(model, init_strategy=init_to_value(values=start), target_accept_prob=0.9)
    mcmc = MCMC(nuts, num_warmup=500, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    ends = np.asarray(mcmc.get_samples(group_by_chain=True)["ends"])
    prior = rqr.Horseshoe(slab_sd=0.4, slab_df=6, global_scale=0.3)
    gibbs = rqr.sample_static(X, y, rate=0.6, prior=prior, draws=8000)
    assert_same_law({"lower": ends[:, :, 0], "upper": ends[:, :, 1]}, gibbs.endpoints(X[:5]))


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
@pytest.mark.slow
def test_five_signals_among_200_columns_come_back_better_than_under_ridge():
    X, y, beta = sparse(300, 200, [2, -2, 1.5, -1, 1])

    def error(prior):
        post = rqr.sample_static(X, y, prior=prior, chains=1, warmup=300, draws=500)
        return np.linalg.norm(post.coefficients.mean(["chain", "draw", "root"]).values[1:] - beta)

    assert error(rqr.Horseshoe(5)) < 0.35 * min(error(rqr.Ridge(np.r_[10, np.full(200, sd)])) for sd in (0.1, 0.3))


@short_runs
def test_the_horseshoe_follows_the_units_and_resumes():
    X, y, _ = sparse(120, 4, [1.0, -0.4])
    plain = rqr.sample_static(X, y, tilt=-0.03, prior=rqr.Horseshoe(1), draws=1000)
    moved = rqr.sample_static(X * [1, 1e3, 1e-3, 1, 1], 100 * y, tilt=-3, prior=rqr.Horseshoe(1), draws=600).resume(400)
    np.testing.assert_allclose(moved.endpoints().upper / 100, plain.endpoints().upper, atol=1e-6)
    assert "global_scale" in plain.to_arviz()["posterior"]
