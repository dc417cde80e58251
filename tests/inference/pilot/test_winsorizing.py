import numpy as np
import pytest

import rqr_jax as rqr
from tests.support import covered, short_runs, skewed_line

pytestmark = short_runs


def fit(kind, y, tilt=0.0):
    if kind == "static":
        return rqr.sample_static(skewed_line(len(y))[0], y, tilt=tilt, draws=300)
    return rqr.sample_dynamic(y, rqr.Trend(), tilt=tilt, draws=150, warmup=150)


def mean_width(post):
    return np.diff(post.predict_interval()).mean()


@pytest.mark.parametrize("kind", ["static", "dynamic"])
@pytest.mark.parametrize("tilt", [0.0, "equal-tailed"])
@pytest.mark.parametrize("rows", [[100], [3, 50, 51, 120, 200, 260, 299]], ids=len)
def test_wild_responses_are_named_and_do_not_set_the_width(kind, tilt, rows):
    y = np.random.default_rng(0).normal(size=300)
    clean = fit(kind, y, tilt)
    y[rows] = 1e6
    with pytest.warns(rqr.FitWarning, match=rf"{len(rows)} response\(s\), such as 1e\+06 in row {rows[0]},"):
        post = fit(kind, y, tilt)
    assert mean_width(post) == pytest.approx(mean_width(clean), rel=0.2)
    assert post.to_arviz()["observed_data"]["y"].max() == 1e6
    assert "Check them for errors" in str(post.summary())


@pytest.mark.filterwarnings("ignore:.*lie far from all the others")
@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_a_named_tilt_finds_the_quantiles_of_a_law_with_no_mean(kind):
    y, fresh = np.random.default_rng(1).standard_cauchy((2, 300))
    post = fit(kind, y, "equal-tailed")
    assert mean_width(post) < 1.5 * np.ptp(np.quantile(y, [0.05, 0.95]))
    assert covered(post.predict_interval(), fresh) > 0.85


def test_a_long_tail_with_no_gap_is_pulled_in_only_for_a_named_tilt():
    X = np.ones((4000, 1))
    y = np.random.default_rng(0).lognormal(sigma=1.5, size=4000)
    np.testing.assert_array_equal(rqr.sample_static(X, y, draws=300).targets.loss_y, y)
    named = rqr.sample_static(X, y, tilt="equal-tailed", draws=300)
    assert named.targets.loss_y.max() < y.max() / 2
    lower, upper = named.predict_interval(X[:1])[0]
    assert [np.mean(y < lower), np.mean(y > upper)] == pytest.approx([0.05, 0.05], abs=0.015)


@pytest.mark.parametrize("tilt", [0.0, "equal-tailed"])
@pytest.mark.parametrize(("quiet", "noisy"), [(1, 20), (1, 1e4), (0, 1)])
def test_a_small_noisy_group_keeps_its_width(quiet, noisy, tilt):
    rng = np.random.default_rng(0)
    is_noisy = np.arange(2000) < 80
    y = np.where(is_noisy, noisy, quiet) * rng.normal(size=2000)
    post = rqr.sample_static(np.c_[np.ones(2000), is_noisy], y, tilt=tilt, draws=300)
    assert covered(post.predict_interval()[is_noisy], y[is_noisy]) > 0.82


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_a_response_of_zeros_gets_no_width(kind):
    assert np.abs(fit(kind, np.zeros(300)).predict_interval()).max() < 1e-12
