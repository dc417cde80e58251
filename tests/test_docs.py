"""Each page's Python blocks and commands run in order, as a reader would run them."""

import re
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

import rqr_jax as rqr
from rqr_jax.cli.app import app
from tests.support import ROOT, assert_same_law

PAGES = sorted((ROOT / "docs").glob("*.md"))


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The arguments of each, less any comment or redirection."""
    return re.findall(r"(?m)^rqr ([^#>\n]*)", page.read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def _beside_the_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def run(page):
    names = {}
    exec("\n".join(blocks(page)), names)
    return names


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.stem not in ("tutorial", "numpyro")],
    ids=lambda page: page.name,
)
def test_a_page_runs_and_prints(page, capsys):
    run(page)
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    "page", [page for page in [ROOT / "README.md", *PAGES] if commands(page)], ids=lambda page: page.name
)
def test_a_pages_commands_succeed_and_print(page):
    for arguments in commands(page):
        result = CliRunner().invoke(app, shlex.split(arguments))
        assert (result.exit_code, bool(result.stdout)) == (0, True), (arguments, result.output)


def test_the_readmes_own_model_holds_its_coverage():
    assert [checks.coverage for checks in run(ROOT / "README.md")["post"].checks] == pytest.approx([0.9] * 3, abs=0.03)


def test_the_recipe_for_plain_nuts_converges_on_raw_data():
    names = run(ROOT / "docs" / "numpyro.md")
    X, y, start = names["mix"], names["strength"], names["pilot"]
    prior = rqr.Gaussian(start.prior_mean, np.diag(start.prior_covariance.diagonal()))
    gibbs = rqr.sample_static(X, y, rate=start.rate, prior=prior, method="gibbs", draws=5000)
    assert_same_law(
        {end: np.asarray(names[end])[None, :, ::100] for end in ("lower", "upper")}, gibbs.endpoints(X[::100])
    )


def test_the_tutorial_shows_what_it_says():
    names = run(ROOT / "docs" / "tutorial.md")
    assert 0.87 < names["overall"]["linear quantiles"] < 0.93
    assert names["by_third"]["linear quantiles"].min() < 0.82
    assert names["by_third"].ours.between(0.86, 0.94).all()


def test_every_link_leads_somewhere_and_every_public_name_is_listed():
    for page in [ROOT / "README.md", *PAGES]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8").lower())
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], (
                    page.name,
                    anchor,
                )
    assert not [
        name for name in rqr.__all__ if f"`{name}`" not in (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    ]
