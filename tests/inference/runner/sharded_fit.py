"""Fits that `test_scaling` runs on one device, on several, and on two hosts: FILE [ADDRESS PROCESS]."""

import sys
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import multihost_utils

import rqr_jax as rqr
from rqr_jax.inference.runner import sampling
from tests.support import skewed_line


def fits(warmup=200, draws=1000):
    """Both ends at three rows, shaped (end, tilt, chain, draw, row)."""
    X, y = skewed_line()
    options = {"tilts": [-0.05, 0, 0.05], "chains": 2, "warmup": warmup, "draws": draws}
    with warnings.catch_warnings(action="ignore", category=rqr.FitWarning):
        posts = {method: rqr.sample_static(X, y, method=method, **options) for method in ("gibbs", "hmc")}
        posts["paths"] = rqr.sample_dynamic(y, rqr.Trend(), rqr.FixedEvolution(0.01), **options)
        ends = {name: post.resume(draws).endpoints(adjust=False) for name, post in posts.items()}
    return {name: both.to_dataarray().values[..., ::100] for name, both in ends.items()}


def checkpoints_on_the_first_host(path):
    """Each host names a file of its own, as on disks that are not shared. Both must carry on from the first's."""
    X, y = skewed_line()
    fit = partial(rqr.sample_static, X, y, tilts=[-0.05, 0, 0.05], method="gibbs", chains=2, checkpoint=path)
    with warnings.catch_warnings(action="ignore", category=rqr.FitWarning):
        first = fit(draws=50)
        with mock.patch.object(sampling, "_advance", side_effect=AssertionError("It started again.")):
            assert fit(draws=50).coefficients.identical(first.coefficients)
    return path.exists()


if __name__ == "__main__":
    if sys.argv[2:]:
        jax.distributed.initialize(sys.argv[2], 2, int(sys.argv[3]), cluster_detection_method="deactivate")
    from rqr_jax.inference.runner.sharding import make_mesh

    results = {"devices": make_mesh(4, 2).size, **fits()}
    if sys.argv[2:]:
        results["has_checkpoint"] = checkpoints_on_the_first_host(Path(f"{sys.argv[1]}.checkpoint"))
        # As in docs/accelerators.md. Left to JAX's exit hook, gRPC stops while the process is being torn down.
        multihost_utils.sync_global_devices("finished")
        jax.distributed.shutdown()
    np.savez(sys.argv[1], **results)
