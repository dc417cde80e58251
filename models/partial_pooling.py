"""Varying intercepts and slopes, nested: life expectancy by country within continent. Whole countries are held out."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

gapminder = pd.read_csv(Path(__file__).parents[1] / "examples" / "gapminder.csv")
model = rqr.Model("life_expectancy ~ s(year) + (1 | continent) + (1 + year | continent:country)", gapminder)
posteriors = {tilt: model.sample(tilt=tilt) for tilt in ("equal-tailed", "shortest")}
posteriors["mean-preserving"] = model.sample()

print(rqr.compare(posteriors, clusters="country")[["tilt", "coverage", "width", "interval_score"]])
posteriors["equal-tailed"].plot("continent").figure.savefig("partial_pooling.png", dpi=90)
