"""The samplers that the speed figures are stated against: what a competent user would write in plain JAX."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.linalg import block_diag, solve_triangular

COVERAGE, RATE, PRIOR_SD, CHAINS = 0.9, 1.0, 10.0, 4


# Workloads


def static_workload(path):
    """Standardized design with an intercept; the response in units of its residual deviation."""
    table = pd.get_dummies(pd.read_csv(path).iloc[:, :-1], drop_first=True).astype(float)
    table = table.loc[:, table.std() > 1e-9]
    X = np.column_stack([np.ones(len(table)), (table - table.mean()) / table.std()])
    y = pd.read_csv(path).iloc[:, -1].to_numpy(float)
    residual = y - X @ np.linalg.lstsq(X, y, rcond=None)[0]
    return X, (y - y.mean()) / residual.std()


def dynamic_workload(length, seed=1):
    """Linear trend and two harmonics with skewed noise: y, then f, G, W, m0, C0."""
    rng = np.random.default_rng(seed)
    level = np.cumsum(rng.normal(0, 0.05, length))
    y = level + 1.5 * np.sin(np.pi * np.arange(length) / 6) + (rng.gamma(4, 1, length) - 4) / 2
    turns = [np.array([[np.cos(w), np.sin(w)], [-np.sin(w), np.cos(w)]]) for w in (np.pi / 6, np.pi / 3)]
    with jax.enable_x64(True):
        G = np.asarray(block_diag(np.array([[1.0, 1], [0, 1]]), *turns))
    W, C0 = np.diag([2.5e-3, 1e-6] + [1e-4] * 4), np.diag([10, 0.1] + [10] * 4)
    return y, (np.array([1.0, 0, 1, 0, 1, 0]), G, W, np.zeros(6), C0)


# Plain Gibbs samplers


def _latent_scale(key, e):
    normal_key, uniform_key = jax.random.split(key)
    spread = COVERAGE * (1 - COVERAGE)
    r, h = spread * jnp.abs(e), jax.random.normal(normal_key, e.shape) ** 2 * spread / RATE
    s = r + h + jnp.sqrt(h * (h + 2 * r))
    return jnp.where(jax.random.uniform(uniform_key, e.shape) * (s + r) <= s, s, r * r / s)


def _gibbs(draw_root, y, start, sweeps):
    """Draws of both roots at 50 rows, shaped (chain, draw, root, row)."""
    spread = COVERAGE * (1 - COVERAGE)

    def sweep(roots, key):
        keys = jax.random.split(key, 3)
        v = _latent_scale(keys[0], (y - roots[0]) * (y - roots[1]))
        weight, shift = RATE * spread / (2 * v), (1 - 2 * COVERAGE) / spread * v

        def redraw(key, other):
            u = y - other
            return draw_root(key, weight * u * u, weight * u * (y * u - shift))

        first = redraw(keys[1], roots[1])
        roots = jnp.stack([first, redraw(keys[2], first)])
        return roots, roots[:, :: max(1, len(y) // 50)]

    keys = jax.random.split(jax.random.key(0), (CHAINS, sweeps))
    return jax.vmap(lambda k: jax.lax.scan(sweep, start, k)[1])(keys)


@partial(jax.jit, static_argnames="sweeps")
def plain_static_gibbs(X, y, sweeps):
    def draw_root(key, precision, information):
        L = jnp.linalg.cholesky((X.T * precision) @ X + jnp.eye(X.shape[1]) / PRIOR_SD**2)
        z = solve_triangular(L, X.T @ information, lower=True) + jax.random.normal(key, L.shape[:1])
        return X @ solve_triangular(L.T, z, lower=False)

    centre = X @ jnp.linalg.lstsq(X, y)[0]
    return _gibbs(draw_root, y, jnp.stack([centre - 1.6, centre + 1.6]), sweeps)


@partial(jax.jit, static_argnames="sweeps")
def textbook_ffbs_gibbs(y, system, sweeps):
    f, G, W, m0, C0 = system

    def forward(state, site):
        (m, C), (precision, information) = state, site
        a, R = G @ m, G @ C @ G.T + W
        k = R @ f
        gain = 1 / (1 + precision * f @ k)
        m, C = a + k * gain * (information - precision * f @ a), R - precision * gain * jnp.outer(k, k)
        return (m, C), (m, C, a, R)

    def backward(later, step):
        m, C, a, R, z = step
        B = jax.scipy.linalg.solve(R, G @ C, assume_a="pos").T
        state = m + B @ (later - a) + jnp.linalg.cholesky(C - B @ G @ C + 1e-14 * jnp.eye(len(f))) @ z
        return state, state

    def draw_root(key, precision, information):
        m, C, a, R = jax.lax.scan(forward, (m0, C0), (precision, information))[1]
        z = jax.random.normal(key, m.shape)
        last = m[-1] + jnp.linalg.cholesky(C[-1]) @ z[-1]
        path = jax.lax.scan(backward, last, (m[:-1], C[:-1], a[1:], R[1:], z[:-1]), reverse=True)[1]
        return jnp.vstack([path, last]) @ f

    centre = jnp.convolve(jnp.pad(y, 12, "edge"), jnp.ones(25) / 25, "valid")
    return _gibbs(draw_root, y, jnp.stack([centre - 2.5, centre + 2.5]), sweeps)


def seconds_per_sweep(sampler, *inputs, sweeps):
    """For one sweep of all four chains, in float64, compilation left out."""
    with jax.enable_x64(True):
        compiled = sampler.lower(*inputs, sweeps=sweeps).compile()
        start = time.perf_counter()
        assert np.isfinite(compiled(*inputs)).all()
    return (time.perf_counter() - start) / sweeps


# NumPyro NUTS


def least_ess(lower, upper):
    """Smallest effective sample size over endpoints shaped (chain, draw, row).

    For means and for variances, and at most the number of draws: an antithetic chain earns no credit.
    """
    from numpyro.diagnostics import effective_sample_size

    draws = np.concatenate([lower, upper], axis=-1)
    sizes = np.r_[effective_sample_size(draws), effective_sample_size((draws - draws.mean((0, 1))) ** 2)]
    return sizes[sizes > 0].min(initial=draws[..., 0].size)


def nuts_ess_per_second(X, y, rate, midpoint, half_width, start, draws):
    """Dense-mass NUTS at its best: warm-up and compilation left out. Endpoints at 50 rows.

    ``midpoint`` and ``half_width`` are Gaussian priors, each with a ``mean`` and a ``covariance``.
    """
    from numpyro.infer.hmc import hmc

    def prior_energy(coefficients, law):
        offset = coefficients - law.mean
        return offset @ np.linalg.inv(law.covariance) @ offset / 2

    def potential(beta):
        e = jnp.prod(y - beta @ X.T, axis=0)
        prior = prior_energy(beta.mean(0), midpoint) + prior_energy((beta[1] - beta[0]) / 2, half_width)
        return jnp.sum(rate * e * (COVERAGE - (e < 0))) + prior

    with jax.enable_x64(True):
        init, step = hmc(potential, algo="NUTS")
        run = jax.jit(lambda s: jax.lax.scan(lambda s, _: (s := step(s), s.z), s, length=draws))
        state = init(jnp.asarray(start), num_warmup=min(draws, 1000), dense_mass=True, rng_key=jax.random.key(0))
        state, _ = jax.block_until_ready(run(state))
        state, _ = jax.block_until_ready(run(state))
        began = time.perf_counter()
        beta = np.asarray(run(state)[1])
        seconds = time.perf_counter() - began
    roots = np.sort(beta @ X[:50].T, axis=1)[None]
    return least_ess(roots[:, :, 0], roots[:, :, 1]) / seconds


# Interval peers on tables


def table_split(n, seed):
    """Row numbers to learn from (80%) and to test on (20%)."""
    order = np.random.default_rng(seed).permutation(n)
    return order[: int(0.8 * n)], order[int(0.8 * n) :]


def lightgbm_intervals(X, y, X_test):
    """Three conformal recipes, each calibrated on the last quarter: {name: (lower, upper)}."""
    import lightgbm

    cut = int(0.75 * len(y))
    rows, new = np.arange(cut), np.vstack([X[cut:], X_test])

    def fit(target, held, **options):
        kept = np.setdiff1d(rows, held)
        model = lightgbm.LGBMRegressor(n_estimators=1000, learning_rate=0.05, verbose=-1, **options)
        stop = [lightgbm.early_stopping(50, verbose=False)]
        return model.fit(X[kept], target[kept], eval_set=[(X[held], target[held])], callbacks=stop)

    def cross_fit(target, **options):
        unseen, fresh = np.zeros(cut), 0
        for fold in range(4):
            model = fit(target, rows[fold::4], **options)
            unseen[fold::4], fresh = model.predict(X[rows[fold::4]]), fresh + model.predict(new) / 4
        return unseen, fresh

    def conformal(lower, upper, scale=1.0):
        n = len(y) - cut
        scale = np.broadcast_to(scale, lower.shape)
        scores = np.maximum(lower[:n] - y[cut:], y[cut:] - upper[:n]) / scale[:n]
        margin = np.sort(scores)[int(np.ceil((n + 1) * COVERAGE)) - 1] * scale
        return (lower - margin)[n:], (upper + margin)[n:]

    tails = [fit(y, rows[: cut // 6], objective="quantile", alpha=a).predict(new) for a in (0.05, 0.95)]
    unseen, mean = cross_fit(y)
    _, scale = cross_fit(np.abs(y[:cut] - unseen) + 1e-4 * y.std(), objective="gamma", num_leaves=12)
    return {"cqr": conformal(*tails), "split": conformal(mean, mean), "normalized": conformal(mean, mean, scale)}


# Interval peers on series

PERIODS = {"D": (7, 365.25), "W": (52.18,)}


def interval_score(y, lower, upper):
    return np.mean(upper - lower + 2 / (1 - COVERAGE) * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


def series_figures(path):
    """statsmodels' level or trend + AR(2) + Fourier model, fitted on the first 75% and then rolled.

    Raw and log scale, with Gaussian and with rolling conformal bounds. No covariates.
    """
    from statsmodels.tsa.api import UnobservedComponents

    series = pd.read_csv(path, index_col=0, parse_dates=True).iloc[:, 0]
    y, cut, step = series.to_numpy(float), int(0.75 * len(series)), pd.infer_freq(series.index)[0]
    angles = [2 * np.pi * j * np.arange(len(y)) / p for p in PERIODS[step] for j in range(1, 4 if p == 7 else 3)]
    waves = np.column_stack([wave(a) for a in angles for wave in (np.sin, np.cos)])
    for scale, forth, back in (("raw", np.positive, np.positive), ("log", np.log, np.exp)):
        centre, unit = np.nanmean(forth(y[:cut])), np.nanstd(forth(y[:cut]))
        z = (forth(y) - centre) / unit
        level = "lltrend" if step == "W" else "llevel"
        short, full = (UnobservedComponents(z[:n], level, autoregressive=2, exog=waves[:n]) for n in (cut, len(y)))
        run = full.filter(short.fit(disp=0, maxiter=200).params).filter_results
        G, f, R = run.transition[..., 0], run.design[0, :, 0], run.selection[..., 0]
        for horizon in (1, 7):
            a, P = run.predicted_state.T[:-horizon], run.predicted_state_cov.T[:-horizon]
            for _ in range(horizon - 1):
                a, P = a @ G.T, G @ P @ G.T + R @ run.state_cov[..., 0] @ R.T
            unknown = np.full(horizon - 1, np.nan)
            seen = np.isfinite(y[cut:]) & (np.arange(len(y) - cut) >= horizon - 1)
            mean = np.r_[unknown, a @ f] + run.obs_intercept[0]
            sd = np.r_[unknown, np.sqrt(P @ f @ f + run.obs_cov[0, 0, 0])]
            errors = (z - mean) / sd
            known = (errors[max(30, t - horizon - 364) : t - horizon + 1] for t in range(cut, len(y)))
            rolling = np.array([np.nanquantile(e, [0.05, 0.95]) for e in known]).T
            for bounds, q in (("gaussian", np.array([[-1.645], [1.645]])), ("conformal", rolling)):
                lower, upper = back(centre + unit * (mean[cut:] + q * sd[cut:]))[:, seen]
                actual = y[cut:][seen]
                yield {
                    "series": path.stem,
                    "horizon": horizon,
                    "method": f"{scale} {bounds}",
                    "coverage": np.mean((lower <= actual) & (actual <= upper)),
                    "width": np.mean(upper - lower),
                    "score": interval_score(actual, lower, upper),
                }
