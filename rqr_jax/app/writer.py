"""CSV output that neither a spreadsheet nor a terminal will run."""

from typing import TextIO

import pandas as pd

from rqr_jax.app.reader import TEXT
from rqr_jax.reports.output import CONTROLS, plain


def _inert(cells: pd.Series) -> pd.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = cells.str.match(r"\s*[=+\-@]") & ~cells.str.fullmatch(r"\s*[-+]?[$€£]?[\d., ]*([eE][-+]?\d+)?[%€]?\s*")
    if is_formula.any():
        cells = cells.mask(is_formula.fillna(False), "'" + cells)
    has_control = cells.str.contains(CONTROLS).fillna(False)
    return cells.mask(has_control, cells[has_control].map(plain)) if has_control.any() else cells


def write_csv(text: pd.DataFrame, numbers: pd.DataFrame, file: TextIO) -> None:
    """The input's columns, then the new ones. An input column whose name is taken gets a suffix."""
    names = pd.Series([f"{name}_input" if name in numbers else name for name in text], dtype=TEXT)
    table = pd.concat([text.astype(TEXT).apply(_inert).set_axis(_inert(names), axis=1), numbers], axis=1)
    table.to_csv(file, index=False, lineterminator="\n")
