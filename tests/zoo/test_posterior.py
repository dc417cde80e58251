import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rqr_jax as rqr
from rqr_jax.zoo.formula import parsing
from tests.support import clinic_visits, compilations, covered, short_runs

FORMULA = "y ~ s(age) + sex + dose + (1 + dose | patient)"
DATA = clinic_visits(600, patients=40)


@pytest.fixture(scope="module")
def model():
    return rqr.Model(FORMULA, DATA)


@pytest.fixture(scope="module")
def post(model):
    return model.sample(tilt="equal-tailed")


def test_the_summary_names_the_terms_and_finds_their_sizes(post):
    table = post.summary().parameters
    for name, truth in {"coefficients[sex[m]]": 1.5, "coefficients[dose]": 1.0, "term_sd[s(age)]": 1.45}.items():
        assert abs(table.loc[name, "mean"] - truth) < 3 * table.loc[name, "sd"] < 0.4
    assert post.scales.sel(scale=["Intercept | patient", "dose | patient"]).values == pytest.approx([1, 0.5], rel=0.3)
    assert FORMULA in str(post.summary())
    assert post.summary().checks.width.item() == pytest.approx(float(post.interval().width.mean()))


def test_the_coefficients_in_arviz_add_up_to_the_midpoint():
    post = rqr.Model("y ~ sex * dose + (1 + dose | patient)", DATA, width="1").sample()
    draws = post.to_arviz()["posterior"].dataset.isel(chain=1, draw=5)
    is_male = DATA.sex == "m"
    common = np.c_[np.ones(len(DATA)), is_male, DATA.dose, is_male * DATA.dose] @ draws.coefficients.values
    intercept, slope = draws["(1 + dose | patient)"].sel({"patient level": DATA.patient.to_numpy()}).values.T
    ends = post.endpoints().isel(chain=1, draw=5)
    np.testing.assert_allclose((ends.lower + ends.upper) / 2, common + intercept + slope * DATA.dose, atol=1e-8)


def test_a_smooths_effect_on_both_ends_is_recovered(post):
    effect = post.effects("s( age )")
    age = effect.age.values
    for end, quantile in zip(["lower", "upper"], stats.gamma(4, -2, 0.5).ppf([0.05, 0.95]), strict=True):
        truth = 2 * np.sin(age) + quantile * age / 10 - np.mean(2 * np.sin(DATA.age) + quantile * DATA.age / 10)
        assert np.mean((effect[f"{end}_low"] < truth) & (truth < effect[f"{end}_high"])) > 0.7
        assert np.sqrt(np.mean((effect[end] - truth) ** 2)) < 0.3
    assert post.effects("patient").lower.dims == ("patient", "dose")
    with pytest.raises(ValueError, match=r"no term 's\(agge\)'. Did you mean 's\(age\)'"):
        post.effects("s(agge)")


@short_runs
@pytest.mark.slow
def test_bands_hold_simulated_smooths_and_groups_and_intervals_cover_new_groups():
    import term_bands

    cell = term_bands.cell("normal", groups=40, size=10, scales="pilot", repeats=25)
    assert 0.87 < cell["smooth"] < 0.99
    assert [cell["groups"], cell["new groups"]] == pytest.approx([0.9, 0.9], abs=0.03)
    assert [cell["lower end"], cell["upper end"]] == pytest.approx([0.91, 0.91], abs=0.04)


def test_new_groups_get_a_wider_interval_that_covers_them(post):
    fresh = clinic_visits(3000, seed=1, patients=1000)
    renamed = post.predict_interval(fresh.assign(patient="new " + fresh.patient))
    assert covered(renamed, fresh.y) == pytest.approx(0.9, abs=0.04)
    assert np.diff(renamed).mean() > 1.5 * np.diff(post.predict_interval()).mean()
    np.testing.assert_allclose(post.predict_interval(fresh.assign(patient=None)), renamed, atol=0.06)
    with pytest.raises(ValueError, match=r"sex is 'M' at row 0, a level that the fit did not see\. Did you mean 'm'"):
        post.interval(fresh.assign(sex="M"))


def test_a_new_group_of_the_width_may_be_noisy_or_quiet():
    rng = np.random.default_rng(0)
    group = np.arange(1200) % 60
    data = pd.DataFrame({"g": group, "y": np.exp(0.7 * rng.normal(size=60))[group] * rng.normal(size=1200)})
    post = rqr.Model("y ~ 1", data, width="(1 | g)").sample()
    fresh = np.exp(0.7 * rng.normal(size=20_000)) * rng.normal(size=20_000)
    assert covered(post.predict_interval({"g": [-1]}), fresh) == pytest.approx(0.9, abs=0.03)


def test_a_missing_response_is_left_out_and_predicted(post):
    blanked = rqr.Model(FORMULA, DATA.assign(y=DATA.y.mask(DATA.index < 150))).sample(tilt="equal-tailed")
    assert 0.82 < covered(blanked.predict_interval()[:150], DATA.y[:150]) < 0.97
    np.testing.assert_allclose(blanked.predict_interval(DATA[:5]), blanked.predict_interval()[:5])
    assert blanked.interval(DATA[7:9]).row.values.tolist() == [7, 8]


@short_runs
def test_the_fit_follows_the_units_and_compiles_nothing_new(post):
    with compilations() as compiled:
        moved = rqr.Model(FORMULA, DATA.assign(y=1e9 - DATA.y / 1000, age=1990 + 10 * DATA.age))
        ends = moved.sample(tilt="equal-tailed").predict_interval()
    assert not compiled
    np.testing.assert_allclose(1000 * (1e9 - ends[:, ::-1]), post.predict_interval(), atol=0.06)


