"""The stored files were written by the first release, and must keep opening in every later one."""

import pickle
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import rqr_jax as rqr
from rqr_jax.forecasting import panel
from rqr_jax.forecasting.constants import Constants
from rqr_jax.inference.runner import checkpoint
from rqr_jax.storage import archive, records, tree
from tests.fixtures.stored import (
    CASES,
    FIXTURES,
    INTERRUPTED,
    TABLE,
    X,
    ask_continued,
    ask_own_model,
    draws_anew,
    stored_file,
    stored_results,
)

pytestmark = pytest.mark.filterwarnings("ignore::rqr_jax.FitWarning")


def assert_as_stored(found, name):
    expected = np.array(stored_results(1)[name])
    # The results are from JAX 0.10, which `make test` has on Python 3.11. JAX 0.12 makes other 64-bit variates.
    if draws_anew(name) and jax.__version_info__ >= (0, 11):
        assert found.shape == expected.shape
        assert np.isfinite(found).all()
        found = found.ravel()[:3]
        expected = expected.ravel()[:3]
    # The first release's sandwich moved the ends a little where draws cross, which they do at one row of this fit.
    np.testing.assert_allclose(found, expected, rtol=5e-3 if name == "static" else 1e-5)


def test_every_stored_file_is_asked_for_something():
    assert {path.name for path in FIXTURES.glob("*_v1.rqr")} == {f"{name}_v1.rqr" for name in [*CASES, *INTERRUPTED]}


@pytest.mark.parametrize("name", CASES)
def test_a_version_1_file_gives_its_stored_results_and_again_once_saved_anew(name, tmp_path):
    rqr.load(stored_file(name, 1)).save(tmp_path / "anew.rqr")
    for path in (stored_file(name, 1), tmp_path / "anew.rqr"):
        assert_as_stored(CASES[name].ask(rqr.load(path)), name)


@pytest.mark.parametrize("name", ["static", "dynamic"])
def test_resuming_keeps_a_version_1_posteriors_draws(name):
    post = rqr.load(stored_file(name, 1))
    before = post.endpoints(adjust=False).upper
    np.testing.assert_allclose(post.resume(5).endpoints(adjust=False).upper[..., :-5, :], before)


@pytest.mark.parametrize("name", ["static", "dynamic"])
def test_a_version_1_posterior_gets_effective_sizes_and_can_be_cross_validated(name):
    post = rqr.load(stored_file(name, 1))
    assert (post.summary().checks.ess > 1).all()
    assert (post.cross_validate(3).coverage > 0.75).all()


@pytest.mark.parametrize("name", INTERRUPTED)
def test_a_version_1_checkpoint_carries_on_to_the_same_draws(name, tmp_path, monkeypatch):
    path = shutil.copy(stored_file(name, 1), tmp_path)
    (run,) = archive.read(path).runs
    if name != "gibbs_checkpoint":
        # Only static Gibbs has inputs that are all rounded. Other digests hold on the machine that made them.
        monkeypatch.setattr(checkpoint, "first_release_digest", lambda *arguments: run.digest)
    # A mark on a stored draw shows that the run went on from the file, and did not start again.
    marked = run.progress.draws[0]
    marked[:, :, 0] = 0
    archive.write(path, archive.read(path)._replace(runs=(run,)))
    post = INTERRUPTED[name](path)
    assert not post.chains.draws[0][:, :, 0].any()
    assert_as_stored(ask_continued(post), name)


def test_a_migration_spells_out_every_field_and_leans_on_no_default(monkeypatch):
    rqr.load(stored_file("mode", 1))  # This registers every class.
    decode = tree.decode

    def checked(node):
        if isinstance(node, dict) and "tag" in node:
            assert set(node["fields"]) == set(records.field_names(records.CLASSES[node["tag"]])), node["tag"]
        return decode(node)

    monkeypatch.setattr(tree, "decode", checked)
    monkeypatch.setattr(archive, "decode", checked)
    for path in FIXTURES.glob("*_v1.rqr"):
        archive.read(path)


def test_a_stored_forecaster_keeps_its_constants_when_the_defaults_change(monkeypatch):
    monkeypatch.setattr(panel, "Constants", lambda: replace(Constants(), volatility_power=0.9))
    case = CASES["forecaster"]
    assert_as_stored(case.ask(rqr.load(stored_file("forecaster", 1))), "forecaster")
    assert not np.allclose(case.ask(case.fit()), stored_results(1)["forecaster"], rtol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_pipeline_around_a_users_own_model_opens_and_reports_with_its_peers():
    pipeline = rqr.unpickle_regressor(FIXTURES / "own_model_v1.pickle")
    regressor = pipeline[-1]
    assert type(regressor) is rqr.IntervalRegressor
    assert_as_stored(ask_own_model(regressor), "own_model")
    assert_as_stored(ask_own_model(pickle.loads(pickle.dumps(regressor))), "own_model")
    assert len(regressor.report(X, TABLE.strength).methods) == 8


def test_a_pickle_of_anything_else_is_explained(tmp_path):
    for name in ("forecaster", "linear", "gibbs"):
        (tmp_path / "pickle").write_bytes(pickle.dumps(rqr.load(stored_file(name, 1))))
        with pytest.raises(ValueError, match=r"not of a regressor from release 0\.1\.0"):
            rqr.unpickle_regressor(tmp_path / "pickle")
