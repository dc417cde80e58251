"""A model that is already trained, recalibration, one-sided bounds, and rows as dicts."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge

import rqr_jax as rqr
from tests.support import covered

quick = partial(rqr.IntervalRegressor, features="trees")


def sales(rows, seed, noise=1.0):
    rng = np.random.default_rng(seed)
    region = pd.Categorical(rng.choice(["Nord", "Süd", "Ost"], rows), ["Nord", "Süd", "Ost"])
    X = pd.DataFrame({"size": rng.uniform(0, 3, rows), "region": region})
    return X, np.sin(2 * X["size"]) + 3 * (region == "Ost") + noise * rng.gamma(2, 0.3, rows)


X, y = sales(2000, 0)
NEW_X, NEW_Y = sales(5000, 1)


@pytest.fixture(scope="module")
def trained():
    return lightgbm.LGBMRegressor(n_estimators=50, n_jobs=1, verbose=-1).fit(*sales(1000, 2))


@pytest.fixture(scope="module")
def reg():
    return quick().fit(X, y)


def test_a_frozen_model_is_used_as_it_is_on_its_own_columns(trained):
    reg = rqr.IntervalRegressor(features=FrozenEstimator(trained)).fit(X.assign(extra=1.0), y)
    new = NEW_X.assign(extra=1.0)
    np.testing.assert_allclose(reg.predict(new), trained.predict(NEW_X), atol=1e-12)
    assert covered(reg.predict_interval(new), NEW_Y) == pytest.approx(0.9, abs=0.05)
    assert np.ptp(reg.predict_interval(new), axis=1).mean() < 1.6


def test_intervals_around_a_frozen_model_are_saved_without_it(trained, tmp_path):
    reg = rqr.IntervalRegressor(features=FrozenEstimator(trained)).fit(X, y)
    reg.save(tmp_path / "model.rqr")
    with pytest.raises(ValueError, match=r"around a LGBMRegressor.*with_model"):
        rqr.load(tmp_path / "model.rqr").predict_interval(X)
    loaded = rqr.load(tmp_path / "model.rqr").with_model(trained)
    np.testing.assert_array_equal(loaded.predict_interval(X), reg.predict_interval(X))


def test_a_trained_model_that_is_not_frozen_is_pointed_out_and_a_frozen_one_takes_arrays():
    values = X[["size"]].to_numpy()
    line = Ridge().fit(values, y)
    with pytest.warns(rqr.FitWarning, match="FrozenEstimator"):
        rqr.IntervalRegressor(features=line).fit(values, y)
    frozen = rqr.IntervalRegressor(features=FrozenEstimator(line)).fit(values, y)
    np.testing.assert_allclose(frozen.predict(values), line.predict(values))


def test_recalibrating_restores_the_coverage_and_refits_nothing():
    reg = quick([0.8, 0.9]).fit(X, y)
    means = reg.predict(NEW_X)
    noisy, noisy_y = sales(5000, 3, noise=2.5)
    assert covered(reg.predict_interval(noisy)[:, 1], noisy_y) < 0.7
    assert reg.recalibrate(*sales(2000, 4, noise=2.5)) is reg
    found = [covered(ends, noisy_y) for ends in reg.predict_interval(noisy).transpose(1, 0, 2)]
    assert found == pytest.approx([0.8, 0.9], abs=0.03)
    np.testing.assert_array_equal(reg.predict(NEW_X), means)


@pytest.mark.parametrize(("rows", "message"), [((X, y), "were fitted"), ((NEW_X[:5], NEW_Y[:5]), "needs 9")])
def test_a_refused_recalibration_changes_nothing(reg, rows, message):
    before = reg.predict_interval(NEW_X)
    with pytest.raises(ValueError, match=message):
        reg.recalibrate(*rows)
    np.testing.assert_array_equal(reg.predict_interval(NEW_X), before)


@pytest.mark.parametrize(("side", "end"), [("lower", 0), ("upper", 1)])
def test_a_one_sided_bound_is_the_quantile(side, end):
    reg = quick(side=side).fit(*sales(6000, 0))
    ends = reg.predict_interval(NEW_X)
    assert (ends[:, 1 - end] == [np.inf, -np.inf][end]).all()
    assert covered(ends, NEW_Y) == pytest.approx(0.9, abs=0.035)
    _, noiseless = sales(5000, 1, noise=0.0)
    assert np.mean(ends[:, end] - noiseless) == pytest.approx([0.160, 1.167][end], abs=0.12)
    report = reg.report(NEW_X, NEW_Y)
    assert reg.score(NEW_X, NEW_Y) == -report.interval_score == -report.to_frame().interval_score.min()
    assert "90% bounds" in report.to_html()
    assert "Infinity" not in report.to_json()


def test_dicts_are_rows_or_columns(reg):
    expected = reg.predict_interval(NEW_X[:3])
    records = NEW_X[:3].to_dict("records")
    np.testing.assert_array_equal(reg.predict_interval(records), expected)
    np.testing.assert_array_equal(reg.predict_interval(NEW_X[:3].to_dict("list")), expected)
    np.testing.assert_allclose(reg.predict_interval(records[0] | {"note": "x"}), expected[:1])
    with pytest.raises(ValueError, match=r"equally long.*'size': 2, 'region': 1"):
        reg.predict_interval({"size": [1, 2], "region": ["Ost"]})


def test_a_group_is_matched_as_a_category_is():
    reg = quick(groups="region").fit(X, y)
    assert len({calibration.above for calibration in reg.fitted_.levels[0].by_group.values()}) == 3
    clean, shouted = (reg.predict_interval({"size": 1, "region": name}) for name in ("Nord", "NORD "))
    np.testing.assert_array_equal(shouted, clean)
