"""A formula model's sampler against qgam's two point fits and against NUTS, cold and warm; and on many groups.

qgam is timed if `Rscript` is on the path and has it. Effective draws are the least bulk or tail size of both ends.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from timing import seconds, show, timed

import rqr_jax as rqr

ENOUGH = 400
QGAM = """
suppressMessages(library(qgam)); a <- commandArgs(TRUE); d <- read.csv(a[1], stringsAsFactors = TRUE)
fit <- function() for (q in c(0.05, 0.95)) capture.output(qgam(as.formula(a[2]), d, q))
invisible(qgam(y ~ x, data.frame(x = 1:50, y = sin(1:50)), 0.5)); cat("seconds", system.time(fit())[["elapsed"]])
"""
COLD = """
import sys, pandas, rqr_jax as rqr
rqr.Model(sys.argv[2], pandas.read_csv(sys.argv[1])).sample(tilt="equal-tailed")
"""
MANY_GROUPS = """
import resource, time; start = time.perf_counter()
import numpy as np, rqr_jax as rqr
rng = np.random.default_rng(0)
group, x = rng.integers(5000, size=200_000), rng.uniform(0, 10, 200_000)
y = np.sin(x) + rng.normal(size=5000)[group] + (0.5 + x / 10) * (rng.gamma(4, size=len(x)) - 4) / 2
post = rqr.Model("y ~ s(x) + (1 | group)", {"y": y, "x": x, "group": group}).sample(tilt="equal-tailed")
gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
elapsed = time.perf_counter() - start
print(f"5,000 groups: {post.checks[0].ess:.0f} effective draws in {elapsed:.0f} s, {gigabytes:.2f} GB")
"""


def qgam_seconds(path, formula):
    """mgcv writes a group's intercept and slope as two smooths."""
    if not shutil.which("Rscript"):
        return np.nan
    formula = re.sub(r"\(1 \+ (\w+) \| (\w+)\)", r's(\2, bs="re") + s(\2, \1, bs="re")', formula)
    try:
        run = subprocess.run(["Rscript", "-e", QGAM, path, formula], capture_output=True, text=True, timeout=100)
    except subprocess.TimeoutExpired:
        return np.nan
    return np.nan if run.returncode else float(run.stdout.split()[-1])


def warm(model, rounds, **options):
    """The median seconds and effective draws of a call."""
    model.sample(tilt="equal-tailed", **options)
    runs = [timed(model.sample, tilt="equal-tailed", seed=seed, **options) for seed in range(rounds)]
    return np.median([(elapsed, post.checks[0].ess) for post, elapsed in runs], axis=0)


def compare(path, formula):
    model, building = timed(rqr.Model, formula, pd.read_csv(path))
    elapsed, effective = warm(model, rounds=3)
    short_elapsed, short_effective = warm(model, rounds=3, draws=300)
    enough = short_elapsed * max(ENOUGH / short_effective, 1)
    nuts_elapsed, nuts_effective = warm(model, rounds=1, method="nuts", chains=1, draws=1000)
    return {
        "set": path.stem,
        "cold s": seconds(subprocess.run, [sys.executable, "-c", COLD, path, formula], check=True),
        "Model s": building,
        "sample s": elapsed,
        "effective": effective,
        f"s to {ENOUGH}": enough,
        "× qgam": qgam_seconds(path, formula) / enough,
        "× NUTS": effective / elapsed / (nuts_effective / nuts_elapsed),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="CSV tables, with an index.csv of each set's formula")
    folder = parser.parse_args().folder
    show(
        compare(folder / f"{entry.set}.csv", entry.formula) for entry in pd.read_csv(folder / "index.csv").itertuples()
    )
    subprocess.run([sys.executable, "-c", MANY_GROUPS], check=True)
