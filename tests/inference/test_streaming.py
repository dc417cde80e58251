"""Summaries in compiled code, against NumPy's of the same draws."""

import numpy as np
import numpyro
import pytest
from numpyro.distributions import Normal

import rqr_jax as rqr
from rqr_jax.inference import row_summaries
from rqr_jax.inference.root_draws import RootDraws
from rqr_jax.inference.streaming import Stream
from tests.support import clinic_visits, compilations, seasonal_series, short_runs, skewed_line

X, y = skewed_line()
VISITS = clinic_visits(150)
FAR_ROWS = np.vstack([X, 30 * X[:20] * [1 / 30, 1, 1]])


def lines(X, y):
    beta = numpyro.sample("beta", Normal(0, 1e5).expand([2, X.shape[1]]).to_event(2))
    rqr.factor("rqr", y, *(beta @ X.T))


FITS = {
    "static, with rows where the roots cross": lambda: (rqr.sample_static(X, y + 1e6, tilts=[-0.05, 0]), FAR_ROWS),
    "dynamic": lambda: (rqr.sample_dynamic(seasonal_series(100)[0] + 1e6, rqr.Trend(), rqr.FixedEvolution(0.01)), None),
    "formula, with new groups": lambda: (
        rqr.Model("y ~ s(age, k=5) + (1 | patient)", VISITS, width="(1 | patient)").sample(),
        VISITS.assign(patient=VISITS.patient.where(VISITS.dose > 0, "new")),
    ),
    "own model": lambda: (rqr.sample_model(lines, X, y + 1e5), FAR_ROWS),
}


@short_runs
@pytest.mark.parametrize("name", FITS)
def test_compiled_summaries_are_those_of_the_draws(name, monkeypatch):
    post, rows = FITS[name]()
    ends, prediction = post.endpoints(rows), post.predict_interval(rows)
    monkeypatch.setattr(row_summaries, "_VALUES_WORTH_COMPILING", 0)
    monkeypatch.setattr(row_summaries, "_STREAMED_ROWS", {"cpu": 64})
    with compilations() as programs:
        interval = post.interval(rows)
    assert programs
    for end in ("lower", "upper"):
        draws = ends[end].stack(sample=("chain", "draw"))
        sd = draws.std("sample")
        assert (abs(interval[end] - draws.mean("sample")) < 1e-3 * sd).all()
        np.testing.assert_allclose(interval[f"{end}_sd"], sd, rtol=1e-3)
        for edge, level in [("low", 0.05), ("high", 0.95)]:
            errors = abs(interval[f"{end}_{edge}"] - draws.quantile(level, "sample")) / sd
            # The sorted draws' own Monte Carlo error is about 0.05.
            assert errors.mean() < 0.025
            assert errors.max() < 0.1
    assert (np.abs(post.predict_interval(rows) - prediction) < 1e-4 * np.ptp(prediction, axis=-1, keepdims=True)).all()


def stored(values, by_row):
    return values.swapaxes(0, 1)


@pytest.mark.parametrize("credibility", [0.5, 0.9, 0.99])
def test_bands_of_laws_that_are_far_from_normal_have_the_right_rank(credibility, monkeypatch):
    rng = np.random.default_rng(0)
    size = 2018  # Twice a prime, so that the draws form no even groups.
    laws = [rng.lognormal(size=size), -rng.exponential(size=size), rng.uniform(size=size), rng.standard_t(3, size)]
    laws += [rng.normal(size=size) + 20 * (rng.random(size) < 0.3), np.full(size, 3.0), np.full(size, np.nan)]
    lower = np.stack(laws, axis=1)
    values = np.stack([lower, lower + 100], axis=1)
    draws = RootDraws.streaming(
        (1, 2, size // 2), len(laws), lambda _, rows: Stream(stored, values[..., rows], None, 0)
    )
    monkeypatch.setattr(row_summaries, "_VALUES_WORTH_COMPILING", 0)
    found = draws.summaries(credibility)
    for edge, level in [("low", (1 - credibility) / 2), ("high", (1 + credibility) / 2)]:
        *varying, constant, blank = found[f"lower_{edge}"][0]
        error = 2 * np.sqrt(level * (1 - level) / size)
        least, greatest = np.quantile(lower[:, :-2], [level - error, level + error], axis=0)
        slack = 0.02 * lower[:, :-2].std(0)
        assert ((least - slack < varying) & (varying < greatest + slack)).all()
        assert constant == 3
        assert np.isnan(blank)
