from types import SimpleNamespace

import numpy as np
import pytest

import rqr_jax as rqr
from rqr_jax.inference.runaway import Restraint, restrained
from tests.support import seasonal_series, skewed_line


def fits(runs_away, crosses=lambda restraint: False, inadmissible=False):
    def fit(restraint):
        checks = SimpleNamespace(
            runaway=runs_away(restraint), crossing=float(crosses(restraint)), inadmissible=inadmissible
        )
        return SimpleNamespace(checks=(checks,))

    return fit


def test_the_prior_is_stiffened_before_a_tilt_is_cut_and_only_what_is_ours_changes():
    until_cut = fits(lambda restraint: restraint.tilt_share > 0.3)
    assert restrained(until_cut, stiffness=0.0, is_tilt_named=True, most_crossing=0.05)[1] == Restraint(100.0, 0.25)
    assert restrained(until_cut, stiffness=None, is_tilt_named=True, most_crossing=0.05)[1] == Restraint(0.0, 0.25)
    assert restrained(until_cut, stiffness=None, is_tilt_named=False, most_crossing=0.05)[1] == Restraint()
    crossing = fits(lambda restraint: False, crosses=lambda restraint: restraint.stiffness < 1)
    assert restrained(crossing, stiffness=0.0, is_tilt_named=True, most_crossing=0.05)[1] == Restraint(1.0, 1.0)
    hopeless = fits(lambda restraint: True, inadmissible=True)
    assert restrained(hopeless, stiffness=0.0, is_tilt_named=False, most_crossing=0.05)[1] == Restraint()


@pytest.mark.filterwarnings("ignore:The (chains disagree|roots cross)|Too few")
def test_a_named_tilt_is_cut_back_under_a_users_prior():
    X, y = skewed_line()
    rare = np.column_stack([X, np.arange(300) == 7])
    with pytest.warns(rqr.FitWarning, match="so the fit uses"):
        post = rqr.sample_static(rare, y, tilt="shortest", prior=rqr.Ridge(20), draws=3000)
    assert not post.checks[0].runaway
    assert abs(post.tilt) <= abs(rqr.pilot(rare, y).tilt("shortest")) / 2


def test_both_estimators_refuse_an_inadmissible_tilt_in_the_same_words():
    X, y = skewed_line()
    message = r"tilt 2 is outside the admissible range for these data, -0\.\d+ to 0\.\d+ in the response's units"
    with pytest.raises(ValueError, match=message):
        rqr.IntervalRegressor(tilt=2.0, features="linear").fit(X[:, 1:], y)
    with pytest.raises(ValueError, match=message):
        rqr.IntervalForecaster(tilt=2.0).fit(seasonal_series()[0])


def test_the_forecaster_reports_the_tilt_that_it_uses():
    noisy = seasonal_series()[0]
    forecaster = rqr.IntervalForecaster(tilt=-0.08).fit(noisy)
    assert forecaster.choices_["tilt"] == pytest.approx(-0.08)
    quiet = noisy[-1] + 0.01 * np.random.default_rng(0).normal(size=600)
    assert -0.04 < forecaster.update(quiet).choices_["tilt"] < 0
