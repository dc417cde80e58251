"""The estimator with linear features. `test_learned_features` has the rest."""

import gc
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import rqr_jax as rqr
from rqr_jax.tabular.division import divide
from rqr_jax.tabular.settings import TableSettings
from tests.support import compilations, covered

UNMET_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "Repeating a row changes how the rows are divided.",
}
linear = partial(rqr.IntervalRegressor, features="linear")
NOISE = stats.gamma(2, loc=-2)


def table(rows=1000, seed=0, noise=NOISE):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    return X, 10 + X @ [2, -1] + noise.rvs(rows, random_state=rng)


def frame(rows=1000, seed=0):
    X, y = table(rows, seed)
    rng = np.random.default_rng(seed + 100)
    site, flag = rng.choice(["north", "south", "east"], rows), rng.random(rows) < 0.5
    size = np.where(rng.random(rows) < 0.05, np.nan, X[:, 1])
    return pd.DataFrame({"a": X[:, 0], "size": size, "site": site, "flag": flag}), y + 5 * (site == "east") + flag


X, y = table()
DIVISION = divide(np.arange(len(y)), TableSettings.checked(linear(), []), "split", False, np.random.RandomState(0))
FRESH_X, FRESH_Y = table(20_000, seed=1)


@pytest.fixture(scope="module")
def plain():
    return linear().fit(X, y).predict_interval(FRESH_X)


@pytest.mark.parametrize("tilt", ["shortest", "equal-tailed", 0, 0.1])
@pytest.mark.parametrize("calibrate", [True, False])
def test_each_placement_finds_its_population_window(tilt, calibrate):
    reg = linear(tilt=tilt, calibrate=calibrate).fit(*table(12_000))
    window = rqr.population.window(NOISE, 0.9, tilt)
    assert reg.predict_interval([[0, 0]])[0] - 10 == pytest.approx(window, abs=0.2)
    assert reg.tilt_ == pytest.approx(
        rqr.population.recovery_tilt(NOISE, 0.9, tilt) if isinstance(tilt, str) else tilt, abs=0.04
    )
    assert reg.predict([[0, 0]]) == pytest.approx(10, abs=0.06)
    assert reg.report(FRESH_X, FRESH_Y, peers=False).coverage == pytest.approx(0.9, abs=0.02)


def test_calibration_rows_do_not_touch_the_readout():
    changed = y.copy()
    changed[DIVISION.calibrating] += 3
    first, second = (linear().fit(X, response) for response in (y, changed))
    assert first.posterior_.coefficients.identical(second.posterior_.coefficients)
    assert first.fitted_.levels[0].calibration != second.fitted_.levels[0].calibration


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
@pytest.mark.parametrize(("calibrate", "seeds"), [("split", 100), ("cross", 40)])
def test_sixty_rows_hold_the_coverage_on_average(calibrate, seeds):
    shares = [
        covered(
            linear(calibrate=calibrate, random_state=seed).fit(*table(60, seed + 2)).predict_interval(FRESH_X), FRESH_Y
        )
        for seed in range(seeds)
    ]
    assert np.mean(shares) == pytest.approx(0.9, abs=3.5 * stats.sem(shares))


@pytest.mark.parametrize(("scale", "shift", "tolerance"), [(1e6, 0, 1e-6), (1e-6, 0, 1e-6), (1, 1e9, 0.1)])
def test_units_do_not_matter(plain, scale, shift, tolerance):
    units = np.array([1e5, 1e-3])
    moved = linear().fit(X * units, scale * y + shift).predict_interval(FRESH_X * units)
    np.testing.assert_allclose((moved - shift) / scale, plain, atol=tolerance)


@pytest.mark.parametrize("key", [y, X[:, 0]], ids=["response", "covariate"])
def test_sorted_rows_fit_as_well(plain, key):
    order = np.argsort(key)
    intervals = linear().fit(X[order], y[order]).predict_interval(FRESH_X)
    assert covered(intervals, FRESH_Y) == pytest.approx(0.9, abs=0.05)
    assert np.ptp(intervals, axis=1).mean() == pytest.approx(np.ptp(plain, axis=1).mean(), rel=0.2)


