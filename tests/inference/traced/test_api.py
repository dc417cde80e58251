import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import polars as pl
import pytest
from numpyro import distributions, handlers
from numpyro.infer import MCMC, NUTS

import rqr_jax as rqr
from tests.support import (
    clinic_visits,
    compilations,
    concrete,
    covered,
    nuts_draws,
    seasonal_series,
    short_runs,
    skewed_line,
    widening_line,
)

X, y = skewed_line(600)
NEW_X, NEW_Y = skewed_line(4000, seed=1)


def lines(X, y=None, **options):
    beta = numpyro.sample("beta", distributions.Normal(0, 100).expand([2, X.shape[1]]).to_event(2))
    numpyro.deterministic("gap", beta[1, 0] - beta[0, 0])
    rqr.factor("rqr", y, X @ beta[0], X @ beta[1], **options)


@pytest.fixture(scope="module")
def grid():
    return rqr.sample_model(lines, X, y, tilts=[-0.1, 0.0, 0.05])


def test_a_grid_is_a_posterior_that_predicts_on_new_arguments(grid):
    assert isinstance(grid, rqr.Posterior)
    assert grid.method == "hmc"
    assert "No problems found" in repr(grid.summary())
    assert grid.to_arviz()["posterior"]["beta"].dims == ("chain", "draw", "tilt", "beta_dim_0", "beta_dim_1")
    intervals = grid.predict_interval(NEW_X)
    assert [covered(own, NEW_Y) for own in intervals] == pytest.approx([0.9] * 3, abs=0.03)
    assert (np.diff(intervals.mean((1, 2))) > 0).all()
    by_hand = np.sort(grid.samples("beta").beta.values @ NEW_X[:5].T, axis=-2).mean((1, 2))
    for found in (grid.interval(NEW_X[:5]), grid.interval(NEW_X[:5], NEW_Y[:5]), grid.interval(X=NEW_X[:5], y=None)):
        np.testing.assert_allclose(np.stack([found.lower, found.upper], axis=1), by_hand)
    assert grid.losses((NEW_X[:5],), NEW_Y[:5]).per_row.shape == (3, 5)


def test_folds_are_judged_on_rows_that_they_did_not_see():
    wide = np.column_stack([X[:150], np.random.default_rng(0).normal(size=(150, 12))])
    with pytest.warns(rqr.FitWarning):
        post = rqr.sample_model(lines, wide, y[:150], rate=20.0, draws=200, method="hmc")
    assert post.cross_validate(3).coverage.item() < covered(post.predict_interval(), y[:150]) - 0.05


def test_an_inadmissible_tilt_is_named_and_the_others_are_not():
    with pytest.warns(rqr.FitWarning, match="Tilt 0.4: The tilt is outside the admissible range"):
        post = rqr.sample_model(lines, X, y, tilts=[-0.1, 0.0, 0.4])
    assert len(post.problems) == 1


def test_named_tilts_place_the_interval():
    posts = {name: rqr.sample_model(lines, X, y, tilt=name) for name in ("shortest", "equal-tailed")}
    shortest, equal = (post.predict_interval(NEW_X) for post in posts.values())
    assert np.ptp(shortest, axis=1).mean() < 0.985 * np.ptp(equal, axis=1).mean()
    assert covered(shortest, NEW_Y) == pytest.approx(0.9, abs=0.03)
    assert [np.mean(equal[:, 0] > NEW_Y), np.mean(equal[:, 1] < NEW_Y)] == pytest.approx([0.05, 0.05], abs=0.02)


def test_the_models_own_tilt_and_rate_stand_unless_replaced():
    def tilted(X, y):
        lines(X, y, tilt=-0.07, rate=0.4)

    own = rqr.sample_model(tilted, X, y)
    assert (own.tilt, own.rate) == (-0.07, 0.4)
    assert own.interval().identical(rqr.sample_model(lines, X, y, tilt=-0.07, rate=0.4).interval())


def test_the_default_rate_follows_the_width_so_that_quiet_rows_are_covered():
    (X, y), (new_X, new_y) = widening_line(600), widening_line(8000, seed=1)
    post = rqr.sample_model(lines, X, y)
    assert post.rate[X[:, 1] < 1].mean() > 8 * post.rate[X[:, 1] > 4].mean()
    is_quiet = new_X[:, 1] < 1.5
    assert covered(post.predict_interval(new_X)[is_quiet], new_y[is_quiet]) == pytest.approx(0.9, abs=0.04)


def test_raw_columns_start_in_the_ordered_basin():
    post = rqr.sample_model(lines, *concrete())
    assert post.checks[0].crossing < 0.01
    assert post.checks[0].coverage == pytest.approx(0.9, abs=0.02)


