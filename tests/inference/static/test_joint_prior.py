"""The prior on the midpoint and the half-width: its samplers against oracles, and the default on awkward data."""

import jax
import numpy as np
import pytest
from scipy import stats

import rqr_jax as rqr
from rqr_jax import kernels
from tests.support import (
    assert_same_law,
    assert_within_errors,
    covered,
    growth_curves,
    moments,
    plain_loss,
    skewed_line,
    widening_line,
)


@pytest.mark.parametrize("tilt", [0.0, -0.12])
@pytest.mark.parametrize("method", ["gibbs", "hmc", pytest.param("nuts", marks=pytest.mark.slow)])
def test_the_samplers_match_quadrature(tilt, method):
    y = np.random.default_rng(3).gamma(4, size=25) / 2
    m, h = np.meshgrid(np.linspace(-1, 5, 700), np.linspace(-1, 3, 500))
    energy = sum(plain_loss(value, m - h, m + h, 0.8, tilt) for value in y)
    energy += (m - 1) ** 2 / (2 * 0.5) + (h - 0.8) ** 2 / (2 * 0.04)
    weights = np.exp(energy.min() - energy)

    prior = rqr.JointPrior(midpoint=rqr.Gaussian([1.0], [[0.5]]), half_width=rqr.Gaussian([0.8], [[0.04]]))
    post = rqr.sample_static(np.ones((25, 1)), y, 0.8, tilt=tilt, rate=1, prior=prior, method=method, draws=10_000)
    for end, values in {"lower": m - abs(h), "upper": m + abs(h)}.items():
        mean = np.average(values, weights=weights)
        exact = mean, np.average((values - mean) ** 2, weights=weights)
        for (estimate, error), truth in zip(moments(post.endpoints([[1]])[end]), exact, strict=True):
            assert_within_errors(estimate - truth, error)


@pytest.mark.parametrize(("method", "dtype"), [("hmc", "float64"), ("hmc", "float32"), ("gibbs", "float64")])
def test_the_default_samples_the_target_that_it_reports(method, dtype):
    """The oracle is importance sampling, from the reported prior, rates and row tilts alone."""
    X, y = widening_line(60)
    post = rqr.sample_static(X, y, tilts=[-0.1, 0.05], method=method, dtype=dtype, draws=8000)
    midpoint, half_width = (stats.multivariate_normal(law.mean, law.covariance) for law in vars(post.prior).values())
    assert post.row_tilts.mean("row").values == pytest.approx([-0.1, 0.05])
    assert np.ptp(np.log(post.rate)) > 2
    for index, tilts in enumerate(post.row_tilts.values):
        drawn = post.coefficients.values[index].reshape(-1, 4)
        proposal = stats.multivariate_t(drawn.mean(0), 1.5 * np.cov(drawn.T), df=6, seed=0)
        points = proposal.rvs(100_000)
        first, second = points[:, :2], points[:, 2:]
        logs = midpoint.logpdf((first + second) / 2) + half_width.logpdf((second - first) / 2) - proposal.logpdf(points)
        logs -= plain_loss(y, first @ X.T, second @ X.T, 0.9, tilts) @ post.rate
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        mean = weights @ points
        found = moments(post.coefficients.values[index].reshape(4, -1, 4))
        for (estimate, error), values in zip(found, [points, (points - mean) ** 2], strict=True):
            truth = weights @ values
            assert_within_errors(estimate - truth, np.hypot(error, np.sqrt(weights**2 @ (values - truth) ** 2)))


def test_a_joint_prior_that_is_two_independent_ones_gives_their_mode_and_bound():
    X, y = skewed_line()
    each = rqr.Ridge(3 / 2**0.5)
    for method in ("map", "vb"):
        joint, alone = (
            rqr.sample_static(X, y, rate=0.5, prior=prior, method=method)
            for prior in (rqr.JointPrior(each, each), rqr.Ridge(3))
        )
        np.testing.assert_allclose(joint.interval().upper, alone.interval().upper, atol=0.02)
    assert joint.bound[-1].item() == pytest.approx(alone.bound[-1].item(), abs=0.01)


def test_ecm_and_newton_find_one_mode_under_a_tight_joint_prior():
    X, y = skewed_line()
    prior = rqr.JointPrior(rqr.Ridge(0.5), rqr.Gaussian([1, 0.3, 0], 0.01 * np.eye(3)))
    mode = rqr.sample_static(X, y, rate=1, prior=prior, method="map").coefficients.values[0, 0]
    with jax.enable_x64(True):
        model = kernels.make_regression(X, 4.0, half_width=(100.0, np.array([1, 0.3, 0])))
        ecm = kernels.static_ecm(model, kernels.make_target(y, rate=1.0))
        start = ecm.init(rqr.pilot(X, y).coefficients)
        state = jax.lax.fori_loop(0, 2000, lambda _, state: ecm.step(None, state)[0], start)
    np.testing.assert_allclose(state.position, mode, atol=0.01)


def test_independent_restores_the_first_releases_default():
    X, y = skewed_line()
    start = rqr.pilot(X, y)
    named = rqr.sample_static(X, y, prior="independent", draws=3000)
    spelled_out = rqr.sample_static(X, y, prior=named.prior, rate=start.rate, seed=1, draws=3000)
    np.testing.assert_allclose(named.prior.covariance, start.prior_covariance, rtol=1e-6, atol=1e-9)
    assert named.rate == start.rate
    assert_same_law(named.endpoints(X[:4], adjust=False), spelled_out.endpoints(X[:4]))


