"""A readout of a frozen reservoir's states: tomorrow's river flow. Whole stretches of days are held out."""

from pathlib import Path

import numpy as np
import pandas as pd

import rqr_jax as rqr

flow = np.log(pd.read_csv(Path(__file__).parents[1] / "examples" / "river.csv").flow_m3s.to_numpy()[-750:])
reservoir = rqr.EchoState(size=4, layers=2, lags=2).fit(flow)
tilts = {"equal-tailed": "equal-tailed", "shortest": "shortest", "mean-preserving": 0.0}
posteriors = {name: reservoir.sample(flow, tilt=tilt)[1] for name, tilt in tilts.items()}

print(rqr.compare(posteriors, clusters=np.arange(750) // 50)[["tilt", "coverage", "width", "interval_score"]])
ax = rqr.plot_band(posteriors["shortest"])
ax.set(xlim=(500, 750), xlabel="day", ylabel="log flow")
ax.figure.savefig("echo_state.png", dpi=90)
