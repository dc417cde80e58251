"""State paths with a trend and a yearly season: monthly carbon dioxide. A fold's months are blanked."""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

weekly = pd.read_csv(Path(__file__).parents[1] / "examples" / "co2.csv", parse_dates=["date"], index_col="date")
co2 = weekly.co2.resample("MS").mean()[-120:]
components = rqr.Trend(2) + rqr.Seasonal(12, 2)
tilts = {"shortest": "shortest", "mean-preserving": 0.0}
posteriors = {name: rqr.sample_dynamic(co2, components, tilt=tilt) for name, tilt in tilts.items()}

print(rqr.compare(posteriors)[["tilt", "coverage", "width", "interval_score"]])
ax = rqr.plot_band(posteriors["shortest"])
ax.set(ylabel="CO₂, ppm")
ax.figure.savefig("trend_season.png", dpi=90)
