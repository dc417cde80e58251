import numpy as np
import pytest

from rqr_jax.calibration.conformal import Calibration, Intervals, Shares, fewest_rows, least_covering
from rqr_jax.calibration.metrics import Coverage, Measures


def test_ranks_are_exact_where_floats_are_not():
    assert [fewest_rows(c) for c in (0.8, 0.9, 0.95, 0.99)] == [4, 9, 19, 99]
    assert fewest_rows(0.9, "each") == 19
    for rows, rank in [(8, np.inf), (9, 9), (19, 18), (20, 19), (99, 90), (99_999, 90_000)]:
        assert Shares.of(np.full(rows, 0.3)).rank_statistic(np.arange(1.0, rows + 1), 0.9) == rank


@pytest.mark.parametrize(
    ("tails", "misses"), [("together", (0, 4)), ("each", (2, 2)), ("upper", (0, 4)), ("lower", (4, 0))]
)
def test_leaving_each_row_out_covers_exactly_the_promised_share(tails, misses):
    y = np.random.default_rng(0).lognormal(size=40)
    scores = np.stack([0.5 - y, y - 0.5])
    unit = Intervals(midpoint=0.5, half_width=1.0)
    shares = Shares.of(np.ones(39))
    ends = np.array([Calibration.fit(np.delete(scores, row, 1), shares, 0.9, tails).apply(unit) for row in range(40)])
    assert (np.sum(y < ends[:, 0]), np.sum(y > ends[:, 1])) == misses


def test_leaving_each_cluster_out_covers_the_promised_share_of_its_rows():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(25), rng.integers(1, 30, 25))
    scores = rng.normal(size=25)[clusters] + 0.01 * rng.normal(size=len(clusters))
    shares = []
    for is_out in clusters == np.arange(25)[:, None]:
        others = Shares.of(np.ones(np.sum(~is_out)), clusters[~is_out])
        shares.append(np.mean(scores[is_out] <= others.rank_statistic(scores[~is_out], 0.9)))
    assert 0.9 <= np.mean(shares) <= 0.9 + 2 / 25


def test_weights_calibrate_for_the_weighted_population():
    rng = np.random.default_rng(0)
    is_noisy = rng.random(20_000) < 0.5
    scores, weights = rng.normal(size=20_000) * np.where(is_noisy, 3, 1), np.where(is_noisy, 1, 1e-6)
    assert Shares.of(weights).rank_statistic(np.abs(scores), 0.9) == pytest.approx(3 * 1.645, rel=0.03)
    with pytest.raises(ValueError, match=r"worth 1\.0"):
        Calibration.fit(np.stack([-scores, scores]), Shares.of(np.r_[1e9, np.ones(19_999)]), 0.9, "together")


def test_the_search_ends_just_past_the_least_size_that_covers():
    needed = np.array([-1e6, -0.3, 0, 1e-4, 2, 1e12])
    found = least_covering(lambda size: size >= needed, len(needed))
    assert (found > needed).all()
    np.testing.assert_allclose(found, needed, rtol=1e-8, atol=1e-8)


def test_clusters_that_are_hit_or_missed_whole_count_as_one_row_each():
    hits = np.arange(50) < 45
    clustered = Coverage.of(np.repeat(hits, 20), np.repeat(np.arange(50), 20))
    assert clustered.range() == pytest.approx(Coverage.of(hits).range(), abs=0.005)


def test_the_measures_count_a_closed_interval():
    found = Measures.of(np.array([0, 1, -1, 3, np.nan]), np.array([[0, 0, 0, 1, 0], [1, 1, 1, 0, 1]]), 0.8)
    assert (found.rows, found.coverage, found.below, found.above, found.crossed) == (4, 0.5, 1, 1, 1)
    assert found.coverage_range == pytest.approx((0.0676, 0.9324), abs=1e-4)
    assert (found.interval_score, found.rqr_loss) == pytest.approx((1 + 10 * 3 / 4, 0.8 * (2 + 6) / 4))