@pytest.mark.parametrize("tilt", ["shortest", "equal-tailed", 0])
def test_one_huge_response_barely_moves_the_others(tilt):
    spoilt = y.copy()
    spoilt[DIVISION.learning[[300]]] *= 1000
    clean = linear(tilt=tilt).fit(X, y).predict_interval(X)
    with pytest.warns(rqr.FitWarning, match="far from all the others"):
        reg = linear(tilt=tilt).fit(X, spoilt)
    assert reg.row_counts_["wild"] == 1
    assert np.abs(reg.predict_interval(X) - clean).max() < 0.05 * np.ptp(clean, axis=1).mean()


@pytest.mark.filterwarnings("ignore:.*(far from all the others|far outside)")
@pytest.mark.parametrize("kind", ["constant", "zeros", "whole", "lognormal", "student", "shrinking"])
def test_awkward_responses_keep_their_coverage(kind):
    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        X = rng.integers(-2, 3, (rows, 2)) / 2
        noise = rng.normal(size=rows)
        return X, {
            "constant": np.full(rows, 0.7),
            "zeros": (rng.random(rows) > 0.7) * np.exp(noise),
            "whole": np.round(X[:, 0] + 0.6 * noise),
            "lognormal": X[:, 0] + np.exp(noise),
            "student": X[:, 0] + rng.standard_t(3, rows),
            "shrinking": X[:, 1] + (1.05 - X[:, 0]) * noise,
        }[kind]

    reg, (new_X, new_y) = linear().fit(*draw(1000, 0)), draw(20_000, 1)
    assert covered(reg.predict_interval(new_X), new_y) > 0.9 - 2.5 * np.sqrt(0.09 / 250)
    far = reg.predict_interval(50 * new_X)
    assert np.isfinite(far).all()
    assert (far[:, 0] <= far[:, 1]).all()


def test_roots_that_would_cross_are_stiffened():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (1000, 2))
    reg = linear(tilt="equal-tailed").fit(X, np.exp(8 * X[:, 0]) + rng.normal(size=1000))
    assert reg.posterior_.checks[0].crossing <= 0.05


def test_too_few_rows_and_an_inadmissible_tilt_say_what_is_needed():
    with pytest.raises(ValueError, match="at least 15 rows"):
        linear().fit(X[:8], y[:8])
    assert np.isfinite(linear().fit(X[:15], y[:15]).predict_interval(X)).all()
    with pytest.raises(ValueError, match=r"admissible range for these data, -0\.3\d+ to 0\.1\d+"):
        linear(tilt=1.0).fit(X, y)


def test_frames_are_encoded_once_and_matched_by_name():
    (data, response), (new, new_response) = frame(), frame(5000, seed=1)
    response[:30] = np.nan
    reg = linear().fit(data, response)
    intervals = reg.predict_interval(new)
    assert reg.row_counts_["missing"] == 30
    assert covered(intervals, new_response) > 0.85
    assert np.ptp(intervals, axis=1).mean() < 5
    np.testing.assert_allclose(reg.predict_interval(new.iloc[[3], ::-1].assign(extra=1)), intervals[[3]])
    as_polars = [pl.DataFrame(rows.to_dict("list")).cast({"site": pl.Categorical}) for rows in (data, new)]
    np.testing.assert_allclose(
        clone(reg).fit(as_polars[0], pl.Series(response)).predict_interval(as_polars[1]), intervals
    )

    with pytest.warns(rqr.FitWarning, match=r"'site' has 1 new category.*'west'"):
        assert np.isfinite(reg.predict_interval(new.assign(site="west"))).all()
    with pytest.warns(rqr.FitWarning, match="'a' is missing"):
        reg.predict_interval(new.assign(a=None))
    with pytest.raises(ValueError, match=r"lack the fitted column.*'size'"):
        reg.predict_interval(new.drop(columns="size"))
    with pytest.raises(ValueError, match="'a' holds finite numbers, but has 'inf'"):
        reg.predict_interval(new.assign(a=np.inf))


