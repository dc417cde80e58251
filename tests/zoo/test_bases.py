import numpy as np
import pytest

from rqr_jax.zoo.bases import ProcessBasis, SplineBasis

X = np.random.default_rng(0).gamma(2, size=200)


@pytest.mark.parametrize("period", [None, 3.0])
def test_a_splines_ridge_penalty_is_its_integrated_curvature(period):
    basis = SplineBasis.fit(X, 8, period)
    grid = np.linspace(basis.knots[0], basis.knots[-1], 20_001)
    bends = np.diff(basis.columns(grid), 2, axis=0)
    penalty = bends.T @ bends
    np.testing.assert_allclose(penalty / penalty[0, 0], np.eye(len(penalty)), atol=2e-3)
    assert np.mean(np.sum(basis.columns(X) ** 2, axis=1)) == pytest.approx(1)
    np.testing.assert_allclose(basis.columns(X).mean(0), 0, atol=1e-12)


def test_a_spline_goes_on_straight_and_a_cyclic_one_repeats():
    np.testing.assert_allclose(
        np.diff(SplineBasis.fit(X, 8).columns(np.array([20.0, 30, 40])), 2, axis=0), 0, atol=1e-9
    )
    cyclic = SplineBasis.fit(X, 8, period=3.0)
    np.testing.assert_allclose(cyclic.columns(X - 30), cyclic.columns(X), atol=1e-9)


def test_the_process_has_the_matern_covariance():
    x = np.linspace(10, 14, 9)[:, None]
    basis = ProcessBasis.fit(x)
    columns = basis.sines(x) * basis.deviations(np.array(0.2))
    distances = np.sqrt(3) * np.abs(x - x.T) / (0.2 * 4)
    covariance = columns @ columns.T
    np.testing.assert_allclose(covariance / covariance[4, 4], (1 + distances) * np.exp(-distances), atol=0.01)
    assert covariance[4, 4] == pytest.approx(1, rel=0.3)
