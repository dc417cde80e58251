import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rqr_jax as rqr
from rqr_jax.tabular.readout import roots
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
    assert 0.83 < covered(intervals, NEW_Y) < 0.97
    assert np.ptp(intervals, axis=1).mean() < most_width


@pytest.fixture(scope="module")
def default():
    return rqr.IntervalRegressor().fit(X, y)


def test_the_default_is_near_the_oracle_and_survives_a_file_and_pickle(default, tmp_path):
    assert_holds_narrowly(default, 1.5)
    assert default.calibration_ == "split"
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
    ("features", "tilt", "calibrate"),
    [("splines", 0.01, "cross"), ("network", "equal-tailed", True), ("trees", "shortest", "cross")],
)
def test_each_built_in_family_fits_alone(features, tilt, calibrate):
    assert_holds_narrowly(rqr.IntervalRegressor(features=features, tilt=tilt, calibrate=calibrate).fit(X, y), 1.6)


def test_a_users_model_is_cross_fitted_even_if_it_memorizes():
    memorizer = make_pipeline(make_column_transformer((StandardScaler(), ["a", "b"])), KNeighborsRegressor(1))
    assert_holds_narrowly(rqr.IntervalRegressor(features=memorizer).fit(X, y), 1.8)
    assert not hasattr(memorizer[-1], "n_samples_fit_")


def test_lightgbm_can_be_the_pilot():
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
    assert covered(intervals, np.exp(NEW_Y)) == pytest.approx(0.9, abs=0.07)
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
    reg = rqr.IntervalRegressor().fit(*draw(rows, 0))
    intervals = reg.predict_interval(new)
    assert np.isfinite(intervals).all()
    assert covered(intervals, new_response) > 0.9 - 3 * np.sqrt(0.09 / reg.row_counts_["calibrating"])


def test_a_plain_band_samples_no_roots_until_its_posterior_is_asked_for(monkeypatch):
    sampled = []
    sample = roots.sample_static
    monkeypatch.setattr(roots, "sample_static", lambda *given, **named: sampled.append(1) or sample(*given, **named))
    rng = np.random.default_rng(0)
    line = rng.normal(size=(600, 2))
    reg = rqr.IntervalRegressor(features="splines").fit(line, line.sum(1) + rng.normal(size=600))
    np.testing.assert_allclose(reg.predict_interval(line / 2).mean(1), reg.predict(line / 2))
    assert (reg.tilt_, sampled) == (0, [])
    assert reg.posterior_ is reg.posterior_
    assert len(sampled) == 1
    assert reg.posterior_.summary().checks.coverage.item() == pytest.approx(0.9, abs=0.03)


def test_skewed_noise_gets_a_mode_that_its_later_posterior_agrees_with():
    rng = np.random.default_rng(0)
    line = rng.normal(size=(3000, 2))
    reg = rqr.IntervalRegressor(features="splines").fit(line, 5 * line[:, 0] - rng.exponential(size=3000))
    design = reg.design_matrix(line[:20])
    intervals = reg.fitted_.levels[0].readout.intervals(design.to_numpy())
    sampled = reg.posterior_.interval(design)
    assert reg.tilt_ > 0.05
    np.testing.assert_allclose(sampled.width, 2 * intervals.half_width, rtol=0.05)


def test_a_pipelines_last_step_gets_the_weights():
    is_light = np.arange(len(y)) % 2 == 0
    pipeline = make_pipeline(StandardScaler(), Ridge())
    reg = rqr.IntervalRegressor(features=pipeline).fit(X, X.a + 10 * is_light, np.where(is_light, 1e-3, 1))
    assert np.abs(reg.predict(X) - X.a).mean() < 0.1
