"""Each example runs as a user would run it, holds its coverage on held-out rows, and draws its picture."""

import ast
import re
import runpy

import pytest

from tests.support import ROOT

EXAMPLES = sorted((ROOT / "models").glob("*.py"))
# It is quick, and keeps one example in `make test`.
QUICK = "spline"


@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem != QUICK)) for path in EXAMPLES]
)
def test_an_example_covers_held_out_rows_at_each_tilt(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path))
    # A row of `rqr.compare`'s table, or a line of the example's own.
    found = re.findall(r"(?m)^(?:[a-z-]+ +\S+ +|tilt.*coverage )(0\.\d+)", capsys.readouterr().out)
    assert len(found) >= 2
    assert [*map(float, found)] == pytest.approx([0.9] * len(found), abs=0.055)
    assert (tmp_path / f"{path.stem}.png").stat().st_size > 10_000


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_uses_public_names_and_is_in_the_gallery(path):
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    assert not [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_")]
    assert not [node.module for node in nodes if isinstance(node, ast.ImportFrom) and "rqr_jax" in node.module]
    gallery = (ROOT / "docs" / "zoo.md").read_text(encoding="utf-8")
    assert f"models/{path.name}" in gallery
    assert f"images/{path.stem}.png" in gallery
