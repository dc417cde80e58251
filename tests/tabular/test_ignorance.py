"""Rows with a blank, a rare or new category, or a value beyond the fitted range."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import rqr_jax as rqr
from rqr_jax.tabular.support import Support
from tests.support import covered

quick = partial(rqr.IntervalRegressor, features="trees")


def draw(rows, rng, effect=lambda x: 2 * x, x=(0, 10)):
    X = pd.DataFrame({"x": rng.uniform(*x, rows), "idle": rng.uniform(size=rows)})
    return X, effect(X.x) + rng.normal(size=rows)


def width(intervals):
    return np.ptp(intervals, axis=1).mean()


@pytest.mark.parametrize("features", ["trees", "linear"])
@pytest.mark.parametrize("blanks", [3, 200])
def test_a_blank_is_as_wide_as_its_column_matters(features, blanks):
    rng = np.random.default_rng(0)
    (X, y), (new, new_y) = draw(1000, rng), draw(3000, rng)
    X.iloc[:blanks, 0] = X.iloc[-blanks:, 1] = np.nan
    reg = rqr.IntervalRegressor(features=features).fit(X, y)
    blank = reg.predict_interval(new.assign(x=np.nan))
    assert 0.85 < covered(blank, new_y) < 0.99
    assert width(reg.predict_interval(new.assign(idle=np.nan))) < 1.25 * width(reg.predict_interval(new))


def test_a_rare_or_new_category_is_as_wide_as_the_categories_differ():
    rng = np.random.default_rng(0)
    effects = 3 * rng.normal(size=500)

    def kinds(codes):
        X, y = draw(len(codes), rng)
        return X.assign(kind=[f"k{code}" for code in codes]), y + effects[codes]

    reg = quick().fit(*kinds(np.r_[rng.integers(20, size=1500), np.repeat(np.arange(20, 24), 3)]))
    rare, rare_y = kinds(rng.integers(20, 24, 500))
    new, new_y = kinds(np.arange(24, 500))
    assert covered(reg.predict_interval(rare), rare_y) > 0.8
    with pytest.warns(rqr.FitWarning, match="new category"):
        assert 0.8 < covered(reg.predict_interval(new), new_y) < 0.99
    assert width(reg.predict_interval(rare.assign(kind="k3"))) < 4.2


@pytest.mark.parametrize("effect", [lambda x: 2 * x, lambda x: -(x**2) / 5, lambda x: 3 * np.sin(x)])
@pytest.mark.parametrize("beyond", [(10, 20), (-10, 0)])
def test_an_interval_widens_with_the_distance_beyond_the_range_and_warns(effect, beyond):
    rng = np.random.default_rng(0)
    reg = quick().fit(*draw(1000, rng, effect))
    new, new_y = draw(1000, rng, effect, beyond)
    with pytest.warns(rqr.FitWarning, match="'x' is outside its fitted range"):
        intervals = reg.predict_interval(new)
    assert covered(intervals, new_y) > 0.85
    assert np.corrcoef(np.abs(new.x - 5), np.ptp(intervals, axis=1))[0, 1] > 0.9


def test_a_crowded_extreme_does_not_cap_a_row_beyond_the_range():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(0, 10, 1000)})
    reg = quick().fit(X, np.minimum(X.x, 9.5) + 0.1 * X.x + rng.uniform(-0.02, 0.02, 1000))
    reg.fitted_ = replace(reg.fitted_, support=Support(greatest=10.5))
    inside, beyond = reg.predict_interval({"x": [9.99, 11]})
    assert inside[1] <= 10.5 < 10.6 < beyond[1]
