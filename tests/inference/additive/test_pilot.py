import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from rqr_jax.inference.additive.penalized import PenalizedFit, Spreads
from rqr_jax.zoo.formula.rows import FormulaRows
from tests.support import clinic_visits


def test_the_updates_reach_the_most_likely_covariances():
    """The oracle maximizes the dense marginal likelihood of a curve, correlated slopes and crossed intercepts."""
    data = clinic_visits(120, patients=12)
    data["y"] += np.array([1.0, -1, 0.5, 0, -0.7])[data.nurse]
    rows, y = FormulaRows.fit("y ~ s(age, k=6) + (1 + dose | patient) + (1 | nurse)", "1", data)
    design = rows.designs.midpoint
    y = (y - y.mean()) / y.std()
    spreads = Spreads.first_guess(design, 0.3)
    for _ in range(60):
        spreads = PenalizedFit(design, y, np.full(len(y), 4.0), spreads, least_freedom=0.0).spreads

    dense = design.blocks[0].columns.T
    same_patient, same_nurse = (np.equal.outer(*[pd.factorize(data[name])[0]] * 2) for name in ("patient", "nurse"))
    Z = np.c_[np.ones(len(y)), data.dose]

    def deviance(values):
        curve, nurse, first, below, second = values
        factor = np.array([[first, 0], [below, second]])
        sd = np.where(design.penalty < 0, design.sd, curve)
        covariance = (dense * sd**2) @ dense.T + same_nurse * nurse**2 + same_patient * (Z @ factor @ factor.T @ Z.T)
        return -stats.multivariate_normal(cov=covariance + np.eye(len(y)) / 4).logpdf(y)

    nurse, patient = spreads.factors
    factor = np.linalg.cholesky(patient @ patient.T)
    found = [spreads.sd[-1], nurse.item(), *factor[np.tril_indices(2)]]
    assert deviance(found) == pytest.approx(optimize.minimize(deviance, [0.5, 0.5, 0.5, 0, 0.5]).fun, abs=1e-3)
