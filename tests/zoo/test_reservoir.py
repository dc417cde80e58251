import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import rqr_jax as rqr


def nonlinear(rows, seed=0):
    y, noise = np.zeros(rows), np.random.default_rng(seed).normal(0, 0.2, rows)
    for t in range(1, rows):
        y[t] = 1.5 * np.cos(1.5 * y[t - 1]) + noise[t]
    return y


y, X = nonlinear(600), np.cos(np.arange(600.0))


@pytest.mark.parametrize("horizon", [1, 4])
def test_a_row_sees_no_response_after_its_horizon_and_no_later_covariate(horizon):
    reservoir, bump = rqr.EchoState().fit(y, X), np.arange(600) == 300
    before = reservoir.transform(y, X, horizon=horizon)
    for inputs, first in [((y + bump, X), 300 + horizon), ((y, X + bump), 300)]:
        assert np.flatnonzero((reservoir.transform(*inputs, horizon=horizon) != before).any(1))[0] == first


def test_the_states_follow_the_recursion():
    transformer = rqr.EchoState(4, 2, lags=1, leak=0.3, spectral_radius=0.7).fit(y)
    reservoir, design = transformer.reservoir_, transformer.transform(y)
    below = (y[9:10] - y.mean()) / y.std(ddof=1)
    for layer, (W_in, W) in enumerate(zip(reservoir.input_weights, reservoir.recurrent_weights, strict=True)):
        before, now = design[9:11, 1 + 4 * layer : 5 + 4 * layer]
        np.testing.assert_allclose(now, 0.7 * before + 0.3 * np.tanh(W_in[0] + below @ W_in[1:] + W @ before))
        assert np.abs(np.linalg.eigvals(W)).max() == pytest.approx(0.7)
        below = now


def test_the_reservoir_is_seeded_and_stored(tmp_path):
    design = rqr.EchoState(random_state=3).fit_transform(y)
    rqr.EchoState(random_state=3).fit(y).save(tmp_path / "reservoir.rqr")
    np.testing.assert_array_equal(rqr.load(tmp_path / "reservoir.rqr").transform(y), design)
    assert not np.allclose(rqr.EchoState(random_state=4).fit_transform(y), design)


def test_each_horizons_readout_covers_new_values_and_widens():
    reservoir, new = rqr.EchoState().fit(y), nonlinear(3000, seed=1)
    widths = []
    for horizon, post in reservoir.sample(y, horizon=2).items():
        interval = post.interval(reservoir.transform(new, horizon=horizon))
        assert np.mean((interval.lower <= new) & (new <= interval.upper)) == pytest.approx(0.9, abs=0.05)
        widths.append(interval.width.mean())
    assert widths[0] < 0.85 < widths[1] < np.ptp(np.quantile(new, [0.05, 0.95])) * 0.7


def test_a_pipelines_target_is_refused_and_never_read_as_a_covariate():
    with pytest.raises(ValueError, match="not a scikit-learn transformer"):
        make_pipeline(rqr.EchoState(), Ridge()).fit(X[:, None], y)
    np.testing.assert_array_equal(rqr.EchoState().fit_transform(y, X=X), rqr.EchoState().fit(y, X).transform(y, X))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="leak must be at most 1"):
        rqr.EchoState(leak=2).fit(y)
    with pytest.raises(ValueError, match="2 column"):
        rqr.EchoState().fit(y, X).transform(y)
