import re

import formulae
import numpy as np
import pandas as pd
import polars as pl
import pytest

import rqr_jax as rqr
from rqr_jax.zoo.formula.rows import FormulaRows
from tests.support import clinic_visits

DATA = clinic_visits(120).assign(one=1.0, site="only", row=np.arange(120), text=lambda data: data.dose.astype(str))


def columns_of(formula, data=DATA):
    rows, _ = FormulaRows.fit(formula, "1", data)
    return rows.midpoint.centred_columns(rows.table) + rows.midpoint.means, rows.midpoint.labels


@pytest.mark.parametrize(
    "terms",
    [
        "age * sex",
        "0 + sex",
        "age + sex:age + C(nurse):dose",
        "sex / dose + age",
        "(age + dose + sex)**2",
        "I((age + 1) * dose) + scale(age) + center(dose)",
        "C(clinic) * sex * dose",
    ],
)
def test_linear_terms_are_the_columns_that_formulae_builds(terms):
    expected = formulae.design_matrices(f"y ~ {terms}", DATA).common.design_matrix
    found, labels = columns_of(f"y ~ {terms}")
    assert len(labels) == len(set(labels)) == np.linalg.matrix_rank(found) == np.linalg.matrix_rank(expected)
    assert np.linalg.matrix_rank(np.hstack([found, expected])) == len(labels)


def test_coefficients_have_the_usual_names_and_reference_levels():
    data = DATA.assign(size=pd.Categorical.from_codes(DATA.nurse % 3, ["small", "medium", "large"]))
    _, labels = columns_of("y ~ size + C(clinic, ref=2) + sex:age + I(sex == 'm')", data)
    assert labels == (
        "Intercept",
        *("size[medium]", "size[large]"),
        *("clinic[0]", "clinic[1]", "clinic[3]"),
        "I(sex == 'm')",
        *("sex[f]:age", "sex[m]:age"),
    )


def test_nested_calls_and_constants_can_be_added_and_crossed():
    _, labels = columns_of("y ~ s(log(age), k=3) + s(dose, k=3) + poly(nurse, 2) * sex - poly(nurse, 2)")
    assert {"s(log(age))[0]", "s(dose)[0]", "poly(nurse)[2]:sex[f]"} < set(labels)


@pytest.mark.parametrize(
    "arithmetic", ["-dose**2", "(-dose)**2", "1.1**age**0.5", "2**-dose", "age - dose - 1 / age * 2"]
)
def test_arithmetic_is_pythons(arithmetic):
    found, _ = columns_of(f"y ~ I({arithmetic})")
    np.testing.assert_allclose(found[:, 1], eval(arithmetic, {}, DATA), atol=1e-12)


def test_a_new_frame_is_read_as_the_fitted_one_was():
    data = DATA.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA.row, "D"))
    formula = "y ~ scale(dose) + poly(np.log(age), 2) + s(day) + gp(age) + C(clinic) * sex + (dose | clinic/patient)"
    rows, _ = FormulaRows.fit(formula, None, data)
    some = data.iloc[[7, 3]].drop(columns="y").iloc[:, ::-1]
    for frame in (some, pl.from_pandas(some), some.astype({"clinic": float, "sex": "category"}), some.to_dict("list")):
        for found, whole in zip(rows.designs_at(rows.read(frame)), rows.designs.at([7, 3]), strict=True):
            for block, expected in zip(found.blocks, whole.blocks, strict=True):
                np.testing.assert_allclose(block.columns, expected.columns, atol=1e-10)
                np.testing.assert_array_equal(block.level, expected.level)


@pytest.mark.parametrize(("term", "columns"), [("s(nurse, k=50)", 4), ("s(I(age > 3))", 1), ("s(nurse, period=5)", 4)])
def test_a_smooth_has_no_more_knots_than_values(term, columns):
    found, _ = columns_of(f"y ~ {term}")
    assert found.shape[1] == np.linalg.matrix_rank(found) == 1 + columns


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(agge)", "reads 'agge', which the data lack. Did you mean 'age'?"),
        ("Y ~ age", "Did you mean 'y'?"),
        ("y ~ sqr(age)", "no function 'sqr'. Did you mean 'sqrt'?"),
        ("y ~ os.system('ls')", "no function 'os.system'"),
        ("y ~ s(age, knots=4)", "has no option 'knots'"),
        ("y ~ s(age, k=2)", "at least 3"),
        ("y ~ s(age, bs='cc')", "period=..."),
        ("y ~ log(s(age))", "cannot be inside another function"),
        ("y ~ log(dose)", "log(dose) has no finite value at row"),
        ("y ~ one", "one is 1 in every row"),
        ("y ~ s(one)", "one is 1 in every row"),
        ("y ~ site", "site has the one level 'only'"),
        ("y ~ (1 | site)", "site has the one level 'only'"),
        ("y ~ (1 | row)", "a level for every row"),
        ("y ~ (s(age) | patient)", "write s(x, by=patient)"),
        ("y ~ (dose + I(2 * dose) | patient)", "are collinear"),
        ("y ~ text", "text has 120 levels in 120 rows"),
        ("y ~ s(sex)", "sex holds text or categories"),
        ("sex ~ age", "sex holds text or categories"),
        ("y ~ age + y", "'y' is the response"),
        ("y ~ poly(nurse, 5)", "at most 4"),
        ("y ~ age dose", "should end before 'dose'"),
        ("y ~ age | patient", "should end before '|'"),
        ("y ~ 'age'", "in backticks"),
        ("y ~ 2 * age", "Write arithmetic inside I(...)"),
        ("y ~ sex[m]", "Write I(sex == 'm')"),
        ("y ~ (dose - 1 | patient)", "Write (0 + x | group)"),
        ("y ~ age^2", "Write a power as I(x**2)"),
        ("y ~ (age || patient)", "write one bar"),
        ("y ~ s(age", "cannot be read"),
        ("y ~ `age", "cannot be read"),
        ("s(age)", "needs a response"),
        ("y ~ 0", "needs a response and an intercept or a term"),
        (None, "formula must be text"),
    ],
)
def test_a_bad_formula_gets_an_error_that_names_the_cause(formula, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        rqr.Model(formula, DATA)


@pytest.mark.parametrize("term", ["age", "s(age)", "sex", "(1 | sex)", "I(sex == 'm')"])
def test_only_the_response_may_be_missing(term):
    data = DATA.copy()
    data.loc[4, ["age", "sex"]] = None
    with pytest.raises(ValueError, match="is missing at row 4"):
        rqr.Model(f"y ~ {term}", data)


def test_the_data_must_have_named_columns_and_one_row_may_be_a_plain_dict():
    with pytest.raises(ValueError, match="or a dict of columns; got a str"):
        rqr.Model("y ~ age", "visits.csv")
    rows, _ = FormulaRows.fit("y ~ age + sex", None, DATA)
    assert rows.read({"age": 1, "sex": "m"}).rows == 1


def test_groups_too_large_to_cross_are_refused_before_any_fit():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=40_000), "a": rng.integers(9000, size=40_000), "b": rng.integers(9000, size=40_000)}
    with pytest.raises(ValueError, match="outside its largest term of groups"):
        rqr.Model("y ~ (1 | a) + (1 | b)", data)
