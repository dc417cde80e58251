"""A smooth for each level of a factor: bicycle rentals against the temperature, in each of two years."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

bikes = pd.read_csv(Path(__file__).parents[1] / "examples" / "bikes.csv")
bikes["year"] = bikes.date.str[:4]
model = rqr.Model("rentals ~ s(temp, by=year) + hum + windspeed", bikes)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors)[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("temp", by="year").figure.savefig("by_factor.png", dpi=90)
