"""Crossed groups under skewed noise: the delay of flights from New York, by carrier and by destination."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

flights = pd.read_csv(Path(__file__).parents[1] / "examples" / "flights.csv")
model = rqr.Model("delay ~ s(hour) + (1 | carrier) + (1 | destination)", flights)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors)[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("hour").figure.savefig("crossed.png", dpi=90)
