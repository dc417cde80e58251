"""A penalized smooth, as for a reference range: bicycle rentals against the temperature."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

bikes = pd.read_csv(Path(__file__).parents[1] / "examples" / "bikes.csv")
model = rqr.Model("rentals ~ s(temp)", bikes)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors)[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("temp").figure.savefig("spline.png", dpi=90)
