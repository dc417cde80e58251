"""Cross-validation, comparisons and losses."""

import numpy as np
import pandas as pd
import pytest

import rqr_jax as rqr
from tests.support import covered, growth_curves, plain_loss, seasonal_series, short_runs, widening_line

X, y = widening_line(200)
FOLD = np.arange(200) % 4
SERIES = seasonal_series(120)[0]
MODEL = rqr.Trend() + rqr.Seasonal(12, 1)


@pytest.fixture(scope="module")
def post():
    return rqr.sample_static(X, y)


@pytest.fixture(scope="module")
def paths():
    return rqr.sample_dynamic(SERIES, MODEL)


def scores(ends, y):
    lower, upper = ends.T
    return upper - lower + 20 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0))


def assert_figures(row, ends, y):
    assert row.rows == len(y)
    assert row.coverage == pytest.approx(covered(ends, y), abs=2.5 / len(y))
    assert row.width == pytest.approx(np.diff(ends).mean(), rel=0.02)
    assert row.interval_score == pytest.approx(scores(ends, y).mean(), rel=0.03)
    assert row.rqr_loss == pytest.approx(plain_loss(y, *ends.T, 0.9).mean(), rel=0.04)


@short_runs
@pytest.mark.parametrize(
    "options",
    [
        {"tilt": "shortest"},
        {"tilts": [-0.2, 0.1]},
        {"method": "gibbs", "tilts": [-0.2, 0.1]},
        {"method": "map"},
        {"method": "vb"},
        {"prior": rqr.Ridge(5), "rates": [0.05, 1.0]},
        pytest.param({"prior": rqr.Horseshoe(0.5), "rate": 0.2}, marks=pytest.mark.slow),
        pytest.param({"rate": rqr.LearnedRate(), "dtype": "float32"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_static_folds_give_what_separate_fits_do(options):
    table = rqr.sample_static(X, y, **options).cross_validate(FOLD)
    ends = np.empty((len(table), 200, 2))
    for fold in range(4):
        held = fold == FOLD
        ends[:, held] = rqr.sample_static(X, np.where(held, np.nan, y), **options).predict_interval(X[held])
    for (_, row), own in zip(table.iterrows(), ends, strict=True):
        assert_figures(row, own, y)


@short_runs
@pytest.mark.parametrize("evolution", [None, pytest.param(rqr.Discount(), marks=pytest.mark.slow)], ids=str)
def test_blanked_values_give_what_separate_fits_do(evolution):
    fold = np.arange(120) % 5
    ends = np.empty((120, 2))
    for held in fold == np.arange(5)[:, None]:
        ends[held] = rqr.sample_dynamic(np.where(held, np.nan, SERIES), MODEL, evolution).predict_interval()[held]
    assert_figures(rqr.sample_dynamic(SERIES, MODEL, evolution).cross_validate(fold).iloc[0], ends, SERIES)


def test_rolling_origins_give_what_forecasts_do(paths):
    origins = [70, 80, 90, 100, 110]
    ends = [rqr.sample_dynamic(SERIES[:origin], MODEL).predict_interval(horizon=10) for origin in origins]
    assert_figures(paths.cross_validate(origins=origins, horizon=10).iloc[0], np.vstack(ends), SERIES[70:])
    assert paths.cross_validate(origins=5, horizon=3).rows.item() == 15


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_nothing_of_a_held_out_response_reaches_its_fold(kind):
    """The prior, the rates and the tilt would all move with responses that are this wild."""
    responses = y if kind == "static" else SERIES
    fold = np.arange(len(responses)) % 5
    training = fold != np.arange(5)[:, None]
    wild = np.where(fold == 0, 3 * responses - 20, responses)
    data = (lambda values: (X, values)) if kind == "static" else (lambda values: (values, MODEL))
    sample = getattr(rqr, f"sample_{kind}")
    refits = [sample(*data(values), tilt="shortest", draws=400)._refitted(training)[0] for values in (responses, wild)]
    tame, moved = (refit._predicted_at(np.flatnonzero(fold == 0)) for refit in refits)
    np.testing.assert_allclose(moved, tame, atol=0.03 * np.diff(tame).mean())


def test_folds_may_differ_in_whether_their_noise_is_even():
    rng = np.random.default_rng(0)
    size = np.where(np.arange(240) < 160, 1, 30)
    series = np.cumsum(size * rng.normal(size=240)) + size * rng.normal(size=240)
    post = rqr.sample_dynamic(series, rqr.Trend())
    early, late = post._folds(np.arange(240) < np.array([[120], [230]]))
    assert (len(early.problem.prior.W), len(late.problem.prior.W)) == (1, 240)
    assert post.cross_validate(origins=[120, 230], horizon=10).coverage.item() > 0.6
    assert np.diff(post.predict_interval(horizon=1)) > 10 * np.diff(post.predict_interval()[50])


def test_all_the_folds_run_in_one_program(post, monkeypatch):
    from rqr_jax.inference.static import methods

    members = []
    start = methods.start_chains

    def counted(sampler, inputs, *arguments):
        members.append(inputs.members)
        return start(sampler, inputs, *arguments)

    monkeypatch.setattr(methods, "start_chains", counted)
    post.cross_validate(4)
    assert members == [4]


def test_new_clusters_are_harder_to_predict_than_new_rows():
    X, y, subject = growth_curves()
    post = rqr.sample_static(X, y)
    by_row, by_subject = post.cross_validate(), post.cross_validate(clusters=pd.Series(subject).map("s{}".format))
    assert by_subject.width.item() > 1.3 * by_row.width.item()
    assert by_subject.coverage.item() > 0.8
    with pytest.raises(ValueError, match="split a cluster"):
        post.cross_validate(np.arange(len(y)) % 5, clusters=subject)


def test_compare_ranks_on_the_same_folds_with_paired_errors(post):
    flat = rqr.sample_static(X[:, :1], y)
    table = rqr.compare({"flat": flat, "line": post}, FOLD)
    assert list(table.index) == ["line", "flat"]
    assert table.loc["line", "width"] == post.cross_validate(FOLD).width.item()
    assert table.loc["line", "interval_score_difference"] == table.loc["line", "interval_score_error"] == 0
    differences = np.empty(200)
    for held in np.arange(4)[:, None] == FOLD:
        by_model = [rqr.sample_static(own[~held], y[~held]).predict_interval(own[held]) for own in (X[:, :1], X)]
        differences[held] = scores(by_model[0], y[held]) - scores(by_model[1], y[held])
    assert table.loc["flat", "interval_score_difference"] == pytest.approx(differences.mean(), rel=0.05)
    assert table.loc["flat", "interval_score_error"] == pytest.approx(differences.std() / 200**0.5, rel=0.05)
    assert list(rqr.compare({"grid": rqr.sample_static(X, y, tilts=[-0.2, 0.1])}, FOLD).tilt.sort_values()) == [
        -0.2,
        0.1,
    ]


def test_a_saved_posterior_is_judged_alike(post, paths, tmp_path):
    for fit in (post, paths):
        fit.save(tmp_path / "fit.rqr")
        pd.testing.assert_frame_equal(rqr.load(tmp_path / "fit.rqr").cross_validate(), fit.cross_validate())


def test_the_losses_of_each_draw_and_of_each_row(post, paths):
    gappy = np.where(np.arange(120) == 9, np.nan, SERIES)
    for fit, arguments, responses in [(post, (), y), (post, (X[:7], y[7:14]), y[7:14]), (paths, (None, gappy), gappy)]:
        ends = fit.endpoints(*arguments[:1], adjust=False)
        expected = plain_loss(responses, ends.lower.values, ends.upper.values, 0.9)
        losses = fit.losses(*arguments)
        np.testing.assert_allclose(losses.per_row, expected.mean((0, 1)))
        np.testing.assert_allclose(losses.per_draw, np.nanmean(expected, axis=-1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda post: post.cross_validate(1), "folds must be a whole number of at least 2"),
        (lambda post: post.cross_validate(201), "only 200 rows or clusters"),
        (lambda post: post.cross_validate(FOLD[1:]), r"one label per row \(200\)"),
        (lambda post: post.cross_validate(np.zeros(200)), "needs 3 rows to fit, and one has 0"),
        (lambda post: post.cross_validate(clusters=[None] + ["a"] * 199), "missing label at position 0"),
        (lambda post: post.cross_validate(origins=3), "origins is for dynamic roots"),
        (lambda post: post.cross_validate(horizon=3), "Pass origins= too"),
        (lambda post: post.without_rows().cross_validate(), "saved without its rows"),
        (lambda post: post.losses(X), "Pass y"),
        (lambda post: rqr.compare([post]), "posteriors by name"),
        (lambda post: rqr.compare({"a": post, "b": rqr.sample_static(X, y[::-1])}), "different responses"),
        (lambda post: rqr.compare({"a": post, "b": rqr.sample_static(X, y, 0.8)}), "coverage 0.9 and 'b' 0.8"),
    ],
)
def test_bad_input_is_named(post, call, message):
    with pytest.raises(ValueError, match=message):
        call(post)
