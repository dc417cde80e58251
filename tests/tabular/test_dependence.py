"""Duplicates, subjects and time."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import rqr_jax as rqr
from rqr_jax.tabular.dependence import Dependence, duplicates
from rqr_jax.tabular.division import divide
from rqr_jax.tabular.settings import TableSettings
from tests.support import covered

quick = partial(rqr.IntervalRegressor, features="trees")
EFFECTS = 2 * np.random.default_rng(0).normal(size=2000)


def independent(rows, rng):
    X = pd.DataFrame(rng.uniform(-1, 1, (rows, 2)), columns=["a", "b"])
    return X, 2 * X.a + np.sin(3 * X.b) + 0.5 * rng.normal(size=rows)


def visits(subjects, each, rng, name="subject"):
    ids = np.repeat(subjects, each)
    X, y = independent(len(ids), rng)
    return X.assign(**{name: [f"s{one}" for one in ids]}), y + EFFECTS[ids]


def dated(rows, rng, trend):
    X, y = independent(rows, rng)
    return X.assign(date=pd.date_range("2020-01-01", periods=rows)), y + trend(np.arange(rows) / 1000)


def width(intervals):
    return np.ptp(intervals, axis=1).mean()


def test_a_division_keeps_clusters_whole_and_uses_each_row_once():
    clusters = np.random.default_rng(0).integers(0, 80, 900)
    settings = TableSettings.checked(quick(), [])
    division = divide(clusters, settings, "split", True, np.random.RandomState(0))
    assert sorted([*division.learning, *division.calibrating]) == list(range(900))
    places = pd.Series(np.r_[division.fold, np.full(len(division.calibrating), -1)])
    assert places.groupby(clusters[np.r_[division.learning, division.calibrating]]).nunique().max() == 1
    assert len(set(clusters[division.calibrating])) == 19


def test_copies_are_found_behind_a_row_label_and_chance_ties_are_not():
    rng = np.random.default_rng(0)
    X, y = independent(100, rng)
    twice = pd.concat([X, X]).assign(order_id=np.arange(200))
    assert list(duplicates(twice, np.r_[y, y])) == [*range(100)] * 2
    cells = pd.DataFrame(rng.integers(0, 8, (2000, 3)), columns=["a", "b", "c"])
    for response in (rng.poisson(1, 2000), cells.a + rng.logistic(0, 0.3, 2000) > 4):
        assert len(set(duplicates(cells, 1.0 * np.array(response)))) == 2000
    assert len(set(duplicates(cells[["a"]], 1.0 * cells.a.to_numpy()))) == 2000


def test_rows_that_are_present_twice_hold_the_coverage_of_fresh_ones():
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(6):
        X, y = independent(400, rng)
        new, new_y = independent(2000, rng)
        shares.append(covered(quick().fit(pd.concat([X, X]), np.r_[y, y]).predict_interval(new), new_y))
    assert np.mean(shares) == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 79 / 6))


@pytest.mark.parametrize(("name", "clusters"), [("subject", None), ("g", None), ("g", "g")])
def test_known_and_new_subjects_each_get_their_own_calibration(name, clusters, tmp_path):
    rng = np.random.default_rng(1)
    quick(clusters=clusters).fit(*visits(np.arange(200), 6, rng, name)).save(tmp_path / "model.rqr")
    reg = rqr.load(tmp_path / "model.rqr")
    assert reg.clusters_ == name
    known, known_y = visits(np.arange(200), 5, rng, name)
    new, new_y = visits(np.arange(200, 2000), 1, rng, name)
    ends = reg.predict_interval(pd.concat([known, new]))
    assert covered(ends[:1000], known_y) == pytest.approx(0.9, abs=0.07)
    assert reg.report(new, new_y).coverage == covered(ends[1000:], new_y) > 0.8
    assert width(ends[:1000]) < 2.4 < 5.5 < width(ends[1000:])
    assert np.abs(reg.predict(known) - known_y).mean() < 0.6
    np.testing.assert_array_equal(reg.predict_interval(new.assign(**{name: None})), ends[1000:])


def test_which_columns_are_taken_for_identifiers():
    rng = np.random.default_rng(0)
    X, y = independent(900, rng)
    numbers = np.repeat(rng.permutation(90), 10)

    def found(name, values, response, **options):
        table = X.assign(**{name: values})
        return Dependence.find(
            table, response.to_numpy(), TableSettings.checked(quick(**options), table.columns)
        ).identifier

    assert found("g", numbers, y + EFFECTS[numbers]) == "g"
    assert found("customer_id", numbers, y) == "customer_id"
    assert found("age", numbers, y + 3 * np.sin(numbers / 10)) is None
    assert found("colour", numbers.astype(str), y) is None
    assert found("customer_id", numbers, y, clusters=False) is None
    with pytest.warns(rqr.FitWarning, match="90 values are too few"):
        assert found("customer_id", numbers, y, coverage=0.99) is None


def test_too_few_named_clusters_are_an_error():
    with pytest.raises(ValueError, match=r"at least 15 rows.*200 sample\(s\) in 10 clusters"):
        quick(clusters="subject").fit(*visits(np.arange(10), 20, np.random.default_rng(0)))


@pytest.mark.parametrize(("trend", "most_width"), [(lambda t: 10 * t, 2.6), (lambda t: 6 * t**2, 6)])
@pytest.mark.parametrize("time", [None, "date"])
def test_later_rows_are_calibrated_forward(trend, most_width, time):
    shares = []
    for seed in range(3):
        X, y = dated(1300, np.random.default_rng(seed), trend)
        reg = quick(time=time).fit(X[:1000], y[:1000])
        report = reg.report(X[1000:], y[1000:], peers=False)
        shares.append(report.coverage)
    assert reg.time_ == "date"
    assert np.mean(shares) > 0.8
    assert report.mean_width < most_width
    assert report.by_period.index[0] == "2022-09-27 to 2022-11-15"
    assert width(reg.predict_interval(X[:1000])) < 2.6


def test_a_time_may_be_a_plain_number_and_must_not_be_words():
    X, y = dated(600, np.random.default_rng(0), lambda t: 10 * t)
    X = X.drop(columns="date").assign(row=np.arange(600))
    assert covered(quick(time="row").fit(X[:450], y[:450]).predict_interval(X[450:]), y[450:]) > 0.8
    with pytest.raises(ValueError, match="'row' holds finite numbers, but has 'soon'"):
        quick(time="row").fit(X.assign(row="soon"), y)


def test_recalibrating_on_later_rows_moves_the_start_of_the_drift():
    X, y = dated(1300, np.random.default_rng(0), lambda t: 6 * t**2)
    reg = quick().fit(X[:1000], y[:1000]).recalibrate(X[1000::2], y[1000::2])
    assert covered(reg.predict_interval(X[1001:-1:2]), y[1001:-1:2]) == pytest.approx(0.9, abs=0.07)
    assert reg.fitted_.timeline.last == (X.date[1298] - pd.Timestamp(0)).days
