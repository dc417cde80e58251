import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rqr_jax as rqr
from tests.support import assert_same_law, compilations, seasonal_series, short_runs

y, CENTRE = seasonal_series()
MODEL = rqr.Trend(2) + rqr.Seasonal(12, 1)


@pytest.fixture(scope="module")
def post():
    return rqr.sample_dynamic(y, MODEL)


def test_the_defaults_recover_the_true_interval(post):
    interval = post.interval()
    for end, offset in zip(("lower", "upper"), rqr.population.window(stats.gamma(4, -2, 0.5), 0.9), strict=True):
        assert np.abs(interval[end] - CENTRE - offset).mean() < 1.5 * interval[f"{end}_sd"].mean() < 0.8
    assert post.rate == pytest.approx(0.56, rel=0.25)
    assert post.exact


def test_the_most_likely_evolution_is_recorded(post):
    again = rqr.sample_dynamic(y, MODEL, post.frozen_evolution(), seed=1)
    assert again.rate == pytest.approx(post.rate, rel=0.01)
    assert_same_law(again.endpoints().isel(row=[0, 100, 239]), post.endpoints().isel(row=[0, 100, 239]))


@short_runs
def test_what_a_discount_took_from_the_data_is_recorded():
    post = rqr.sample_dynamic(y, MODEL, rqr.Discount(), draws=10)
    model = rqr.StateSpace(*(matrices[0] for matrices in MODEL.matrices(240)), post.m0, post.C0, [2, 2])
    again = rqr.sample_dynamic(y, model, post.discount, rate=post.rate, draws=10)
    np.testing.assert_allclose(again.frozen_evolution().W, post.frozen_evolution().W, rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_changing_units_leaves_the_law_alone(post, scale, shift):
    moved = rqr.sample_dynamic(scale * y + shift, MODEL)
    assert moved.rate * scale**2 == pytest.approx(post.rate, rel=1e-4)
    assert_same_law((moved.endpoints() - shift) / scale, post.endpoints())


def test_new_data_of_similar_length_reuses_the_compiled_program(post):
    with compilations() as events:
        rqr.sample_dynamic(seasonal_series(250, seed=3)[0], MODEL, coverage=0.8, tilt=-0.05, seed=2).resume(10)
    assert not events


@pytest.mark.parametrize(("period", "harmonics", "states"), [(12, 6, 11), (7, None, 6), (52.18, [1, 3], 4)])
def test_a_season_repeats_at_its_period(period, harmonics, states):
    part = rqr.Seasonal(period, harmonics).parts[0]
    turns = np.angle(np.linalg.eigvals(part.G[0])) * period / (2 * np.pi)
    expected = harmonics if isinstance(harmonics, list) else range(1, period // 2 + 1)
    assert set(np.abs(turns).round(8)) == set(expected)
    assert np.linalg.matrix_rank(part.design(60)) == states == len(part.G[0])


@short_runs
def test_components_sum_to_the_ends_and_states_are_kept_on_request(post):
    kept = rqr.sample_dynamic(y, MODEL, draws=100, keep_states=True, tilts=[0, -0.05])
    components, states = kept.components(), kept.states()
    np.testing.assert_allclose(components.sum("component").sel(root="upper"), kept.endpoints().upper)
    np.testing.assert_allclose(states.sel(state="cos(1/12)"), components.sel(component="seasonal"), atol=1e-5)
    np.testing.assert_allclose(states.sel(state="level"), components.sel(component="trend"), atol=1e-5)
    season = post.components().sel(component="seasonal").mean(["chain", "draw", "root"])
    assert np.abs(season - 1.5 * np.sin(np.pi * np.arange(240) / 6)).mean() < 0.3
    with pytest.raises(ValueError, match="keep_states=True"):
        post.states()


@short_runs
@pytest.mark.parametrize(
    "evolution", [None, rqr.Discount(), rqr.LearnedScales(3, [1e-5, 1e-3]), rqr.AdaptiveDiscount(0.98)], ids=repr
)
def test_a_resumed_run_equals_an_uninterrupted_one_even_through_a_file(evolution, tmp_path):
    options = {"warmup": 30, "thin": 2}
    rqr.sample_dynamic(y, MODEL, evolution, draws=40, **options).save(tmp_path / "part.rqr")
    resumed, whole = (
        rqr.load(tmp_path / "part.rqr").resume(60),
        rqr.sample_dynamic(y, MODEL, evolution, draws=100, **options),
    )
    assert resumed.endpoints().identical(whole.endpoints())
    assert resumed.forecast_roots(5).identical(whole.forecast_roots(5))
    adaptive = isinstance(evolution, rqr.AdaptiveDiscount)
    assert ("not exact" in repr(whole.summary())) is adaptive
    assert whole.to_arviz()["posterior"].attrs["exact"] == whole.interval().attrs["exact"] == (not adaptive)
    assert 0.85 < whole.checks[0].coverage < 0.99


@short_runs
def test_the_memory_budget_thins_and_resuming_keeps_to_it():
    budget = 50 * (4 * 3 * 240 * 4) / 2**30
    with pytest.warns(rqr.FitWarning, match="One draw in 2 is stored"):
        part = rqr.sample_dynamic(y, MODEL, draws=75, memory_gib=budget)
    resumed = part.resume(1).resume(227)
    assert resumed.chains.draws.components.nbytes <= budget * 2**30
    np.testing.assert_array_equal(
        resumed.endpoints().lower, rqr.sample_dynamic(y, MODEL, draws=303).endpoints().lower[:, 7::8]
    )


@pytest.mark.slow
def test_learned_scales_have_a_default_prior_that_follows_the_units():
    plain, moved = (rqr.sample_dynamic(scale * y, MODEL, rqr.LearnedScales()) for scale in (1, 1e3))
    assert_same_law(plain.endpoints().isel(row=[0, 100, 239]), moved.endpoints().isel(row=[0, 100, 239]) / 1e3)
    assert np.abs(plain.interval().midpoint - CENTRE - 0.35).mean() < 0.4


@short_runs
def test_learned_scales_can_be_frozen_and_then_tilted():
    learned = rqr.sample_dynamic(y, MODEL, rqr.LearnedScales(3, [1e-5, 1e-3]), draws=200)
    frozen = learned.frozen_evolution()
    np.testing.assert_allclose(np.diag(frozen.W), np.repeat(learned.scales.median(["chain", "draw"]), 2))
    assert set(learned.to_arviz()["posterior"].data_vars) == {"lower", "upper", "scales", "last_state"}
    tilted = rqr.sample_dynamic(y, MODEL, frozen, tilt="equal-tailed")
    assert tilted.interval().midpoint.mean() < learned.interval().midpoint.mean()


@short_runs
@pytest.mark.parametrize("evolution", [None, rqr.Discount()], ids=str)
def test_uneven_noise_gets_a_rate_for_each_row(evolution):
    size = np.where(np.arange(1000) // 250 % 2, 1.0, 0.05)
    post = rqr.sample_dynamic(size * np.random.default_rng(0).normal(size=1000), rqr.Trend(), evolution, draws=500)
    width = post.interval().width.to_numpy()
    assert post.rate[125] > 100 * post.rate[375]
    assert width[[125, 375, 625, 875]] == pytest.approx(3.29 * size[[125, 375, 625, 875]], rel=0.5)


@short_runs
def test_a_named_tilt_is_cut_back_and_a_number_is_flagged():
    evolution = rqr.FixedEvolution([4.0, 0, 0, 0])
    with pytest.warns(rqr.FitWarning, match="so the fit uses"):
        assert not rqr.sample_dynamic(y, MODEL, evolution, tilt="shortest", rate=5, draws=500).checks[0].runaway
    with pytest.warns(rqr.FitWarning, match="admissible range"):
        rqr.sample_dynamic(y, MODEL, tilt=1.0, draws=50)


@short_runs
@pytest.mark.filterwarnings("ignore:One draw in")
@pytest.mark.parametrize("case", ["100,000 steps", "30 states"])
@pytest.mark.slow
def test_large_problems_fit(case):
    rows = 100_000 if case == "100,000 steps" else 1100
    times = np.arange(rows)
    centre = np.sin(2 * np.pi * times / 7) + 3 * np.cos(2 * np.pi * times / 365.25) + times / 500
    seasons = (
        rqr.Seasonal(7, 1) + rqr.Seasonal(365.25, 1) if rows > 2000 else rqr.Seasonal(7) + rqr.Seasonal(365.25, 11)
    )
    series = centre + np.random.default_rng(0).normal(size=rows)
    post = rqr.sample_dynamic(series, rqr.Trend(2) + seasons, chains=2, warmup=20, draws=30)
    assert np.abs(post.interval().upper - centre - 1.645).mean() < 0.4
    assert 0.88 < post.checks[0].coverage < 0.95


@short_runs
@pytest.mark.parametrize("tilts", [60, 150])
@pytest.mark.slow
def test_wide_grids_compile_on_both_sides_of_the_compact_limit(tilts):
    grid = rqr.sample_dynamic(np.tile(y, 4), MODEL + rqr.Seasonal(5), tilts=np.zeros(tilts), warmup=5, draws=2)
    lower = grid.endpoints().lower.to_numpy()
    np.testing.assert_allclose(lower, np.broadcast_to(lower[0], lower.shape), atol=1e-3)


@short_runs
@pytest.mark.parametrize("states", [1, 40])
@pytest.mark.slow
def test_matrices_that_repeat_over_time_are_the_constant_ones(states):
    f, G, W = np.ones(states), np.diag(np.linspace(1, 0.5, states)), 1e-3 * np.eye(states)
    constant, repeated = (
        rqr.sample_dynamic(y, rqr.StateSpace(f, G, 20 / states, 1), rqr.FixedEvolution(W), warmup=2, draws=2)
        for f, G, W in [(f, G, W), (np.tile(f, (240, 1)), np.tile(G, (240, 1, 1)), np.tile(W, (240, 1, 1)))]
    )
    np.testing.assert_allclose(repeated.endpoints().lower, constant.endpoints().lower, atol=1e-4)
    np.testing.assert_allclose(
        repeated.forecast_roots(3, f=f, G=G, W=W).lower, constant.forecast_roots(3).lower, atol=1e-4
    )
    with pytest.raises(ValueError, match="varies with time, so pass its future values"):
        repeated.forecast_roots(3)


@short_runs
@pytest.mark.parametrize("series", [np.full(240, 3.0), np.arange(240.0)], ids=["constant", "line"])
def test_a_series_with_no_noise_fits(series):
    interval = rqr.sample_dynamic(series, MODEL, draws=100).interval()
    np.testing.assert_allclose([interval.lower, interval.upper], [series, series], atol=1e-4)


def test_dates_label_the_rows_and_must_be_in_order():
    dated = pd.Series(y, pd.date_range("2000-01-31", periods=240, freq="ME"))
    assert (rqr.sample_dynamic(dated, MODEL).interval().row == dated.index).all()
    with pytest.raises(ValueError, match="must increase"):
        rqr.sample_dynamic(dated[::-1], MODEL)
    with pytest.warns(rqr.FitWarning, match="unevenly spaced"):
        rqr.sample_dynamic(dated.drop(dated.index[5]), MODEL)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"evolution": rqr.LearnedScales(3, 0.1), "tilt": 0.01}, "frozen_evolution"),
        ({"evolution": rqr.LearnedScales(3, 0.1), "tilt": "shortest"}, "frozen_evolution"),
        ({"evolution": rqr.AdaptiveDiscount(0.9), "tilts": [0, 0.01]}, r"rqr\.Discount"),
        ({"evolution": rqr.AdaptiveDiscount(0.9), "method": "nuts"}, r"rqr\.Discount"),
        ({"evolution": rqr.LearnedScales(3, 0.1, np.ones((4, 4)))}, "block-diagonal"),
        ({"evolution": rqr.Discount([0.9, 0.9, 0.9])}, r"one value per component \(2\)"),
        ({"evolution": rqr.FixedEvolution(np.eye(3))}, r"W must be a variance, or have shape \(4,\)"),
        ({"evolution": rqr.FixedEvolution([1, 1, -1e-12, 1])}, "positive semidefinite"),
        ({"evolution": 0.98}, "evolution must be"),
        ({"model": rqr.Trend() + rqr.Trend(), "evolution": rqr.Discount(0.5)}, "grows without bound"),
        ({"model": rqr.Regression(np.ones(7))}, "has 7 rows and y has 240"),
        ({"model": "trend"}, "sum of components"),
        ({"y": np.full(240, np.nan)}, "At least 3 rows"),
        ({"memory_gib": 1e-9}, "memory_gib"),
    ],
)
def test_bad_input_and_improper_targets_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        rqr.sample_dynamic(**{"y": y, "model": MODEL} | change)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rqr.Seasonal(7, 4), "harmonics 1 to 3"),
        (lambda: rqr.Autoregressive([1.2]), "explosive"),
        (lambda: rqr.Trend(2, C0=[[1, 2], [2, 1]]), "C0 must be symmetric and positive"),
        (lambda: rqr.StateSpace([1, 0], np.eye(3), 0, 1), "G must have shape"),
        (lambda: rqr.StateSpace([1, 0], np.eye(2), 0, 1, state_names=["a"]), "must name the 2 states"),
        (lambda: rqr.SharedMidpoint(width_drift=-1), "width_drift must be one number"),
        (lambda: rqr.Discount(98), "such as 0.98"),
        (lambda: rqr.Trend(10**6), "limit is 500"),
    ],
)
def test_bad_components_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@short_runs
def test_a_forecast_asks_for_what_it_needs():
    post = rqr.sample_dynamic(y, rqr.Trend(2) + rqr.Regression(np.column_stack([CENTRE, CENTRE**2])), draws=20)
    with pytest.raises(ValueError, match=r"future covariates as X, shaped \(14, 2\); got \(7, 2\)"):
        post.forecast_roots(14, np.ones((7, 2)))