def groups(ids, y):
    mean = numpyro.sample("mean", distributions.Normal(0, 100))
    scale = numpyro.sample("scale", distributions.HalfNormal(10))
    half_width = numpyro.sample("half_width", distributions.HalfNormal(10))
    with numpyro.plate("group", ids.max() + 1):
        level = numpyro.sample("level", distributions.Normal(mean, scale))
    with numpyro.plate("row", len(ids)):
        rqr.factor("rqr", y, level[ids] - half_width, level[ids] + half_width)


@short_runs
@pytest.mark.parametrize("count", [30, pytest.param(620, marks=pytest.mark.slow)])
def test_a_group_scale_does_not_collapse_and_a_new_group_comes_from_its_prior(count):
    rng = np.random.default_rng(0)
    ids = np.arange(8 * count) % count
    y = 50 + 4 * rng.normal(size=count)[ids] + rng.normal(size=len(ids))
    post = rqr.sample_model(groups, ids, y, chains=2, warmup=100, draws=100)
    assert post.unit == pytest.approx(1, abs=0.1)
    known, new = np.ptp(post.predict_interval(np.array([0, count])), axis=1)
    assert known < 5
    assert new == pytest.approx(2 * 1.645 * 4.2, rel=0.25)


@short_runs
def test_blocks_predict_at_a_new_frame_as_they_do_at_blank_rows():
    def model(data):
        roots = rqr.zoo.linear("b", data[["dose"]], y=data["y"], sd=3.0)
        roots += rqr.zoo.smooth("f", data["age"], y=data["y"], on="midpoint", knots=6, sd=2.0)
        rqr.factor("rqr", data["y"], *(roots + rqr.zoo.groups("u", data["patient"], y=data["y"], sd=1.0)))

    data = clinic_visits(200)
    post = rqr.sample_model(model, data.assign(y=data.y.mask(data.index >= 190)), draws=300)
    at_blanks = post.interval().isel(row=slice(190, None))
    np.testing.assert_allclose(post.interval(data[190:]).upper, at_blanks.upper)
    assert post.interval(data[190:].drop(columns="y")).row.values.tolist() == list(range(190, 200))
    stranger = pl.from_pandas(data[190:].assign(patient="someone else"))
    assert (np.ptp(post.predict_interval(stranger), axis=1) > 1.1 * at_blanks.width).all()


@pytest.mark.slow
def test_state_paths_take_gibbs_and_go_on_into_the_future():
    def model(y):
        rqr.factor("rqr", y, *rqr.zoo.states("level", rqr.Trend() + rqr.Seasonal(12, 1), y=y))

    series, centre = seasonal_series(252)
    post = rqr.sample_model(model, series[:240])
    assert post.method == "gibbs"
    future = post.predict_interval(np.full(12, np.nan))
    assert np.abs(future.mean(1) - centre[240:]).max() < 1


def test_responses_that_the_model_closes_over_do_not_stop_a_prediction():
    rates = np.linspace(0.3, 0.5, len(y))
    post = rqr.sample_model(lambda X: lines(X, y, rate=rates), X)
    assert covered(post.predict_interval(NEW_X), NEW_Y) == pytest.approx(0.9, abs=0.03)


def test_a_model_that_standardizes_its_own_rows_refuses_new_ones():
    post = rqr.sample_model(lambda X, y: lines(np.c_[X[:, 0], X[:, 1:] - X[:, 1:].mean(0)], y), X, y)
    with pytest.raises(ValueError, match="changes the model's roots at the fitted ones"):
        post.interval(NEW_X + 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": NEW_X[:, :2]}, r"X was fitted with shape \(600, 3\)"),
        ({"X": NEW_X, "y": NEW_Y[:3]}, "one number of rows"),
        ({"y": NEW_Y}, "roots are not finite at new row 0"),
        ({"X": 3.0}, "one value for each new row"),
        ({"coverage": 0.8}, "they give no new rows"),
    ],
)
def test_bad_new_arguments_are_named(grid, arguments, message):
    with pytest.raises(ValueError, match=message):
        grid.interval(**arguments)


