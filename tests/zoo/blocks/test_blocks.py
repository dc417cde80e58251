"""Each block under NumPyro's NUTS, against the fast sampler of the same target."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive, init_to_value

import rqr_jax as rqr
from rqr_jax import zoo
from rqr_jax.inference.additive.gram import gram
from rqr_jax.inference.additive.guide import by_sides, guide
from rqr_jax.kernels.additive.anchor import Anchor
from rqr_jax.kernels.additive.blocks import Block
from rqr_jax.kernels.additive.hmc import additive_hmc
from rqr_jax.kernels.additive.roots import AdditiveRoots
from tests.support import assert_same_law, clinic_visits, covered, seasonal_series, short_runs

DATA = clinic_visits(96, patients=8)
Y = DATA.y.to_numpy()
SERIES = seasonal_series(96)[0]
SOME = slice(0, None, 11)


def zero_sites(roots):
    trace = handlers.trace(handlers.seed(roots, 0)).get_trace()
    return {name: np.zeros(site["value"].shape) for name, site in trace.items() if site["type"] == "sample"}


def nuts_ends(roots, y, rate, tilts, start, draws=1000):
    """For each tilt, the ends' draws (chain, draw, row) by name. One compiled program serves them all."""

    def model(tilt):
        both = roots()
        rqr.factor("rqr", y, *both, tilt=tilt, rate=rate)
        numpyro.deterministic("ends", jnp.sort(both, axis=0)[:, SOME])

    def run(tilt):
        kernel = NUTS(model, init_strategy=init_to_value(values=start))
        mcmc = MCMC(kernel, num_warmup=400, num_samples=draws, progress_bar=False)
        mcmc.run(jax.random.key(0), tilt)
        return mcmc.get_samples()["ends"]

    with jax.enable_x64(True):
        ends = np.asarray(jax.lax.map(run, jnp.array(tilts)))
    return [{"lower": own[None, :, 0], "upper": own[None, :, 1]} for own in ends]


def additive_ends(roots, y, rate, tilt):
    """The formula models' sampler, for roots that are affine in standard normal sites, read off by differentiating."""
    zero, unravel = ravel_pytree(zero_sites(roots))

    def at(position):
        return handlers.substitute(roots, unravel(position))()

    (lower, upper), (of_lower, of_upper) = np.asarray(at(zero)), np.asarray(jax.jacfwd(at)(zero))
    on_width = np.abs(of_upper - of_lower).max(0) > 1e-9
    # The midpoint's last column is for the anchor, which is left out.
    blocks = (
        Block(columns=np.vstack([of_upper.T[~on_width], 0 * y])),
        Block(columns=of_upper.T[on_width], on_width=True),
    )
    origin = np.zeros(len(zero) + 1)
    model = AdditiveRoots(blocks, origin, (upper - lower) / 2, Anchor(precision=0 * y, column=0 * y), scales=None)
    curvature = by_sides(blocks, gram(blocks, np.full(len(y), rate)), 0.68 * np.eye(2))
    own_guide = guide(blocks, curvature, curvature.plus_diagonal(origin + 1).colouring(), has_sampled_scales=False)
    centre = (lower + upper) / 2
    target = rqr.kernels.make_target(y - centre, rate=rate, tilt=tilt)
    kernel = additive_hmc(*jax.device_put((model, own_guide)), target, warmup=200)

    def step(state, key):
        state, _ = kernel.step(key, state)
        return state, model.values(state.position)

    keys = jax.random.split(jax.random.key(1), 8200)
    _, values = jax.lax.scan(step, kernel.init(jnp.asarray(origin), keys[0]), keys[1:])
    midpoint, half_width = centre + values.midpoint[200:], np.abs(values.half_width[200:])
    return {"lower": (midpoint - half_width)[None, :, SOME], "upper": (midpoint + half_width)[None, :, SOME]}


def with_hidden_layer():
    weights = np.random.default_rng(0).normal(size=(3, 4))
    layer = handlers.substitute(zoo.network, {"n_hidden": weights})
    return handlers.block(layer, hide=["n_hidden"])("n", DATA[["age", "dose"]], y=Y, hidden=4, sd=0.3)


