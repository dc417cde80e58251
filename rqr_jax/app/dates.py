"""Dates as people write them. pandas reads the spellings, once it is settled which cells are dates, and their order."""

import pandas as pd

_NUMERIC = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# pandas would also take a bare number, a month's name or a time of day for a date.
_DATE = "|".join([
    _NUMERIC,
    r"^[12]\d{3}([-/.]\d\d?[-/.]\d|[-/]\d\d$)|^\d\d?/[12]\d{3}$",
    rf"\b{_MONTH}.*\b\d{{4}}\b|^\d\d?[- /]{_MONTH}[a-z]*[- /]\d\d\b",
])  # fmt: skip


def _is_day_first(cells: pd.Series) -> bool:
    days = cells.str.replace(_NUMERIC + ".*", r"\1 \2", regex=True).drop_duplicates()
    first, second = (days.str.split().str[place].astype(int) for place in (0, 1))
    if (first > 12).any() == (second > 12).any() and (first != second).any():
        example = cells[(first != second).idxmax()]
        raise ValueError(
            f"In column {cells.name!r}, dates such as {example!r} could have the day or the month first. "
            "Pass --day-first or --month-first."
        )
    return bool((first > 12).any())


def _parsed(cells: pd.Series) -> pd.Series:
    return pd.to_datetime(cells, format="mixed", utc=True, errors="coerce").dt.tz_localize(None)


def read_dates(cells: pd.Series, day_first: bool | None) -> pd.Series:
    """NaT for a cell that is no date, and for all of them unless half look like dates."""
    cells = cells.str.replace(rf"(?i)^({_MONTH}[a-z]*)-(\d\d)$", r"1-\1-\3", regex=True)  # Excel's Mar-24.
    for quarter in range(1, 5) if cells.str.contains("Q[1-4]").any() else ():
        spellings = rf"^Q{quarter}[- ](\d{{4}})$|^(\d{{4}})[- ]?Q{quarter}$"
        cells = cells.str.replace(spellings, rf"\1\2-{3 * quarter - 2:02}", regex=True)
    is_date = cells.str.lower().str.contains(_DATE.replace("(", "(?:"))
    if is_date.mean() < 0.5:
        return pd.Series(pd.NaT, cells.index)
    if (is_numeric := cells.str.match(_NUMERIC)).any():
        day_first = _is_day_first(cells[is_numeric]) if day_first is None else day_first
        cells = cells.str.replace(_NUMERIC, r"\2/\1/\3" if day_first else r"\1/\2/\3", regex=True)
        # pandas would quietly read a 13th month as a day.
        is_date &= ~(is_numeric & cells.str.match(r"1[3-9]|[2-9]\d"))
        cells = cells.str.replace(r"^(\d\d?)/(\d\d?)/(\d{4})", r"\3-\1-\2", regex=True)  # Far quicker to parse.
    cells = cells.where(is_date)
    # Offsets that only follow daylight saving must not turn daily dates into hourly ones.
    local = cells.str.replace(r"(:\d\d)\s*(Z|[-+]\d\d(:?\d\d)?)$", r"\1", regex=True)
    if not local.equals(cells) and (wall := _parsed(local)).dt.time.dropna().nunique() == 1:
        return wall
    return _parsed(cells)