def test_a_saved_posterior_needs_its_model_only_for_new_work(grid, tmp_path):
    grid.save(tmp_path / "post.rqr")
    loaded = rqr.load(tmp_path / "post.rqr")
    np.testing.assert_allclose(loaded.interval().upper, grid.interval().upper, atol=1e-5)
    # Round-off can move one draw across the edge of a band.
    np.testing.assert_allclose(loaded.interval().upper_high, grid.interval().upper_high, atol=5e-3)
    assert abs(loaded.interval().upper_high - grid.interval().upper_high).median() < 1e-5
    pd.testing.assert_frame_equal(loaded.summary().parameters, grid.summary().parameters)
    with pytest.raises(ValueError, match="with_model"):
        loaded.resume()
    with pytest.raises(ValueError, match="do not give the roots"):
        loaded.with_model(lines, X[:, ::-1], y)
    longer = rqr.sample_model(lines, X, y, tilts=grid.tilt, draws=1100)
    np.testing.assert_array_equal(loaded.with_model(lines, X, y).resume(100).samples().beta, longer.samples().beta)


def test_new_data_of_one_shape_compile_only_the_start_and_are_not_mistaken_for_the_old(grid):
    def closing_over(values):
        return lambda X, y: lines(jax.jit(lambda X: X * values)(X), y)

    with compilations() as events:
        again = rqr.sample_model(lines, X, y + 5, tilts=[-0.1, 0.0, 0.05])
    assert len(events) <= 2
    np.testing.assert_allclose(again.interval().lower - 5, grid.interval().lower, atol=0.05)
    first, second = (rqr.sample_model(closing_over(jnp.full(3, size)), X, y).samples("gap").gap for size in (1.0, 4.0))
    assert first.mean() / second.mean() == pytest.approx(4, rel=0.05)


def test_masked_rows_and_a_second_loss_are_left_as_the_model_has_them():
    def model(X, y):
        beta = numpyro.sample("beta", distributions.Normal(0, 100).expand([2, 3]).to_event(2))
        with handlers.mask(mask=jnp.arange(len(y)) >= 100):
            rqr.factor("rqr", np.where(np.arange(len(y)) < 100, 1e3, y), *(beta @ X.T))
        narrow = numpyro.sample("narrow", distributions.Normal(jnp.array([-1.0, 1.0]), 1).to_event(1))
        rqr.factor("half", y - X @ np.array([1.0, 2, -1]), *narrow, coverage=0.5, rate=1.0)

    post = rqr.sample_model(model, X, y, factor="rqr")
    assert post.interval().width.mean() < 4
    assert np.diff(post.samples().narrow.mean(("chain", "draw"))) == pytest.approx(1.4, abs=0.2)
    with pytest.raises(ValueError, match="Name the one to fit"):
        rqr.sample_model(model, X, y)


def discrete(X, y):
    lines(X * numpyro.sample("k", distributions.Poisson(3)), y)


def subsampled(X, y):
    with numpyro.plate("rows", len(y), subsample_size=10):
        pass
    lines(X, y)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("lines", {}, "must be a NumPyro model"),
        (lambda X, y: numpyro.sample("a", distributions.Normal()), {}, "never calls rqr.factor"),
        (lambda X, y: rqr.factor("rqr", y, 0.0, 1.0), {}, "no latent site"),
        (discrete, {}, "'k' is discrete"),
        (subsampled, {}, "subsamples its rows"),
        (lambda X, y: lines(X * np.nan, y), {}, "not finite at the start"),
        (lambda X, y: lines(X, y + numpyro.sample("a", distributions.Normal())), {}, "y of rqr.factor depends on"),
        (lambda X, y: lines(X, y, tilt=numpyro.sample("a", distributions.Normal())), {}, "tilt depends on"),
        (lambda X, y: groups(np.zeros(len(y), int), y), {"init": {"scale": -1.0}}, "'scale' starts outside"),
        (lines, {"init": {"beat": np.zeros((2, 3))}}, r"init has 'beat', .* \['beta'\]"),
        (lines, {"init": {"beta": np.zeros(3)}}, r"shape \(2, 3\)"),
        (lines, {"rate": rqr.LearnedRate()}, "cannot learn the rate"),
        (lines, {"method": "gibbs"}, "no linear or state-path site"),
    ],
)
def test_a_model_or_option_that_cannot_be_fitted_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        rqr.sample_model(model, X, y, **options)


def test_another_sampler_is_told_that_it_needs_a_rate():
    with pytest.raises(ValueError, match="sample_model can choose one"):
        nuts_draws(lines, X, y)


def test_numpyro_can_run_in_single_precision_before_and_after_on_the_same_arrays():
    closed_over = X.copy()

    def model(y):
        lines(closed_over, y, rate=0.4)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
    widths = [rqr.sample_model(model, y).samples().gap.mean()]
    mcmc.run(jax.random.key(0), y)
    widths += [mcmc.get_samples()["gap"].mean(), rqr.sample_model(model, y).samples().gap.mean()]
    assert np.ptp(np.abs(widths)) < 0.06
