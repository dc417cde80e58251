"""A cyclic smooth: the usual range of a river's flow through the year. Whole years are held out."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

river = pd.read_csv(Path(__file__).parents[1] / "examples" / "river.csv", parse_dates=["date"])
river = river.assign(day=river.date.dt.day_of_year)[::4]
model = rqr.Model("log(flow_m3s) ~ s(day, period=366)", river)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors, clusters=river.date.dt.year)[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("day").figure.savefig("cyclic.png", dpi=90)
