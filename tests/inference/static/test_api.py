import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import rqr_jax as rqr
from rqr_jax.runtime import chunks
from tests.support import assert_same_law, compilations, concrete, short_runs, skewed_line

X, y = skewed_line()
SLOW_NUTS = pytest.param("nuts", marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def post():
    return rqr.sample_static(X, y)


def test_each_member_of_a_grid_is_that_tilt_alone():
    tilts = np.outer([-0.06, 0.0, 0.06], 1 + 0.5 * X[:, 1])
    grid = rqr.sample_static(X, y, tilts=tilts, draws=4000).endpoints(X[:4], adjust=False)
    assert grid.lower.dims == ("tilt", "chain", "draw", "row")
    for index, tilt in enumerate(tilts):
        alone = rqr.sample_static(X, y, tilt=tilt, draws=4000, seed=1).endpoints(X[:4], adjust=False)
        assert_same_law(grid.isel(tilt=index), alone)


def test_new_values_and_similar_sizes_reuse_the_compiled_program(post):
    with compilations() as events:
        rqr.sample_static(*skewed_line(330, seed=5), 0.8, tilt=-0.03, rate=0.4, draws=700, warmup=90, thin=2, seed=3)
        rqr.sample_static(X, y, tilt=0.01 * X[:, 1], rate=1 + X[:, 2] ** 2, prior=rqr.Ridge(4)).resume(50)
    assert not events
    with compilations() as events:
        rqr.sample_static(X, y, chains=5)
    assert events


@pytest.mark.filterwarnings("ignore:The chains disagree")
@pytest.mark.parametrize("method", ["gibbs", "hmc", SLOW_NUTS, "vb"])
def test_a_resumed_run_equals_an_uninterrupted_one_even_through_a_file(method, tmp_path):
    options = {"method": method, "warmup": 45, "thin": 2, "tilt": -0.02}
    rqr.sample_static(X, y, draws=70, **options).save(tmp_path / "part.rqr")
    resumed = rqr.load(tmp_path / "part.rqr").resume(100).resume(30)
    whole = rqr.sample_static(X, y, draws=200, **options)
    assert resumed.coefficients.identical(whole.coefficients)
    assert resumed.interval().identical(whole.interval())


@pytest.mark.filterwarnings("ignore:The chains disagree")
def test_thinning_keeps_every_kth_draw():
    every, third = (rqr.sample_static(X, y, draws=300 // thin, thin=thin).coefficients.values for thin in (1, 3))
    np.testing.assert_array_equal(every[:, 2::3], third)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (3, 100)])
@pytest.mark.parametrize("method", ["auto", "map"])
def test_changing_units_changes_nothing_else(scale, shift, method):
    plain = rqr.sample_static(X, y, tilt=-0.05, method=method)
    moved = rqr.sample_static(X * [1, 1e4, 1e-3] + [0, 500, 0], scale * y + shift, tilt=-0.05 * scale, method=method)
    assert moved.rate * scale**2 == pytest.approx(plain.rate)
    np.testing.assert_allclose((moved.endpoints().upper - shift) / scale, plain.endpoints().upper, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_huge_offsets_leave_the_law_alone(post, dtype):
    offset = np.array([0, 1e9, 0])
    moved = rqr.sample_static(X + offset, y + 1e9, dtype=dtype).endpoints(X[:4] + offset, adjust=False)
    assert_same_law(moved - 1e9, post.endpoints(X[:4], adjust=False))


def test_the_interval_summarizes_the_endpoints_in_chunks():
    X, y = skewed_line(3000)
    post = rqr.sample_static(X, y)
    tracemalloc.start()
    interval = post.interval(np.tile(X, (4, 1)), credibility=0.8).isel(row=slice(3000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000 * 4000 * 8 / 4
    ends = post.endpoints().stack(sample=["chain", "draw"])
    np.testing.assert_allclose(interval.width, (ends.upper - ends.lower).mean("sample"))
    np.testing.assert_allclose(interval.lower_sd, ends.lower.std("sample"))
    np.testing.assert_allclose([interval.upper_low, interval.upper_high], ends.upper.quantile([0.1, 0.9], "sample"))


def test_coefficients_are_aligned_and_a_given_rate_is_never_adjusted():
    post = rqr.sample_static(X, y, rate=2.0)
    roots = post.coefficients.values @ X.T
    assert (roots[:, :, 0].mean(-1) < roots[:, :, 1].mean(-1)).all()
    np.testing.assert_allclose(post.endpoints().lower, roots.min(2), atol=1e-12)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["one", "a", "b"])
    post = rqr.sample_static(frame, pd.Series(y))
    assert list(post.coefficients.column) == ["one", "a", "b"]
    np.testing.assert_allclose(post.interval(frame[["b", "one", "a"]]).lower, post.interval().lower)
    with pytest.raises(ValueError, match="'b'"):
        post.interval(frame[["one", "a"]])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_summary_agrees_with_arviz(post):
    import arviz

    ours, tree = post.summary(), post.to_arviz()
    assert "log_likelihood" not in tree
    tree = arviz.from_datatree(tree) if arviz.__version__ < "1" else tree
    theirs = arviz.summary(tree, round_to="none")
    np.testing.assert_allclose(ours.parameters["mean"], theirs["mean"])
    for name in ("r_hat", "ess_bulk"):
        np.testing.assert_allclose(ours.parameters[name], theirs[name], rtol=1e-3)
    tails = arviz.ess(tree, method="tail", prob=(0.05, 0.95))["coefficients"].values.ravel()
    np.testing.assert_allclose(ours.parameters["ess_tail"], tails, rtol=0.01)
    assert "No problems found" in repr(ours)


@pytest.mark.parametrize("method", ["auto", "gibbs", "hmc", "map", "vb"])
def test_an_inadmissible_tilt_is_flagged_alone(method):
    with pytest.warns(rqr.FitWarning, match=r"Tilt 0\.6: .*admissible range, -0\.2\d+ to 0\.1\d+"):
        grid = rqr.sample_static(X, y, tilts=[-0.05, 0.0, 0.6], method=method)
    assert list(grid.summary().checks.runaway) == [False, False, True]


def test_a_root_that_runs_away_at_one_row_is_noticed():
    rare = np.column_stack([X, np.arange(len(y)) == 7])
    with pytest.warns(rqr.FitWarning, match=r"runs away from the data at 1 row"):
        rqr.sample_static(rare, y, tilt=0.08, prior=rqr.Ridge(100), draws=3000)


@short_runs
@pytest.mark.parametrize("prior", [None, "independent"])
@pytest.mark.parametrize("method", ["hmc", "gibbs", SLOW_NUTS, "map", "vb"])
def test_concrete_stays_in_the_ordered_basin(method, prior):
    checks = rqr.sample_static(*concrete(), prior=prior, method=method, draws=500).summary().checks.iloc[0]
    assert checks.crossing < 0.005
    assert checks.coverage > 0.89


def test_crossing_and_disagreement_are_reported():
    rng = np.random.default_rng(0)
    line = np.column_stack([np.ones(300), np.linspace(-1, 1, 300)])
    bow_tie = line[:, 1] * rng.choice([-1, 1], 300) * 5 + 0.1 * rng.normal(size=300)
    with pytest.warns(rqr.FitWarning, match=r"roots cross in [45]\d%"):
        rqr.sample_static(line, bow_tie, prior="independent", init=[[0, 5], [0, -5]])
    with pytest.warns(rqr.FitWarning, match="chains disagree"):
        rqr.sample_static(line, bow_tie, rate=5, init=[[[0, 5], [0, -5]], [[-4, 0], [4, 0]]] * 2, warmup=0, draws=20)


@pytest.mark.filterwarnings("ignore:The (roots cross|chains disagree)")
@pytest.mark.parametrize("case", ["dummies", "constant column", "wide", "constant y", "exact y"])
def test_degenerate_problems_fit(case):
    days = np.eye(7)[np.arange(len(y)) % 7]
    design, response = {
        "dummies": (np.column_stack([X, days]), y),
        "constant column": (np.column_stack([days, X[:, 1:], np.zeros(len(y))]), y),
        "wide": (np.column_stack([X, np.random.default_rng(0).normal(size=(len(y), 37))])[:30], y[:30]),
        "constant y": (X, np.full(len(y), 5.0)),
        "exact y": (X, X @ [1, 2, 3]),
    }[case]
    interval = rqr.sample_static(design, response).interval()
    assert np.mean((interval.lower - 1e-6 <= response) & (response <= interval.upper + 1e-6)) > 0.85
    assert np.isfinite(interval.to_dataarray()).all()


@pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")
def test_auto_leaves_hmc_for_posteriors_far_from_gaussian():
    assert rqr.sample_static(X[:30], y[:30]).method == "hmc"
    assert rqr.sample_static(X[:30], y[:30], prior="independent").method == "gibbs"
    assert rqr.sample_static(X, y, prior=rqr.Horseshoe(), draws=10).method == "gibbs"


@pytest.mark.parametrize("intercept", [True, False])
def test_a_tall_design_is_read_in_chunks_with_the_same_answer(intercept, monkeypatch):
    design, gappy = X if intercept else np.column_stack([X[:, 1:], X[:, 1] > 0, X[:, 1] <= 0]), np.r_[np.nan, y[1:]]
    whole = rqr.sample_static(design, gappy).interval()
    monkeypatch.setattr(chunks, "_CHUNK_VALUES", 200)
    np.testing.assert_allclose(
        rqr.sample_static(design, gappy).interval().to_dataarray(), whole.to_dataarray(), atol=0.03
    )
    np.testing.assert_allclose(rqr.pilot(design, gappy).coefficients, rqr.pilot(design[1:], y[1:]).coefficients)


def test_a_design_with_no_constant_warns():
    with pytest.warns(rqr.FitWarning) as caught:
        rqr.sample_static(X[:, 1:], y)
    assert "spans no constant" in str(caught[0].message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[:, 1]}, r"X must have shape \(rows, columns\)"),
        ({"y": y[:, None]}, r"y must have shape \(rows,\)"),
        ({"y": y[1:]}, "300 rows and y has 299"),
        ({"y": np.r_[y[:-1], np.inf]}, "y has an infinite value at position 299"),
        ({"X": np.where(X[5, 2] == X, np.nan, X)}, r"X has a missing \(NaN\) value at position \[5, 2\]"),
        ({"X": X[:2], "y": y[:2]}, "At least 3 rows"),
        *[({"coverage": value}, "coverage must") for value in (-5, 0, 1, np.nan, "0.9")],
        ({"coverage": 90}, r"write 0\.9"),
        ({"tilt": [0.1, 0.2]}, "tilts="),
        ({"tilt": 0.1, "tilts": [0.1]}, "not both"),
        ({"tilt": "narrow"}, "'shortest'"),
        ({"rate": 0}, "rate must be positive"),
        ({"rate": [1, 2]}, "one value per row"),
        ({"method": "em"}, "method must be one of"),
        ({"draws": 10**6, "chains": 1000}, r"would take 44\.7 GiB"),
        ({"rates": [1, 2], "rate": 1}, "in place of rate"),
        ({"rate": rqr.LearnedRate(), "tilt": 0.1}, "Learn it at tilt 0"),
        ({"rate": rqr.LearnedRate(), "method": "map"}, "needs a fixed rate"),
        ({"prior": rqr.Horseshoe(1, slab_df=4), "tilt": 0.1}, "fix the slab"),
        ({"prior": rqr.Horseshoe(5)}, "below the 2 column"),
        ({"draws": 0}, "draws must be"),
        ({"prior": rqr.Gaussian(0, np.eye(2))}, "3 columns"),
        ({"init": np.zeros(3)}, "init must have shape"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        rqr.sample_static(**{"X": X, "y": y} | change)


def test_importing_and_fitting_change_no_setting_and_load_no_plots():
    program = """
import sys, jax, numpy as np
before = jax.numpy.ones(50)
import rqr_jax as rqr
post = rqr.sample_static(before[:, None], np.arange(50.0))
assert post.coefficients.dtype == np.float64 and jax.numpy.ones(1).dtype == np.float32
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
