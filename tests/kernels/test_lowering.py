"""Every kernel lowers for CUDA and TPU, at full matrix precision and with no call back to the host."""

import re

import jax
import numpy as np
import pytest

from rqr_jax import kernels

ROWS = 40
X, y = np.column_stack([np.ones(ROWS), np.linspace(-1, 1, ROWS)]), np.sin(np.arange(ROWS))
COEFFICIENTS, VALUES = np.array([[-1.0, 0], [1, 0]]), np.stack([y - 1, y + 1])


def static(kernel, *options, **named):
    return lambda target: kernel(kernels.make_regression(X, 0.1), target, *options, **named), COEFFICIENTS


def dynamic(kernel, **options):
    paths = kernels.make_paths(ROWS, [1.0, 0], [[1.0, 1], [0, 1]], [0.0, 0], np.eye(2), 0.01 * np.eye(2), **options)
    return lambda target: kernel(paths, target), VALUES


def shared(kernel):
    paths = kernels.make_paths(ROWS, [1.0], [[1.0]], [1.0], [[1.0]], [[0.01]], parallel=True)
    return lambda target: kernel(kernels.Shared(midpoint=paths, half_width=paths), target), VALUES


def joint(target):
    return kernels.static_gibbs(kernels.make_regression(X, 0.1, half_width=(4.0, 1.0)), target)


CASES = {
    "joint prior": lambda: (joint, COEFFICIENTS),
    "shared midpoint": lambda: shared(kernels.shared_gibbs),
    "shared nuts": lambda: shared(kernels.shared_nuts),
    "shared ecm": lambda: shared(kernels.shared_ecm),
    "gibbs": lambda: static(kernels.static_gibbs),
    "hmc": lambda: static(kernels.static_hmc, COEFFICIENTS, np.eye(4), visited_rows=(8, 16)),
    "nuts": lambda: static(kernels.static_nuts),
    "ecm": lambda: static(kernels.static_ecm),
    "vb": lambda: static(kernels.static_vb),
    "horseshoe": lambda: static(kernels.horseshoe_gibbs, kernels.Shrinkage(np.array([0.0, 1]), 0.1, 2.0, 4.0)),
    "serial paths": lambda: dynamic(kernels.dynamic_gibbs, parallel=False),
    "parallel paths": lambda: dynamic(kernels.dynamic_gibbs, parallel=True),
    "learned scales": lambda: dynamic(kernels.dynamic_gibbs, scale_prior=(2.0, 1.0), parallel=True),
    "adaptive discount": lambda: dynamic(kernels.dynamic_gibbs, discounts=0.98),
    "dynamic nuts": lambda: dynamic(kernels.dynamic_nuts),
    "dynamic ecm": lambda: dynamic(kernels.dynamic_ecm),
}


@pytest.mark.parametrize("name", CASES)
def test_a_grid_of_tilts_lowers(name):
    build, start = CASES[name]()
    rate_prior = (1.0, 1.0) if name in ("gibbs", "hmc", "serial paths", "shared midpoint") else None

    def member(key, tilt):
        kernel = build(kernels.make_target(y, rate=1.0, tilt=tilt, rate_prior=rate_prior))
        key = jax.random.wrap_key_data(key)
        return kernel.step(key, kernel.init(start, key))[0]

    export = jax.export.export(jax.jit(jax.vmap(member, (None, 0))), platforms=("cuda", "tpu"))
    module = export(np.zeros(2, np.uint32), np.zeros(3, np.float32)).mlir_module()
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|xf64>", module)
    products = re.findall(r"stablehlo\.dot_general.*", module)
    assert products
    assert all("HIGHEST" in product for product in products)
