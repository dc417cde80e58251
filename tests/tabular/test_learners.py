"""The stored learners, against the libraries that grew them and against plain algebra."""

import lightgbm
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.tree import ExtraTreeRegressor

from rqr_jax.tabular.learners import ridge, trees
from rqr_jax.tabular.learners.additive import fit_additive
from rqr_jax.tabular.learners.base import FoldedRows
from rqr_jax.tabular.learners.boosting import Boosted

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3)).astype(np.float32).round(2)
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * RNG.normal(size=600)
ROWS = FoldedRows(X=X, y=Y, weights=RNG.uniform(0.5, 1, 600), fold=np.arange(600) % 3, seed=0)
NEW = 2 * RNG.normal(size=(1500, 3)).astype(np.float32).round(2)


@pytest.mark.parametrize(("leaves", "leaf_rows"), [(32, 2), (2, 2), (32, 150), (32, 400)])
def test_boosted_trees_predict_as_lightgbm_does(leaves, leaf_rows):
    settings = {"num_leaves": leaves, "min_data_in_leaf": leaf_rows, "use_missing": False, "verbose": -1}
    booster = lightgbm.train(settings | {"num_threads": 1}, lightgbm.Dataset(X, Y), 20)
    stored = Boosted.from_text(booster.model_to_string())
    np.testing.assert_allclose(stored(NEW).value, booster.predict(NEW), atol=1e-5)
    np.testing.assert_array_equal(stored(NEW[:1]).value, stored(NEW).value[:1])


def test_random_trees_predict_as_scikit_learn_does(monkeypatch):
    grown = []
    fit = ExtraTreeRegressor.fit
    monkeypatch.setattr(
        ExtraTreeRegressor, "fit", lambda self, *rows, **more: grown.append(self) or fit(self, *rows, **more)
    )
    stored = trees.fit_forest(ROWS, most_trees=10).learner
    np.testing.assert_allclose(stored(NEW).value, np.mean([tree.predict(NEW) for tree in grown], axis=0), atol=1e-5)


def test_each_fold_of_the_shared_ridge_is_a_ridge_on_its_own_rows(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([0.1]))
    values = X.astype(float)
    by_fold = ridge.FoldedRidge(ROWS._replace(X=values)).fit(Y)
    weights = ROWS.weights / ROWS.weights.mean()
    for found, split in zip(by_fold, ROWS.splits(), strict=True):
        rows = split.training
        oracle = Ridge(0.1 * len(Y)).fit(values[rows] / values.std(0), Y[rows], weights[rows])
        np.testing.assert_allclose(found, np.r_[oracle.intercept_, oracle.coef_ / values.std(0)])


def test_a_splines_pieces_add_up_to_its_basis():
    spline = fit_additive(ROWS, curved=np.array([0, 2]), straight=np.array([1])).learner
    expected = spline.coefficients[0] + spline.terms(NEW) @ spline.coefficients[1:]
    np.testing.assert_allclose(spline(NEW).value, expected, atol=1e-9)
