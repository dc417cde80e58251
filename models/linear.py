"""Linear terms with a transform and an interaction: the strength of concrete."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

concrete = pd.read_csv(Path(__file__).parents[1] / "examples" / "concrete.csv")
model = rqr.Model("strength ~ log(age) * cement + water + slag + fly_ash", concrete)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors)[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("cement").figure.savefig("linear.png", dpi=90)
