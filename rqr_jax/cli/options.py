"""The options that several commands share, and what their text means."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Mark(StrEnum):
    POINT = "."
    COMMA = ","


def _file_option(*names: str, help: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=help, rich_help_panel="If the file is ambiguous")


Data = Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or Excel file with a header; - for standard input.")]
Decimal = Annotated[Mark | None, _file_option(help="The decimal mark.")]
DayFirst = Annotated[bool | None, _file_option("--day-first/--month-first", help="The order in dates.")]
Encoding = Annotated[str, _file_option(help="The text's encoding, such as cp1252 or utf-16.")]
Sheet = Annotated[str | None, _file_option(help="The workbook's sheet.")]

Target = Annotated[str, typer.Option(help="The column to predict.")]
Coverage = Annotated[float, typer.Option(help="The share of values that an interval holds.")]
Coverages = Annotated[
    list[float] | None,
    typer.Option("--coverage", help="The share that an interval holds. Repeatable.", show_default="0.9"),
]
Tilt = Annotated[str, typer.Option(help="shortest, equal-tailed, or a number in the target's units.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds everything that is random.")]
Html = Annotated[Path | None, typer.Option(help="Also write the report as a self-contained page.")]
Csv = Annotated[Path | None, typer.Option("--output", "-o", help="Write the CSV to this file instead.")]
Json = Annotated[Path | None, typer.Option(help="Also write the report as JSON.")]

Features = Annotated[str, typer.Option(help="auto, trees (the quick one), linear, splines or network.")]
TestShare = Annotated[float, typer.Option(help="The share of rows held out for the report.")]
Category = Annotated[list[str] | None, typer.Option(help="A column to read as categories. Repeatable.")]
Ignore = Annotated[list[str] | None, typer.Option(help="A column that is no covariate. Repeatable.")]
Test = Annotated[Path | None, typer.Option(help="Report on this file, and fit every row of DATA.")]
Clusters = Annotated[str | None, typer.Option(help="The column that names each row's subject. By default, any found.")]
RowTime = Annotated[str | None, typer.Option(help="The column that orders the rows. By default, any with dates.")]
Side = Annotated[str, typer.Option(help="both, or upper or lower for one bound.")]
By = Annotated[list[str] | None, typer.Option(help="A column to break the coverage down by. Repeatable.")]
Model = Annotated[Path, typer.Argument(help="A model saved by 'rqr fit'.")]
Groups = Annotated[str | None, typer.Option(help="A column in each of whose values the coverage should hold.")]

Horizon = Annotated[int, typer.Option(help="How many steps ahead.")]
Time = Annotated[str | None, typer.Option(help="The column of times. By default, the first with dates.")]
Id = Annotated[str | None, typer.Option(help="The column that tells several series apart.")]
Covariate = Annotated[list[str] | None, typer.Option(help="A column whose future is known. Repeatable.")]
Period = Annotated[list[float] | None, typer.Option(help="A season's length in steps. Repeatable.")]


def as_tilt(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def as_coverage(levels: list[float]) -> float | list[float]:
    return levels[0] if len(levels) == 1 else levels
