import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rqr_jax as rqr
from rqr_jax import kernels
from rqr_jax.core.sites import Sites
from rqr_jax.kernels.static import gram
from rqr_jax.kernels.static.prior import GaussianLaw, RootPrior
from rqr_jax.kernels.static.row_blocks import RowBlocks
from rqr_jax.kernels.static.screening import VisitedRows, make_screen
from tests.support import assert_same_law, plain_loss, short_runs, skewed_line


@pytest.mark.parametrize("limit", [0, 10**9], ids=["streamed", "stored"])
@pytest.mark.parametrize(("rows", "columns"), [(7, 1), (131, 4), (9001, 5), (2500, 50)])
def test_each_layout_gives_the_weighted_moments(rows, columns, limit, monkeypatch):
    monkeypatch.setattr(gram, "MOST_STORED_PRODUCTS", limit)
    rng = np.random.default_rng(0)
    X, (p, h) = rng.normal(size=(rows, columns)), rng.uniform(size=(2, rows))
    with jax.enable_x64(True):
        matrix, vector = jax.jit(lambda X, sites: gram.lay_out(X).moments(sites))(X, Sites(p, h))
    np.testing.assert_allclose(matrix, (X.T * p) @ X, atol=1e-9)
    np.testing.assert_allclose(vector, h @ X, atol=1e-9)


def test_gibbs_runs_in_the_callers_scan_and_vmap_in_float32_with_no_promotion():
    X, y = skewed_line()
    start = rqr.pilot(X, y).coefficients

    @jax.jit
    @jax.vmap
    def chain(key):
        gibbs = kernels.static_gibbs(kernels.make_regression(X, 0.01), kernels.make_target(y, rate=0.5, tilt=-0.05))

        def step(state, key):
            state, info = gibbs.step(key, state)
            return state, (state.position, info.swapped)

        return jax.lax.scan(step, gibbs.init(start), jax.random.split(key, 3000))[1]

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        positions, swapped = chain(jax.random.split(jax.random.key(0), 4))
    assert positions.dtype == jnp.float32
    assert abs(swapped.mean() - 0.5) < 0.02
    roots = np.sort(np.asarray(positions)[:, 200:] @ X[:4].T, axis=2)
    checked = rqr.sample_static(X, y, rate=0.5, tilt=-0.05, prior=rqr.Ridge(10), draws=3000)
    assert_same_law({"lower": roots[:, :, 0], "upper": roots[:, :, 1]}, checked.endpoints(X[:4]))


def test_shape_mistakes_are_named():
    model = kernels.make_regression(np.ones((5, 2)), 1.0)
    with pytest.raises(ValueError, match=r"\(2, 2\)"):
        kernels.static_gibbs(model, kernels.make_target(np.ones(5), rate=1)).init(np.ones(2))
    with pytest.raises(ValueError, match="5 rows"):
        kernels.static_ecm(model, kernels.make_target(np.ones(4), rate=1)).init(np.ones((2, 2)))


@pytest.mark.parametrize("visited", [(24, 24), (16, 40)])
def test_hmc_is_exact_when_it_often_leaves_the_screened_region(visited):
    X, y = skewed_line()
    exact = rqr.sample_static(X, y, rate=0.5, tilt=-0.05, prior=rqr.Ridge(10), method="gibbs", draws=10_000)
    draws = exact.coefficients.values.reshape(-1, 2, 3)

    @jax.jit
    @jax.vmap
    def chain(key):
        problem = kernels.make_regression(X, 0.01), kernels.make_target(y, rate=0.5, tilt=-0.05)
        guess = draws.mean(0) + 0.03, 0.5 * np.cov(draws.reshape(-1, 6).T)
        hmc = kernels.static_hmc(*problem, *guess, visited_rows=visited)

        def step(state, key):
            state = hmc.step(key, state)[0]
            return state, (state.position, state.point.far_energy)

        return jax.lax.scan(step, hmc.init(guess[0]), jax.random.split(key, 30_000))[1]

    positions, far_energy = chain(jax.random.split(jax.random.key(0, impl="philox4x32"), 4))
    assert (far_energy > 1e-3).mean() > 0.3
    roots = np.sort(np.asarray(positions)[:, 200:] @ X[:4].T, axis=2)
    assert_same_law({"lower": roots[:, :, 0], "upper": roots[:, :, 1]}, exact.endpoints(X[:4]))


