"""A smooth in two variables: the strength of concrete against its cement and its water."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

concrete = pd.read_csv(Path(__file__).parents[1] / "examples" / "concrete.csv")
model = rqr.Model("strength ~ s(cement, water) + log(age) + slag", concrete)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors)[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("s(cement, water)").figure.savefig("surface.png", dpi=90)
