"""A Gaussian process: bicycle rentals through two years. A date counts in days."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

bikes = pd.read_csv(Path(__file__).parents[1] / "examples" / "bikes.csv", parse_dates=["date"])
model = rqr.Model("rentals ~ gp(date, length=90)", bikes)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors)[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("date").figure.savefig("gaussian_process.png", dpi=90)
