import re

import jax
import numpy as np
import pytest

from rqr_jax import kernels

ROWS = 300


def lapack_batches(function, *arguments):
    """The number of batch axes of each LAPACK call in the program."""
    text = jax.jit(function).lower(*arguments).as_text()
    return [int(axes) for axes in re.findall(r'@lapack_.*?num_batch_dims = "(\d+)"', text)]


@pytest.mark.parametrize("options", [{"parallel": True}, {"scale_prior": ([2.0], [0.1])}], ids=str)
def test_no_path_kernel_gives_lapack_a_batch(options):
    """Such a batch hung about one run in two, when the two halves of the chains asked at once."""
    y = np.sin(np.arange(ROWS))
    model = kernels.make_paths(ROWS, f=[1.0, 0], G=np.eye(2), m0=[0.0, 0], C0=np.eye(2), W=np.eye(2), **options)

    def sweep(key):
        gibbs = kernels.dynamic_gibbs(model, kernels.make_target(y, rate=1.0))
        return gibbs.step(key, gibbs.init(np.stack([y - 1, y + 1])))

    assert set(lapack_batches(jax.vmap(sweep), jax.random.split(jax.random.key(0), 4))) == {0}


def test_a_batch_would_be_seen():
    assert lapack_batches(jax.numpy.linalg.cholesky, np.ones((5, 2, 2))) == [1]