@short_runs
def test_a_wide_design_needs_few_steps():
    """With sharp kinks it needs thirteen."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(2000), rng.normal(size=(2000, 39))])
    post = rqr.sample_static(X, X.sum(1) + rng.gamma(2, size=2000), method="hmc", warmup=300, draws=300)
    assert np.median(np.pi / 2 / post.chains.state.step_size) < 7


@pytest.mark.parametrize("spread", [0.1, 1, 10])
def test_the_screen_reproduces_the_energy_inside_and_outside_its_region(spread):
    (X, y), rng = skewed_line(2000), np.random.default_rng(0)
    X[1::2], y[1::2] = X[::2], y[::2]
    centre, tilt = rqr.pilot(X, y).coefficients, -0.05 * X[:, 1]

    def energy(position):
        return 0.7 * plain_loss(y, *(np.asarray(position) @ X.T), 0.9, tilt).sum() + np.sum((position - 1) ** 2) / 8

    with jax.enable_x64(True):
        prior = RootPrior(GaussianLaw(mean=jnp.ones(3), precision=jnp.eye(3) / 4))
        rows = RowBlocks(jnp.asarray(X.reshape(4, 500, 3)).mT, jnp.asarray(y.reshape(4, 500)), prior)
        target = kernels.make_target(y, rate=0.7, tilt=tilt)
        screen = jax.jit(make_screen, static_argnums=4)(
            rows, target, jnp.asarray(centre), 1e-3 * (jnp.eye(6) + 0.3), VisitedRows(near=51, within=201)
        )
        exact, near = jax.jit(screen.exact_energy), jax.jit(jax.value_and_grad(screen.near_energy, has_aux=True))
        for z in spread * rng.normal(size=(5, 6)):
            rise = float(energy(screen.position(z)) - energy(centre))
            assert float(exact(rows, z).energy) == pytest.approx(rise, rel=1e-9)
            (guide, unblurred), gradient = near(z, jnp.array(1e-9))
            np.testing.assert_allclose(unblurred, gradient, rtol=1e-4, atol=1e-4)
            assert spread > 0.1 or float(guide) == pytest.approx(rise, abs=1e-4)


def test_under_vmap_the_far_rows_stay_behind_a_real_branch():
    X, y = skewed_line()
    problem, centre = (kernels.make_regression(X, 0.01), kernels.make_target(y, rate=0.5)), rqr.pilot(X, y).coefficients
    hmc = kernels.static_hmc(*problem, centre, 0.01 * np.eye(6))
    step = jax.vmap(jax.vmap(lambda key: hmc.step(key, hmc.init(centre))))
    assert "cond[" in str(jax.make_jaxpr(step)(jax.random.split(jax.random.key(0), (2, 3))))


def test_warm_up_tunes_hmc_to_its_acceptance_rate_and_then_leaves_the_step_size_alone():
    X, y = skewed_line()
    problem = kernels.make_regression(X, 0.01), kernels.make_target(y, rate=0.5)
    centre = rqr.pilot(X, y).coefficients
    # A guess this wide needs steps far shorter than the first.
    hmc = kernels.static_hmc(*problem, centre, 2 * np.eye(6), warmup=400)

    def step(state, key):
        state, info = hmc.step(key, state)
        return state, (state.step_size, info.acceptance_rate)

    keys = jax.random.split(jax.random.key(0), (2000, 8))
    _, (sizes, acceptance) = jax.vmap(lambda own: jax.lax.scan(step, hmc.init(centre), own), 1, (0, 1))(keys)
    assert (sizes[399] < np.pi / 16).all()
    assert (sizes[398] != sizes[399]).all()
    assert (sizes[399:] == sizes[399]).all()
    assert acceptance[400:].mean() == pytest.approx(0.87, abs=0.07)
