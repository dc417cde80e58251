"""The ``rqr`` command. The library loads only once a command runs, so ``--help`` is quick."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_cache_path

from rqr_jax.cli import options

app = typer.Typer(
    help="Calibrated prediction intervals by mean-tilted relaxed quantile regression.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _set_up() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    # Keep compiled code between commands. JAX reads these when it loads, and a value that the user has set wins.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("rqr-jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Show each warning once, and an error with no traceback."""
    from rqr_jax.reports.output import plain

    @cache
    def warn(message: str) -> None:
        typer.echo(plain(f"Warning: {message}"), err=True)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        try:
            yield
        except BrokenPipeError:
            raise  # The reader has stopped, as `head` does, and Typer ends quietly.
        except (ValueError, OSError, MemoryError) as error:
            typer.echo(plain(f"Error: {str(error) or 'Out of memory.'}"), err=True)
            raise typer.Exit(1) from None


@app.command()
def fit(
    data: options.Data,
    target: options.Target,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to save the model.")] = None,
    coverage: options.Coverages = None,
    tilt: options.Tilt = "shortest",
    features: options.Features = "auto",
    groups: options.Groups = None,
    clusters: options.Clusters = None,
    time: options.RowTime = None,
    side: options.Side = "both",
    category: options.Category = None,
    ignore: options.Ignore = None,
    test: options.Test = None,
    test_share: options.TestShare = 0.2,
    by: options.By = None,
    seed: options.Seed = 0,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = "utf-8",
    sheet: options.Sheet = None,
) -> None:
    """Fit intervals on all other columns, report on held-out rows, and save that same model."""
    with _plain_messages():
        from rqr_jax.cli import table_commands, tables

        job = table_commands.TableJob(
            target=target,
            coverages=coverage or [0.9],
            tilt=tilt,
            features=features,
            groups=groups,
            clusters=clusters,
            time=time,
            side=side,
            categories=category or [],
            ignored=ignore or [],
            test=test,
            test_share=test_share,
            by=by,
            seed=seed,
        )
        source = tables.Source(path=data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
        table_commands.fit(source, job, output)


@app.command()
def predict(
    model: options.Model,
    data: options.Data,
    output: options.Csv = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = "utf-8",
    sheet: options.Sheet = None,
) -> None:
    """Print the rows of DATA as CSV, with the columns lower and upper added."""
    with _plain_messages():
        from rqr_jax.cli import model_commands, tables

        source = tables.Source(path=data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
        model_commands.predict(model, source, output)


@app.command()
def check(
    model: options.Model,
    data: options.Data,
    target: Annotated[str | None, typer.Option(help="The column of responses. By default, the fitted one.")] = None,
    recalibrate: Annotated[bool, typer.Option("--recalibrate", help="Calibrate on these rows. Needs -o.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to save the recalibrated model.")] = None,
    by: options.By = None,
    html: options.Html = None,
    json: options.Json = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = "utf-8",
    sheet: options.Sheet = None,
) -> None:
    """Report how a saved model covers the labelled rows of DATA."""
    with _plain_messages():
        from rqr_jax.cli import model_commands, tables

        if recalibrate != (output is not None):
            raise ValueError("--recalibrate and -o go together: the recalibrated model is saved to a new file.")
        job = model_commands.CheckJob(target=target, by=by, recalibrated=output, html=html, json=json)
        source = tables.Source(path=data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
        model_commands.check(model, source, job)


@app.command()
def compare(
    data: options.Data,
    target: options.Target,
    html: options.Html = None,
    json: options.Json = None,
    penalty: Annotated[float, typer.Option(help="The L1 penalty of the quantile fits.")] = 0.0,
    coverage: options.Coverage = 0.9,
    tilt: options.Tilt = "shortest",
    features: options.Features = "auto",
    groups: options.Groups = None,
    clusters: options.Clusters = None,
    time: options.RowTime = None,
    side: options.Side = "both",
    category: options.Category = None,
    ignore: options.Ignore = None,
    test: options.Test = None,
    test_share: options.TestShare = 0.2,
    by: options.By = None,
    seed: options.Seed = 0,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = "utf-8",
    sheet: options.Sheet = None,
) -> None:
    """Set our intervals beside seven other methods', on one split of the rows."""
    with _plain_messages():
        from rqr_jax.cli import table_commands, tables

        job = table_commands.TableJob(
            target=target,
            coverages=[coverage],
            tilt=tilt,
            features=features,
            groups=groups,
            clusters=clusters,
            time=time,
            side=side,
            categories=category or [],
            ignored=ignore or [],
            test=test,
            test_share=test_share,
            by=by,
            seed=seed,
        )
        source = tables.Source(path=data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
        table_commands.compare(source, job, penalty, html, json)


@app.command()
def forecast(
    data: options.Data,
    target: options.Target,
    output: options.Csv = None,
    horizon: options.Horizon = 7,
    coverage: options.Coverages = None,
    tilt: options.Tilt = "equal-tailed",
    time: options.Time = None,
    id: options.Id = None,
    covariate: options.Covariate = None,
    period: options.Period = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = "utf-8",
    sheet: options.Sheet = None,
) -> None:
    """Print the next dates' intervals as CSV. Future covariates go in last rows whose target is empty."""
    with _plain_messages():
        from rqr_jax.cli import series_commands, tables

        job = series_commands.SeriesJob(
            target=target,
            horizon=horizon,
            coverages=coverage or [0.9],
            tilt=tilt,
            time=time,
            id=id,
            covariates=covariate or [],
            periods=period,
        )
        source = tables.Source(path=data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
        series_commands.forecast(source, job, output)


@app.command()
def backtest(
    data: options.Data,
    target: options.Target,
    start: Annotated[float, typer.Option(help="The share of each series to fit on.")] = 0.75,
    html: options.Html = None,
    json: options.Json = None,
    horizon: options.Horizon = 7,
    coverage: options.Coverages = None,
    tilt: options.Tilt = "equal-tailed",
    time: options.Time = None,
    id: options.Id = None,
    covariate: options.Covariate = None,
    period: options.Period = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = "utf-8",
    sheet: options.Sheet = None,
) -> None:
    """Replay the last part of a series, and judge the forecasts beside seasonal-naive ones."""
    with _plain_messages():
        from rqr_jax.cli import series_commands, tables

        job = series_commands.SeriesJob(
            target=target,
            horizon=horizon,
            coverages=coverage or [0.9],
            tilt=tilt,
            time=time,
            id=id,
            covariates=covariate or [],
            periods=period,
        )
        source = tables.Source(path=data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
        series_commands.backtest(source, job, start, html, json)


def main() -> None:
    """The libraries make many objects that live to the end. Searching them for garbage takes half a second."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app()