def test_a_grid_slides_the_interval_and_shortest_is_narrowest():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 1500)
    model = rqr.Model("y ~ s(x)", {"x": x, "y": np.sin(x) + np.exp(x / 2) * rng.gamma(2, size=1500)})
    shortest, equal = (model.sample(tilt=name) for name in ("shortest", "equal-tailed"))
    grid = model.sample(tilts=[shortest.tilt, equal.tilt, 0.0])
    widths = grid.summary().checks.width.to_numpy()
    assert widths[0] < 0.95 * widths[1] < 0.95 * widths[2]
    assert grid.summary().checks.coverage.between(0.89, 0.92).all()
    np.testing.assert_allclose(grid.predict_interval()[0], shortest.predict_interval(), rtol=0.05, atol=0.1)
    assert grid.effects("s(x)").upper.dims == ("tilt", "x")
    with pytest.warns(rqr.FitWarning, match="outside the admissible range"):
        model.sample(tilt=50.0)


@short_runs
def test_cross_validation_by_row_and_by_group(model, post):
    by_row, by_group = post.cross_validate(3), post.cross_validate(3, clusters="patient")
    assert [by_row.coverage.item(), by_group.coverage.item()] == pytest.approx([0.9, 0.9], abs=0.045)
    assert by_group.width.item() > 1.5 * by_row.width.item()
    fold = np.arange(len(DATA)) % 3
    ends = np.empty((len(DATA), 2))
    for held in fold == np.arange(3)[:, None]:
        blanked = rqr.Model(FORMULA, DATA.assign(y=DATA.y.mask(held)))
        ends[held] = blanked.sample(tilt="equal-tailed", draws=400).predict_interval()[held]
    assert post.cross_validate(fold).width.item() == pytest.approx(np.diff(ends).mean(), rel=0.01)
    with pytest.raises(ValueError, match="clusters is 'clinic', and only"):
        post.cross_validate(clusters="clinic")


@short_runs
def test_a_saved_posterior_predicts_and_resumes_with_no_parser(model, tmp_path, monkeypatch):
    short = model.sample(tilt="shortest", draws=40)
    short.save(tmp_path / "post.rqr")
    monkeypatch.setattr(parsing, "Parser", None)
    loaded = rqr.load(tmp_path / "post.rqr")
    fresh = DATA[:6].assign(patient=["p1", "new"] * 3)
    np.testing.assert_array_equal(loaded.predict_interval(fresh), short.predict_interval(fresh))
    longer = model.sample(tilt="shortest", draws=100, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(loaded.resume(60).endpoints(fresh).upper, longer.endpoints(fresh).upper)


def test_a_wild_response_is_named_and_does_not_set_the_width(post):
    with pytest.warns(rqr.FitWarning, match=r"such as 1e\+06 in row 9"):
        wild = rqr.Model(FORMULA, DATA.assign(y=DATA.y.mask(DATA.index == 9, 1e6))).sample()
    assert np.diff(wild.predict_interval()).mean() < 1.15 * np.diff(post.predict_interval()).mean()


def test_plots_show_each_response_on_its_own_side_of_the_interval(post):
    interval = post.interval()
    outside = np.sum((DATA.y < interval.lower.values) | (DATA.y > interval.upper.values))
    for name, by in [("age", None), ("age", "sex"), ("sex", "dose")]:
        ax = post.plot(name, by=by)
        (points,) = (own for own in ax.collections if own.get_label() == "outside")
        assert (ax.get_xlabel(), len(points.get_offsets())) == (name, outside)
    lower, _ = post.plot("s(age)").lines
    np.testing.assert_allclose(lower.get_ydata(), post.effects("s(age)").lower)
    assert len(post.plot("(1 + dose | patient)").lines[0].get_xdata()) == 40


def test_odd_names_stay_text_in_a_plot_and_a_summary():
    data = DATA.assign(kind=DATA.sex.map({"f": "$a^$", "m": "b"})).rename(columns={"age": "width", "dose": "a $^$ b"})
    post = rqr.Model("y ~ s(width, `a $^$ b`, k=4) + kind + s(I(nurse/2))", data).sample()
    assert post.effects("s(width, `a $^$ b`)").width.dims == ("width_", "a $^$ b")
    assert "s(I(nurse ÷ 2))" in post.to_arviz()["posterior"]
    for ax in (post.plot("kind"), post.plot_effect("kind"), post.plot("s(width, a $^$ b)")):
        ax.figure.savefig(io.BytesIO())


@short_runs
@pytest.mark.slow
def test_many_groups_take_no_array_of_rows_by_groups():
    data = clinic_visits(30_000, patients=3000)
    tracemalloc.start()
    post = rqr.Model(FORMULA, data).sample(chains=2, draws=30, warmup=30)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30_000 * 3000 * 8 / 4
    assert post.checks[0].coverage == pytest.approx(0.92, abs=0.04)


@pytest.mark.parametrize("start", [0.96, 0.9])
def test_a_response_that_switches_on_after_a_long_quiet_stretch_gets_an_interval_around_its_new_level(start):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1000)
    data = pd.DataFrame({"x": x, "y": np.where(x > start, 5 + rng.normal(size=1000), 0)})
    quiet, (lower, upper) = rqr.Model("y ~ s(x)", data).sample().predict_interval({"x": [0.5, 0.98]})
    assert np.abs(quiet).max() < 0.05
    assert 1.5 < lower < 4
    assert 6 < upper < 8.5