GAUSSIAN_BLOCKS = {
    "linear, smooth, nested groups": lambda: (
        zoo.linear("b", DATA[["dose"]], y=Y, on="midpoint")
        + zoo.smooth("f", DATA.age, y=Y, knots=5, sd=0.3)
        + zoo.groups("u", DATA.sex, within=DATA.clinic, slopes=DATA.dose, y=Y, sd=0.5)
    ),
    "cyclic, by a factor, two variables": lambda: (
        zoo.smooth("c", DATA.age, y=Y, period=6.3, knots=4, by=DATA.sex, sd=1.0, on="midpoint", level=True)
        + zoo.smooth("f", DATA[["age", "dose"]], y=Y, knots=3, sd=0.2, on="width")
    ),
    "process, network, echo state": lambda: (
        zoo.gaussian_process("g", DATA.age, y=Y, length=1.5, sd=0.5, sines=6)
        + with_hidden_layer()
        + zoo.echo_state("e", rqr.EchoState(size=2, layers=1), y=Y, level=False, sd=0.1)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GAUSSIAN_BLOCKS)
def test_gaussian_blocks_agree_with_the_fast_sampler(name):
    roots = GAUSSIAN_BLOCKS[name]
    tilts = [0.0, -0.04]
    for tilt, ends in zip(tilts, nuts_ends(roots, Y, 0.25, tilts, zero_sites(roots)), strict=True):
        with jax.enable_x64(True):
            assert_same_law(ends, additive_ends(roots, Y, 0.25, tilt))


@short_runs
@pytest.mark.slow
def test_the_horseshoe_agrees_with_gibbs():
    X = np.c_[np.ones(len(Y)), DATA.dose, np.sin(DATA.age), DATA.nurse]
    prior = rqr.Horseshoe(slab_sd=3.0, global_scale=0.5)
    tilts = [0.0, -0.1]
    fast = rqr.sample_static(X, Y, rate=0.3, tilts=tilts, prior=prior, draws=5000).endpoints().isel(row=SOME)
    start = {"b_level": np.array([[-0.15], [0.15]]), "b": np.zeros((2, 3))}
    found = nuts_ends(lambda: zoo.horseshoe("b", X, y=Y, on="roots", prior=prior), Y, 0.3, tilts, start, draws=1500)
    for place, ends in enumerate(found):
        assert_same_law(ends, fast.isel(tilt=place))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("evolution", "tilts"),
    [
        (None, [0.0, -0.06]),
        (rqr.FixedEvolution([2e-3, 0, 0]), [0.0, -0.06]),
        (rqr.LearnedScales(4, [0.01, 1e-4]), [0.0]),
    ],
    ids=["shared", "fixed", "learned"],
)
def test_state_paths_agree_with_gibbs(evolution, tilts):
    components = rqr.Trend() + rqr.Seasonal(12, 1)
    fast = rqr.sample_dynamic(SERIES, components, evolution, rate=1.5, tilts=tilts, draws=3000)

    def roots():
        return zoo.states("level", components, evolution, y=SERIES)

    start = {} if evolution is None else {"level": np.zeros((2, 97, 3)), "level_scales": np.array([2e-3, 2e-5])}
    if start:
        start["level"][:, 0, 0] = [-0.5, 0.5]
    for place, ends in enumerate(nuts_ends(roots, SERIES, 1.5, fast.row_tilts.values, start)):
        assert_same_law(ends, fast.endpoints().isel(tilt=place, row=SOME))


def test_default_blocks_fit_from_any_start_and_predict_appended_rows():
    data = clinic_visits(700, patients=14)
    is_new = (data.patient == "p0").to_numpy()
    is_fitted = (data.index < 200) & ~is_new

    def model(rows, y):
        roots = (
            zoo.linear("b", np.c_[rows.dose + 2000, rows.sex == "m"], y=y)
            + zoo.smooth("f", rows.age, y=y, knots=8)
            + zoo.groups("u", rows.patient, slopes=rows.dose, y=y)
        )
        rqr.factor("rqr", y, *numpyro.deterministic("roots", roots), rate=1.0)

    mcmc = MCMC(NUTS(model, max_tree_depth=7), num_warmup=300, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0), data[is_fitted], data.y[is_fitted])
    samples = mcmc.get_samples()
    roots = np.asarray(Predictive(model, samples)(jax.random.key(1), data, data.y.where(is_fitted))["roots"])
    np.testing.assert_allclose(roots[..., is_fitted], samples["roots"], atol=1e-3)
    is_held = ~is_fitted & ~is_new
    assert 0.84 < covered(roots.mean(0).T[is_held], data.y[is_held]) < 0.97
    assert roots[..., is_new].std(0).mean() > 2 * roots[..., ~is_new].std(0).mean()
    assert samples["b_midpoint_slopes"].mean(0) == pytest.approx([1.0, 1.5], abs=0.45)


BLOCKS = {
    "linear": lambda y, **options: zoo.linear("a", DATA.age, y=y, **options),
    "horseshoe": lambda y, **options: zoo.horseshoe("a", DATA[["age", "dose"]], y=y, **options),
    "smooth": lambda y, **options: zoo.smooth("a", DATA.age, y=y, **options),
    "groups": lambda y, **options: zoo.groups("a", DATA.patient, y=y, **options),
    "gaussian_process": lambda y, **options: zoo.gaussian_process("a", DATA.age, y=y, **options),
    "network": lambda y, **options: zoo.network("a", DATA.age, y=y, **options),
    "echo_state": lambda y, **options: zoo.echo_state("a", y=y, **options),
    "states": lambda y, **options: zoo.states("a", rqr.Trend(), y=y, **options),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_moves_the_side_that_it_is_on_and_scales_with_the_data(name):
    def drawn(on, y=Y):
        with jax.enable_x64(True):
            return np.asarray(handlers.seed(BLOCKS[name], 0)(y, on=on, level=False))

    on_midpoint, on_width, on_both = map(drawn, ["midpoint", "width", "both"])
    np.testing.assert_array_equal(on_midpoint[0], on_midpoint[1])
    np.testing.assert_array_equal(on_width[0], -on_width[1])
    assert min(on_midpoint.std(), on_width.std(), on_both.sum(0).std(), np.diff(on_both, axis=0).std()) > 0
    np.testing.assert_allclose(drawn("both", 1000 * Y), 1000 * on_both, rtol=1e-3, atol=1.0)


def test_bad_arguments_are_named():
    with handlers.seed(rng_seed=0):
        with pytest.raises(ValueError, match="on must be one of"):
            zoo.linear("b", DATA.age, y=Y, on="upper")
        with pytest.raises(ValueError, match="X has 96 rows and y has 5"):
            zoo.smooth("f", DATA.age, y=Y[:5])
        with pytest.raises(ValueError, match="label is missing at row 1"):
            zoo.groups("u", ["a", None, "b"])
        with pytest.raises(ValueError, match="y cannot be traced"):
            jax.jit(lambda y: zoo.linear("b", DATA.age, y=y))(Y)
