"""A dynamic regression whose pace is learned: daily bicycle rentals on the temperature. A fold's days are blanked.

Learned scales allow no tilt, so the tilted fit freezes them.
"""

from pathlib import Path

import pandas as pd

import rqr_jax as rqr

bikes = pd.read_csv(Path(__file__).parents[1] / "examples" / "bikes.csv", parse_dates=["date"], index_col="date")[:120]
components = rqr.Trend() + rqr.Regression(bikes.temp)
learned = rqr.sample_dynamic(bikes.rentals, components, rqr.LearnedScales())
tilted = rqr.sample_dynamic(bikes.rentals, components, learned.frozen_evolution(), tilt="shortest")

print(rqr.compare({"mean-preserving": learned, "shortest": tilted})[["tilt", "coverage", "width", "interval_score"]])
ax = rqr.plot_band(tilted)
ax.set(ylabel="rentals")
ax.figure.savefig("learned_scales.png", dpi=90)
