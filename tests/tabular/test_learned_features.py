import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rqr_jax as rqr
from rqr_jax.tabular.learners import trees
from rqr_jax.tabular.learners.base import FoldedRows
from rqr_jax.tabular.readout import roots
from rqr_jax.tabular.support import Support
from tests.support import covered


def curved(rows, seed):
    """The narrowest 90% intervals have a mean width of 1.15."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (rows, 3)), columns=["a", "b", "idle"])
    return X, 2 * np.sin(3 * X.a) + X.b**2 + (0.1 + 0.5 * np.abs(X.b)) * rng.normal(size=rows)


X, y = curved(800, 0)
NEW_X, NEW_Y = curved(10_000, 1)


def assert_holds_narrowly(reg, most_width):
    intervals = reg.predict_interval(NEW_X)
    assert 0.87 < covered(intervals, NEW_Y) < 0.97
    assert np.ptp(intervals, axis=1).mean() < most_width


@pytest.fixture(scope="module")
def default():
    return rqr.IntervalRegressor().fit(X, y)


def test_the_default_is_near_the_oracle_and_survives_a_file_and_pickle(default, tmp_path):
    assert_holds_narrowly(default, 1.35)
    assert default.calibration_ == "cross"
    assert np.abs(default.predict(NEW_X) - 2 * np.sin(3 * NEW_X.a) - NEW_X.b**2).mean() < 0.08
    default.save(tmp_path / "model.rqr")
    for copy in (rqr.load(tmp_path / "model.rqr"), pickle.loads(pickle.dumps(default))):
        np.testing.assert_array_equal(copy.predict_interval(X), default.predict_interval(X))
    np.testing.assert_allclose(default.predict_interval(X[5:6]), default.predict_interval(X)[5:6])
    with pytest.warns(rqr.FitWarning, match="far outside its fitted range"):
        far = default.predict_interval(1e9 * X)
    assert np.isfinite(far).all()
    assert (far[:, 0] <= far[:, 1]).all()


def test_the_default_ignores_units(default):
    units = np.array([1e5, 1e-3, 1])
    moved = rqr.IntervalRegressor().fit(X * units, 1e-6 * y).predict_interval(X * units)
    np.testing.assert_allclose(1e6 * moved, default.predict_interval(X), atol=1e-4)


@pytest.mark.parametrize(
    ("features", "tilt", "calibrate"), [("splines", 0.01, "split"), ("network", "equal-tailed", True)]
)
def test_each_built_in_family_fits_alone(features, tilt, calibrate):
    assert_holds_narrowly(rqr.IntervalRegressor(features=features, tilt=tilt, calibrate=calibrate).fit(X, y), 1.6)


def test_a_users_model_is_cross_fitted_even_if_it_memorizes():
    memorizer = make_pipeline(make_column_transformer((StandardScaler(), ["a", "b"])), KNeighborsRegressor(1))
    assert_holds_narrowly(rqr.IntervalRegressor(features=memorizer).fit(X, y), 1.8)
    assert not hasattr(memorizer[-1], "n_samples_fit_")


def test_lightgbm_can_be_the_pilot():
    lightgbm = pytest.importorskip("lightgbm")
    assert_holds_narrowly(rqr.IntervalRegressor(features=lightgbm.LGBMRegressor(n_jobs=1, verbose=-1)).fit(X, y), 1.6)


def test_one_huge_response_leaves_the_learners_alone():
    clean, spoilt = rqr.IntervalRegressor(features="splines").fit(X, y), y.mask(y.index == 3, 1000 * y.max())
    with pytest.warns(rqr.FitWarning, match="far from all the others"):
        reg = rqr.IntervalRegressor(features="splines").fit(X, spoilt)
    assert np.abs(reg.predict_interval(X) - clean.predict_interval(X)).mean() < 0.05


def test_a_multiplicative_response_gets_a_log_scale_and_a_true_mean():
    reg = rqr.IntervalRegressor(features="splines").fit(X, np.exp(y))
    assert reg.fitted_.features.response_scale.log is not None
    intervals = reg.predict_interval(NEW_X)
    assert covered(intervals, np.exp(NEW_Y)) == pytest.approx(0.905, abs=0.035)
    assert reg.predict(NEW_X).mean() == pytest.approx(np.exp(NEW_Y).mean(), rel=0.06)


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
@pytest.mark.parametrize("kind", ["constant", "exact", "zeros", "whole", "gaps and categories", "wide"])
def test_awkward_tables_keep_their_coverage_by_default(kind):
    def draw(rows, seed):
        X, y = curved(rows, seed)
        if kind == "gaps and categories":
            X = X.assign(a=X.a.mask(X.idle > 0.9), site=np.where(X.b > 0, "north", "south"), flag=X.idle > 0)
        if kind == "wide":
            X = X.join(pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 90))).add_prefix("z"))
        return X, {"constant": 0 * y + 0.7, "exact": 3 * X.b, "zeros": np.maximum(y - 1.5, 0), "whole": y.round()}.get(
            kind, y
        )

    rows, (new, new_response) = 80 if kind == "wide" else 300, draw(3000, 1)
    intervals = rqr.IntervalRegressor().fit(*draw(rows, 0)).predict_interval(new)
    assert np.isfinite(intervals).all()
    assert covered(intervals, new_response) > 0.9 - 2.5 * np.sqrt(0.09 / rows)


def test_an_end_that_just_misses_an_atom_takes_it_in():
    y = np.clip(np.random.default_rng(0).normal(size=500), 0, 1.2)
    lower, upper = np.array([0.01, 0.3, 0.6]), np.array([0.2, 0.7, 1.15])
    np.testing.assert_array_equal(Support.of(y, lower, upper).trim(lower, upper), [[0, 0.3, 0.6], [0.2, 0.7, 1.2]])


def test_trimming_loses_no_possible_response():
    rng = np.random.default_rng(0)
    counts, lower = 0.3 + 0.1 * rng.poisson(1, 500), rng.uniform(0, 1, 2000)
    upper = lower + rng.uniform(0, 0.5, 2000)
    trimmed = np.array(Support.of(counts, lower, upper).trim(lower, upper))
    for value in np.unique(counts):
        assert ((trimmed[0] <= value) & (value <= trimmed[1]))[(lower <= value) & (value <= upper)].all()
    assert np.ptp(trimmed, axis=0).mean() < np.mean(upper - lower) - 0.08
    normal = rng.normal(size=500)
    assert Support.of(normal, normal - 2, normal + 2) == Support(origin=normal.min())


@pytest.mark.parametrize(
    ("model", "fit"), [(HistGradientBoostingRegressor, "boosted"), (ExtraTreesRegressor, "forest")]
)
def test_frozen_trees_predict_as_scikit_learns_do(model, fit, monkeypatch):
    grown, original = [], model.fit
    monkeypatch.setattr(model, "fit", lambda self, *rows, **more: grown.append(self) or original(self, *rows, **more))
    rows = FoldedRows(X.to_numpy(np.float32).round(2), y.to_numpy(), np.ones(800), np.arange(800) % 2, 0)
    frozen = (trees.fit_boosted(rows, max_iter=20) if fit == "boosted" else trees.fit_forest(rows))[0]
    new = NEW_X.to_numpy(np.float32).round(3)
    np.testing.assert_allclose(frozen(new).value, grown[0].predict(new), atol=1e-5)


def test_a_plain_band_samples_no_roots_until_its_posterior_is_asked_for(monkeypatch):
    sampled = []
    sample = roots.sample_static
    monkeypatch.setattr(roots, "sample_static", lambda *given, **named: sampled.append(1) or sample(*given, **named))
    rng = np.random.default_rng(0)
    line = rng.normal(size=(600, 2))
    reg = rqr.IntervalRegressor(features="splines").fit(line, line.sum(1) + rng.normal(size=600))
    np.testing.assert_allclose(reg.predict_interval(line).mean(1), reg.predict(line))
    assert (reg.tilt_, sampled) == (0, [])
    assert reg.posterior_ is reg.posterior_
    assert len(sampled) == 1
    assert reg.posterior_.summary().checks.coverage.item() == pytest.approx(0.9, abs=0.03)