def test_a_stray_word_is_an_error_and_an_id_column_is_set_aside():
    data, response = frame()
    with pytest.raises(ValueError, match="'a' holds finite numbers, but has 'oops' at row 4"):
        linear().fit(data.assign(a=data.a.astype(object).mask(data.index == 4, "oops")), response)
    for ids in ([f"row {i}" for i in data.index], np.argsort(np.argsort(response))):
        with pytest.warns(rqr.FitWarning, match="'id' is not used"):
            reg = linear().fit(data.assign(id=ids), response)
        np.testing.assert_array_equal(reg.predict_interval(data), linear().fit(data, response).predict_interval(data))


@pytest.mark.parametrize("rows", [1, 9])
def test_a_rare_category_does_not_run_away_under_a_tilt(rows):
    data, response = frame()
    data.loc[: rows - 1, "site"] = "rare"
    widths = np.ptp(linear(tilt=-0.2).fit(data, response).predict_interval(data), axis=1)
    # The sites differ by 5, which a row of an unknown one is allowed on top.
    assert widths[:rows].max() < np.median(widths) + 2 * 5


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"coverage": 90}, r"write 0\.9"), ({"tilt": "narrow"}, "'shortest'"), ({"features": "cubic"}, "features")],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        linear(**parameters).fit(X, y)


def test_scikit_learns_tools_work():
    with pytest.raises(NotFittedError):
        linear().predict_interval(X)
    pipeline = make_pipeline(StandardScaler(), linear())
    search = GridSearchCV(pipeline, {"intervalregressor__tilt": [0.15, -0.05]}, cv=2).fit(*table(2000))
    assert search.best_params_ == {"intervalregressor__tilt": -0.05}
    reg = search.best_estimator_[-1]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(reg)).predict_interval(X), reg.predict_interval(X))


def test_levels_nest_even_far_outside_the_data():
    spread = 10 + (1.05 - X[:, 0]) * (y - 10 - X @ [2, -1])
    reg = linear([0.95, 0.8]).fit(X, spread)
    with pytest.warns(rqr.FitWarning, match="far outside its fitted range"):
        wide, narrow = reg.predict_interval(np.vstack([X, 50 * X])).transpose(1, 2, 0)
    assert np.all((wide[0] <= narrow[0]) & (narrow[0] <= narrow[1]) & (narrow[1] <= wide[1]))
    assert [covered(ends.T[:1000], spread) for ends in (wide, narrow)] == pytest.approx([0.95, 0.8], abs=0.04)
    assert len(reg.tilt_) == len(reg.posterior_) == 2


def test_each_group_gets_its_own_coverage():
    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        kind = rng.choice(["flat", "spiky"], rows)
        noise = np.where(
            kind == "flat", rng.uniform(-1, 1, rows), rng.normal(size=rows) * np.where(rng.random(rows) < 0.2, 3, 0.1)
        )
        return pd.DataFrame({"kind": kind}), noise

    (data, response), (new, new_response) = draw(6000, 0), draw(20_000, 1)
    data.loc[:7, "kind"] = "rare"
    with pytest.warns(rqr.FitWarning, match="such as 'rare', have too few rows"):
        report = linear(0.85, groups="kind").fit(data, response).report(new, new_response, peers=False)
    assert report.by_subgroup.to_numpy().ravel() == pytest.approx([0.85, 0.85], abs=0.035)


def test_weights_aim_the_coverage_at_the_heavy_rows_and_zero_leaves_a_row_out():
    (data, response), is_noisy = table(6000), np.arange(6000) % 2 == 0
    noisy = np.where(is_noisy, 10 + 3 * (response - 10 - data @ [2, -1]) + data @ [2, -1], response)
    reg = linear().fit(data, noisy, sample_weight=np.where(is_noisy, 1, 0.01))
    assert covered(reg.predict_interval(data[is_noisy]), noisy[is_noisy]) == pytest.approx(0.9, abs=0.025)
    dropped, deleted = linear().fit(X, y, np.arange(1000) < 900), linear().fit(X[:900], y[:900])
    np.testing.assert_allclose(dropped.predict_interval(X), deleted.predict_interval(X))