def test_uneven_noise_is_covered_in_its_quietest_quarter():
    post = rqr.sample_static(*widening_line(250))
    X, y = widening_line(20_000, seed=1)
    ends = post.predict_interval(X)
    for quarter in np.split(np.argsort(X[:, 1]), 4):
        assert covered(ends[quarter], y[quarter]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_an_indicator_for_each_subject_neither_crosses_nor_warns(seed):
    X, y, _ = growth_curves(seed)
    post = rqr.sample_static(X, y, tilt="equal-tailed")
    assert post.checks[0].crossing < 0.002
    assert 0.86 < post.cross_validate().coverage.item() < 0.97


def test_rates_for_each_row_mix_on_such_a_design():
    X, y, _ = growth_curves()
    checks = rqr.sample_static(X, y, rate=0.5 / (0.1 + X[:, 1]) ** 2).summary().checks.iloc[0]
    assert checks.r_hat <= 1.01
    assert checks.ess >= 400


def test_a_curve_that_no_line_follows_keeps_one_mode_and_its_coverage():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(300), rng.uniform(size=(300, 3))])
    y = np.exp(6 * X[:, 1]) * (1 + 0.02 * rng.normal(size=300))
    checks = rqr.sample_static(X, y, draws=10_000).summary().checks.iloc[0]
    assert checks.crossing < 0.005
    assert checks.coverage > 0.87
    assert checks.ess > 4000


def test_a_category_seen_once_neither_crosses_nor_runs_away():
    X, y = skewed_line()
    rare = np.column_stack([X, np.arange(300) == 7, np.zeros(300)])
    rows = np.array([[1, 0, 0, 0, 0], [1, 0, 0, 1, 0], [1, 0, 0, 0, 1]])
    post = rqr.sample_static(rare, y, tilt=0.08)
    assert (post.coefficients.diff("root").values @ rows.T < 0).mean() < 0.002
    usual, once, never = np.diff(post.predict_interval(rows)).ravel()
    assert usual < min(once, never) <= max(once, never) < 2.5 * usual


def test_the_sandwich_moves_only_the_bands_and_every_view_has_one_interval():
    X, y, _ = growth_curves(subjects=6, times=25)
    for prior in (None, "independent"):
        with pytest.warns(rqr.FitWarning, match="Too few"):
            post = rqr.sample_static(X, y, 0.8, prior=prior, draws=90)
        adjusted, raw = post.interval(), post.interval(adjust=False)
        np.testing.assert_allclose([adjusted.lower, adjusted.upper], [raw.lower, raw.upper], atol=1e-6)
        checks = post.summary().checks.iloc[0]
        assert checks.width == pytest.approx(adjusted.width.mean().item())
        assert checks.coverage == covered(np.c_[adjusted.lower, adjusted.upper], y)
        exported = np.sort(post.to_arviz()["posterior"].coefficients.values @ X.T, axis=2).mean((0, 1))
        np.testing.assert_allclose(exported, [adjusted.lower, adjusted.upper], atol=1e-6)
        np.testing.assert_allclose(rqr.plot_band(post).lines[0].get_ydata(), adjusted.lower)


def test_the_sandwich_keeps_the_ends_at_a_far_row_where_draws_cross():
    post = rqr.sample_static(*skewed_line())
    adjusted, raw = (post.interval([[1, 30, -30]], adjust=adjust) for adjust in (True, False))
    assert (post.coefficients.diff("root").values @ [1, 30, -30] < 0).mean() > 0.05
    assert adjusted.lower_sd != pytest.approx(raw.lower_sd, rel=0.02)
    np.testing.assert_allclose([adjusted.lower, adjusted.upper], [raw.lower, raw.upper])


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
def test_the_sandwich_is_dropped_where_roots_cross_or_misses_are_few():
    X, y, _ = growth_curves()
    for post in (rqr.sample_static(X, y), rqr.sample_static(X[:, :8], y, prior="independent", draws=300)):
        assert post.interval().identical(post.interval(adjust=False))


def test_new_responses_get_a_wider_interval_where_the_roots_are_less_known():
    X, y = skewed_line(40)
    post = rqr.sample_static(X, y, tilts=[-0.05, 0.0])
    rows = np.array([[1, 0, 0], [1, 3, -3]])
    ends = post.endpoints(rows, adjust=False).stack(sample=["chain", "draw"])
    midpoint = (ends.lower + ends.upper) / 2
    half_width = np.hypot((ends.upper - ends.lower).mean("sample") / 2, stats.norm.ppf(0.95) * midpoint.std("sample"))
    expected = np.stack([midpoint.mean("sample") + side * half_width for side in (-1, 1)], axis=-1)
    np.testing.assert_allclose(post.predict_interval(rows), expected, rtol=1e-6)
    near, far = (np.diff(expected)[..., 0] / post.interval(rows).width.values).T
    assert (near < 1.1).all()
    assert (far > 1.2).all()


def test_a_joint_prior_takes_only_gaussian_parts():
    with pytest.raises(ValueError, match=r"half_width must be rqr\.Ridge or rqr\.Gaussian; got 2"):
        rqr.JointPrior(rqr.Ridge(1), 2)
    with pytest.raises(ValueError, match="prior must be None, 'independent'"):
        rqr.sample_static(*skewed_line(), prior="weak")
