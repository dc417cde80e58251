"""Parts of the rows, by their values or by period, and the coverage in each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rqr_jax.calibration.metrics import Coverage, verdict
from rqr_jax.core.arrays import Floats, Indices, Mask

_MOST_SEARCHED_LEVELS = 30
_MOST_CHOSEN_LEVELS = 200
_THIRDS = ["low third", "middle third", "high third"]
_PERIODS = (2, 6)
_ROWS_PER_PERIOD = 50


class Subgroups(NamedTuple):
    """Which rows are in each named part. If ``is_searched``, nobody chose the columns."""

    groups: dict[str, Mask]
    periods: dict[str, Mask]
    is_searched: bool


def thirds(values: Floats) -> pd.Categorical:
    return pd.cut(pd.Series(values).rank(pct=True), [0, 1 / 3, 2 / 3, 1], labels=_THIRDS).array


def by_values(columns: dict[str, Floats | pd.Categorical], is_searched: bool) -> dict[str, Mask]:
    """Each third of a numeric column and its blanks, or each common category. A chosen number may be a code."""
    most_levels = _MOST_SEARCHED_LEVELS if is_searched else _MOST_CHOSEN_LEVELS
    groups: dict[str, Mask] = {}
    for name, column in columns.items():
        values = pd.Series(column)
        if values.dtype.kind == "f":
            is_code = values.nunique() <= (len(_THIRDS) if is_searched else _MOST_SEARCHED_LEVELS)
            parts = values.map("{:g}".format, na_action="ignore") if is_code else pd.Series(thirds(column))
            values = parts.astype("category").cat.add_categories("blank").fillna("blank")
        counts = values.value_counts()
        common = counts[counts > 0].iloc[:most_levels].sort_index().index
        groups |= {f"{name}: {level}": (values == level).to_numpy() for level in common}
    return groups


def by_period(times: Floats, is_date: bool) -> dict[str, Mask]:
    """A few stretches with about as many rows each, named by their first and last times. Dates are in days."""
    count = int(np.clip(len(times) // _ROWS_PER_PERIOD, *_PERIODS))
    numbers = np.floor((pd.Series(times).rank(method="min") - 1) * count / len(times)).to_numpy()
    has_hours = is_date and np.nanmax(times, initial=0) - np.nanmin(times, initial=np.inf) < 2 * count

    def shown(time: float) -> str:
        if not is_date:
            return f"{time:.10g}"
        return str(pd.Timestamp(time, unit="D").round("s").strftime("%Y-%m-%d %H:%M:%S" if has_hours else "%Y-%m-%d"))

    periods = [numbers == number for number in np.unique(numbers[~np.isnan(numbers)])]
    return {f"{shown(times[rows].min())} to {shown(times[rows].max())}": rows for rows in periods}


def coverage_table(hits: Mask, parts: dict[str, Mask], clusters: Indices, target: float) -> pd.DataFrame:
    """The worst of many parts looks bad by chance alone, so the ranges hold for all of them at once."""
    table = []
    for rows in parts.values():
        covered = Coverage.of(hits[rows], clusters[rows])
        least, most = covered.range(searched=len(parts))
        table.append([int(rows.sum()), covered.share, least, most, verdict((least, most), target)])
    return pd.DataFrame(table, list(parts), ["rows", "coverage", "least", "most", "verdict"])


def in_words(table: pd.DataFrame) -> pd.DataFrame:
    words = {
        "rows": table.rows.map("{:,}".format),
        "coverage": table.coverage.map("{:.1%}".format),
        "95% range": table.least.map("{:.1%} to ".format) + table.most.map("{:.1%}".format),
        "verdict": table.verdict,
    }
    return pd.DataFrame(words)