def test_the_tilt_follows_a_skew_that_changes_side():
    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        side = rng.choice([-1.0, 1.0], rows)
        return side[:, None], side * (rng.exponential(size=rows) - 1)

    reg, (new, new_response) = linear().fit(*draw(8000, 0)), draw(20_000, 1)
    assert reg.fitted_.levels[0].readout.form.slope > 0
    report = reg.report(new, new_response, peers=False)
    assert report.coverage == pytest.approx(0.9, abs=0.02)
    assert report.mean_width < 0.75 * np.ptp(rqr.population.window(stats.expon(), 0.9))


def test_a_transformer_supplies_the_columns_and_cannot_be_saved(tmp_path):
    bent = np.sin(4 * X[:, 0]) + 0.1 * (y - 10 - X @ [2, -1])
    reg = rqr.IntervalRegressor(features=SplineTransformer(8)).fit(X, bent)
    assert np.ptp(reg.predict_interval(X), axis=1).mean() < 0.6
    with pytest.raises(ValueError, match="SplineTransformer cannot be saved"):
        reg.save(tmp_path / "model.rqr")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
@pytest.mark.parametrize("case", ["dummies", "constant column", "wide"])
def test_degenerate_columns_fit(case):
    extra = {"dummies": np.eye(7)[np.arange(1000) % 7], "constant column": np.ones((1000, 1))}
    extra["wide"] = np.random.default_rng(1).normal(size=(1000, 58))
    data, rows = np.hstack([X, extra[case]]), 50 if case == "wide" else 700
    assert covered(linear().fit(data[:rows], y[:rows]).predict_interval(data[700:]), y[700:]) > 0.8


def test_many_rows_need_no_large_array_and_refits_reuse_code_and_memory(plain):
    many = table(200_000)
    tracemalloc.start()
    linear().fit(*many).predict_interval(many[0])
    assert tracemalloc.get_traced_memory()[1] < 200_000 * 8 * 100
    sizes = []
    with compilations() as events:
        for seed in range(8):
            linear().fit(*table(960 + 5 * seed, seed))
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(events) <= 2
    assert sizes[-1] - sizes[3] < 200_000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_scikit_learns_own_checks_pass():
    # At 0.6 the checks' ten-row tables are enough to calibrate on.
    check_estimator(linear(0.6), expected_failed_checks=UNMET_CHECKS, on_skip=None)


def test_money_dates_and_labels_as_text_fit_as_their_values_do():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.rint(100 + 100 * X[:, 1]), unit="D")
    clean = pd.DataFrame({"price": np.rint(2000 + 1000 * X[:, 0]), "day": days, "zip": ["01067", "Nord"] * 500})
    typed = clean.assign(price=clean.price.map("${:,.2f}".format), day=days.strftime("%d/%m/%Y"))
    expected, reg = linear().fit(clean, y).predict_interval(clean), linear().fit(typed, y)
    np.testing.assert_allclose(reg.predict_interval(typed.assign(zip=["1067", "NORD "] * 500)), expected)
    # Alone, this row's date could be read both ways.
    row = np.flatnonzero((days.day < 13) & (days.day != days.month))[:1]
    np.testing.assert_allclose(reg.predict_interval(typed.iloc[row]), expected[row])


def test_a_reordered_or_leaked_response_is_pointed_out():
    with pytest.warns(rqr.FitWarning, match="same index in different orders"):
        linear().fit(pd.DataFrame(X).sort_values(0), pd.Series(y))
    with pytest.warns(rqr.FitWarning, match="'x2' is the response itself"):
        linear().fit(np.c_[X, y], y)


@pytest.mark.parametrize("rows", [15, 1000])
def test_a_very_wide_table_gets_a_linear_pilot_and_keeps_its_coverage(rows):
    X = (rng := np.random.default_rng(0)).normal(size=(rows + 2000, 300))
    y = 5 * X[:, 0] + rng.normal(size=len(X))
    reg = linear().fit(X[:rows], y[:rows])
    ends = reg.predict_interval(X[rows:])
    assert reg.design_matrix(X[:1]).shape == (1, 6)
    assert covered(ends, y[rows:]) > 0.9 - 2.5 * np.sqrt(0.09 / max(rows / 4, 9))
    assert np.diff(ends).mean() < (40 if rows < 100 else 5.5)
