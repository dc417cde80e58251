"""Check and time grids of 1, 16 and 256 tilts on the default device, against a second process on two CPU cores."""

import argparse
import json
import os
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager
from functools import partial

import baselines
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import Normal
from timing import seconds, show, timed

import rqr_jax as rqr

CHECKED_TILTS = 16
MOST_ERRORS = 5
# On a CPU the time grows with the grid, so a grid that would take longer than this is left out.
MOST_CPU_SECONDS = 30
# Static fits have their default length, and the dearer ones this.
SHORT = {"warmup": 100, "draws": 300}


def skewed_line(rows):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 9))])
    return X, X.sum(1) + rng.gamma(4, size=rows) / 2


def static(scale):
    return partial(rqr.sample_static, *skewed_line(20_000 // scale), draws=1000)


def formula(scale):
    rng = np.random.default_rng(0)
    rows = 2000 // scale
    data = pd.DataFrame({"x": rng.uniform(0, 6, rows), "clinic": rng.integers(20, size=rows)})
    data["y"] = np.sin(data.x) + rng.normal(size=20)[data.clinic] + rng.gamma(4, size=rows) / 2
    return partial(rqr.Model("y ~ s(x) + (1 | clinic)", data).sample, **SHORT)


def line_with_a_log_width(X, y):
    slopes = numpyro.sample("slopes", Normal(0, 10).expand([X.shape[1]]).to_event(1))
    log_width = numpyro.sample("log_width", Normal(0, 1).expand([2]).to_event(1))
    half_width = jnp.exp(X[:, :2] @ log_width)
    rqr.factor("rqr", y, X @ slopes - half_width, X @ slopes + half_width)


def own_model(scale):
    return partial(rqr.sample_model, line_with_a_log_width, *skewed_line(2000 // scale), **SHORT)


def dynamic(scale, parallel, steps=500):
    y, _ = baselines.dynamic_workload(steps // scale)
    return partial(rqr.sample_dynamic, y, rqr.Trend(2) + rqr.Seasonal(12, 2), parallel=parallel, **SHORT)


CASES = {
    "static": static,
    "formula": formula,
    "own model": own_model,
    "dynamic serial": partial(dynamic, parallel=False),
    "dynamic parallel": partial(dynamic, parallel=True),
}


def grid(count):
    return np.linspace(-0.08, 0.04, count)


def means_and_errors(post):
    """Of both ends at a few rows, for each tilt."""
    roots = post._roots(None)
    rows = np.linspace(0, roots.rows - 1, 4).astype(int)
    draws = np.stack([np.sort(roots.at(member, rows), axis=2) for member in range(roots.shape[0])], axis=2)
    sizes = np.minimum(np.abs(effective_sample_size(draws)), draws.shape[0] * draws.shape[1])
    return np.stack([draws.mean((0, 1)), draws.std((0, 1)) / np.sqrt(sizes)])


def on_two_cores(options):
    """Each case's answers from another seed, and its seconds for each tilt. The serial filter stands for both."""
    found = {}
    for name in options.cases:
        if name != "dynamic parallel":
            fit = partial(CASES[name](options.scale), tilts=grid(options.checked), seed=1)
            post = fit()
            post.interval()
            took = seconds(lambda fit=fit: fit().interval())
            found[name] = {"answers": means_and_errors(post).tolist(), "seconds": took / options.checked}
    return found


def cpu_results():
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = ["taskset", "-c", cores, sys.executable, __file__, "--reference", *sys.argv[1:]]
    found = json.loads(subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}))
    return found | {"dynamic parallel": found.get("dynamic serial")}


@contextmanager
def watching_threads():
    """Fills a list with whether, at each of many moments, some thread is running or awaiting compiled code."""
    moments = []
    is_over = threading.Event()

    def is_in_jax(frame):
        name = frame.f_code.co_filename
        return f"{os.sep}jax{os.sep}" in name or name.endswith("compiling.py")

    def watch():
        while not is_over.wait(0.005):
            moments.append(any(map(is_in_jax, sys._current_frames().values())))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield moments
    finally:
        is_over.set()
        watcher.join()


def measure(name, options, cpu):
    fit = partial(CASES[name](options.scale), dtype=options.dtype)
    alone = None
    for count in options.counts:
        post, cold = timed(fit, tilts=grid(count))
        post.interval()
        with watching_threads() as moments:
            post, warm = timed(fit, tilts=grid(count))
            summarizing = seconds(post.interval)
        total = warm + summarizing
        alone = alone or total
        row = {
            "model": name,
            "tilts": count,
            "cold fit, s": cold,
            "warm fit, s": warm,
            "interval / fit": summarizing / warm,
            "share compiled": np.mean(moments),
            "× one tilt": total / alone,
            "speed / two cores": count * cpu["seconds"] / total,
            "errors from CPU": "",
        }
        if count == options.checked:
            (ours, our_errors), (theirs, their_errors) = means_and_errors(post), np.array(cpu["answers"])
            row["errors from CPU"] = round(np.max(np.abs(ours - theirs) / np.hypot(our_errors, their_errors)), 1)
        yield row
        if jax.default_backend() == "cpu" and count >= options.checked and 16 * total > MOST_CPU_SECONDS:
            return


def filters(options):
    """The parallel filter should take over where this ratio passes 1."""
    for steps in options.steps:
        fits = [
            partial(dynamic(1, parallel, steps), dtype=options.dtype, warmup=20, draws=20) for parallel in (False, True)
        ]
        serial, parallel = ((fit(), seconds(fit))[1] for fit in fits)
        yield {"steps": steps, "serial, s": serial, "parallel, s": parallel, "serial / parallel": serial / parallel}


def parsed_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float64", "float32"], help="by default, the device's own")
    parser.add_argument("--quick", action="store_true", help="a small run, which only shows that the script works")
    parser.add_argument("--reference", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.cases = ["own model"] if options.quick else list(CASES)
    options.scale = 10 if options.quick else 1
    options.checked = 2 if options.quick else CHECKED_TILTS
    options.counts = [2] if options.quick else [1, CHECKED_TILTS, 256]
    options.steps = [] if options.quick else [128, 1024, 4096]
    return options


if __name__ == "__main__":
    options = parsed_options()
    warnings.simplefilter("ignore", rqr.FitWarning)
    if options.reference:
        print(json.dumps(on_two_cores(options)))
        raise SystemExit
    print(jax.devices())
    cpu = cpu_results()
    table = show(row for name in options.cases for row in measure(name, options, cpu[name]))
    if options.steps:
        show(filters(options))
    if not all(errors < MOST_ERRORS for errors in table["errors from CPU"] if errors != ""):
        raise SystemExit("The device's answers disagree with the CPU's.")
