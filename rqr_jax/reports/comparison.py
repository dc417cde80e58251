"""Several methods' intervals on the same held-out rows."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rqr_jax.calibration.metrics import Measures
from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.reports.output import page, picture, plain, section
from rqr_jax.reports.subgroups import Subgroups, coverage_table, in_words, thirds
from rqr_jax.storage.atomic import FilePath, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_ROWS = 20
_MOST_DRAWN_ROWS = 400
_WORST_SHOWN = 3


def _shares(table: pd.DataFrame) -> pd.DataFrame:
    return table.map("{:.1%}".format, na_action="ignore")


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """``methods`` maps each name to its `Measures`, ours first; ours are also attributes, such as ``coverage``.

    ``by_subgroup`` and ``by_width`` hold each method's coverage. ``subgroups`` and ``by_period`` hold ours, with
    95% ranges that hold for all their rows at once. ``skipped`` rows had no response.
    """

    target: float
    skipped: int
    methods: dict[str, Measures]
    by_subgroup: pd.DataFrame
    subgroup_rows: pd.Series
    by_width: pd.DataFrame
    subgroups: pd.DataFrame  # The worst first, unless the columns were chosen.
    by_period: pd.DataFrame
    were_fitted: bool  # Whether the fit saw these rows.
    _is_searched: bool
    _sample: Floats  # Some responses, and our lower and upper ends for them.

    def __getattr__(self, name: str) -> object:
        if name not in Measures.__dataclass_fields__:
            raise AttributeError(name)
        return getattr(self._ours, name)

    @property
    def _ours(self) -> Measures:
        return next(iter(self.methods.values()))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(measures) for measures in self.methods.values()], index=list(self.methods))

    def _tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Coverage, and widths, in words."""
        coverage = {}
        widths = {}
        for name, m in self.methods.items():
            coverage[name] = {"coverage": f"{m.coverage:.1%} ± {m.coverage_error:.1%}", "verdict": m.verdict}
            coverage[name] |= {"below": f"{m.below:,}", "above": f"{m.above:,}", "crossed": f"{m.crossed:,}"}
            coverage[name]["worst subgroup"] = f"{self.by_subgroup[name].min():.1%}" if len(self.by_subgroup) else "-"
            coverage[name]["narrow to wide"] = " ".join("-" if np.isnan(x) else f"{x:.0%}" for x in self.by_width[name])
            widths[name] = {
                f"mean {self._width_name}": f"{m.mean_width:.5g}",
                "quartiles": ", ".join(f"{x:.4g}" for x in m.width_quartiles),
            }
            widths[name] |= {} if m.rqr_loss is None else {"RQR loss": f"{m.rqr_loss:.5g}"}
            widths[name]["interval score"] = f"{m.interval_score:.5g}"
        return pd.DataFrame(coverage).T, pd.DataFrame(widths).T

    @property
    def _is_one_sided(self) -> bool:
        return self._ours.rqr_loss is None

    @property
    def _width_name(self) -> str:
        return "margin" if self._is_one_sided else "width"

    def _breakdowns(self) -> dict[str, pd.DataFrame]:
        """Our coverage in parts of the rows, in words, under each table's heading."""
        tables = {"By period": self.by_period}
        if self._is_searched:
            tables[f"The worst of {len(self.subgroups):,} subgroups"] = self.subgroups.head(_WORST_SHOWN)
        else:
            tables["By subgroup"] = self.subgroups
        return {heading: in_words(table) for heading, table in tables.items() if len(table)}

    def _title(self) -> str:
        skipped = f" ({self.skipped:,} more had no response)" if self.skipped else ""
        kind = "bounds" if self._is_one_sided else "intervals"
        rows = "rows that were fitted, which flatters them" if self.were_fitted else "held-out rows"
        return f"{100 * self.target:g}% {kind} on {self._ours.rows:,} {rows}{skipped}"

    def __repr__(self) -> str:
        tables = [table.to_string() for table in self._tables()] if len(self.methods) > 1 else []
        summary = "\n\n".join([self._title(), *tables]) if tables else self._summary()
        breakdowns = [table.rename_axis(columns=name).to_string() for name, table in self._breakdowns().items()]
        return plain("\n\n".join([summary, *breakdowns]))

    def _summary(self) -> str:
        ours = self._ours
        least, most = ours.coverage_range
        quartiles = ", ".join(f"{x:.5g}" for x in ours.width_quartiles)
        return (
            f"{self._title()}\n"
            f"Coverage        {ours.coverage:.1%} (95% range {least:.1%} to {most:.1%}): {ours.verdict}\n"
            f"Misses          {ours.below:,} below, {ours.above:,} above\n"
            f"{self._width_name.capitalize():<16}mean {ours.mean_width:.5g}; quartiles {quartiles}\n"
            f"Interval score  {ours.interval_score:.5g}"
        )

    def to_json(self, path: FilePath | None = None) -> str:
        """Every figure as JSON text, which is also written to any ``path``."""
        methods = {
            name: asdict(measures)
            | {"by_subgroup": self.by_subgroup[name].to_dict(), "by_width": self.by_width[name].dropna().to_dict()}
            for name, measures in self.methods.items()
        }
        content = {"target": self.target, "skipped": self.skipped, "subgroup_rows": self.subgroup_rows.to_dict()}
        content |= {"were_fitted": self.were_fitted}
        content |= {"subgroups": self.subgroups.to_dict("index"), "by_period": self.by_period.to_dict("index")}
        return write_text(path, json.dumps(content | {"methods": methods}, indent=2) + "\n")

    def _draw_methods(self, figure: "Figure") -> None:
        coverage, width = figure.subplots(1, 2, sharey=True)
        for place, (name, m) in enumerate(self.methods.items()):
            colour = "C3" if m.verdict == "too low" else "0.45" if place else "C0"
            coverage.plot(m.coverage_range, [name, name], color=colour)
            coverage.plot(m.coverage, name, "o", color=colour)
            width.barh(name, m.mean_width, 0.6, color=colour)
        coverage.axvline(self.target, color="k", linestyle="--", linewidth=1)
        coverage.set(xlabel="coverage, with its 95% range", ylim=(len(self.methods) - 0.5, -0.5))
        width.set(xlabel=f"mean {self._width_name}")

    def _draw_intervals(self, figure: "Figure") -> None:
        finite = self._sample[np.isfinite(self._sample)]
        sample = np.clip(self._sample, finite.min(), finite.max())
        y, lower, upper = sample[:, np.argsort(sample[1:].sum(0))]
        ax = figure.subplots()
        places = np.arange(len(y))
        ax.vlines(places, lower, upper, color="C0", alpha=0.4)
        ax.scatter(places, y, 9, np.where((y < lower) | (y > upper), "C3", "0.15"), linewidths=0, zorder=3)
        ax.set(xlabel="rows, by the interval's midpoint", ylabel="response")

    def to_html(self, path: FilePath | None = None) -> str:
        """One self-contained page, which is also written to any ``path``. Its plot shows held-out responses."""
        subgroups = pd.concat([self.subgroup_rows.rename("rows"), _shares(self.by_subgroup)], axis=1)
        content = page(
            self._title(),
            section(
                "Coverage and width",
                "A method holds if the target lies in its coverage's 95% range, and is red if it falls short. Crossed "
                "rows had their ends in the wrong order before sorting. Lower losses and scores are better.",
                picture("Each method's coverage and mean width", (9, 1 + 0.3 * len(self.methods)), self._draw_methods),
                *self._tables(),
            ),
            section(
                "Our intervals", "Misses are red.", picture("Intervals and responses", (9, 3.4), self._draw_intervals)
            ),
            *(
                section(heading, "These 95% ranges allow for how many parts were looked at.", table)
                for heading, table in self._breakdowns().items()
            ),
            section("Coverage by width", "Thirds of each method's own widths.", _shares(self.by_width)),
            section("Coverage by subgroup", "A small subgroup's coverage varies widely by chance.", subgroups),
        )
        return write_text(path, content)


def _relative_widths(ends: Floats, measures: Measures) -> Floats:
    """Or a one-sided bound itself. Round-off must not split a constant width into thirds."""
    lower, upper = np.where(np.isinf(ends), 0, ends)
    return np.round((upper - lower) / (abs(measures.mean_width) or 1), 6)


def compare(
    y: Floats, ends: dict[str, Floats], target: float, parts: Subgroups, clusters: Indices, were_fitted: bool
) -> Report:
    """``ends`` maps each method, ours first, to its unsorted ends (2, rows)."""
    methods = {name: Measures.of(y, pair, target, clusters) for name, pair in ends.items()}
    seen = ~np.isnan(y)
    y = y[seen]
    ends = {name: np.sort(pair[:, seen], axis=0) for name, pair in ends.items()}
    hits = pd.DataFrame({name: (lower <= y) & (y <= upper) for name, (lower, upper) in ends.items()})
    fewest = _FEWEST_ROWS if parts.is_searched else 1
    groups = {name: rows[seen] for name, rows in parts.groups.items() if rows[seen].sum() >= fewest}
    periods = {name: rows[seen] for name, rows in parts.periods.items() if rows[seen].any()}
    ours = hits.iloc[:, 0].to_numpy()
    subgroups = coverage_table(ours, groups, clusters[seen], target)
    widths = {name: _relative_widths(pair, methods[name]) for name, pair in ends.items()}
    by_width = {name: hits[name].groupby(thirds(widths[name]), observed=False).mean() for name in ends}
    return Report(
        target=target,
        skipped=int(np.sum(~seen)),
        methods=methods,
        by_subgroup=pd.DataFrame([hits.to_numpy()[rows].mean(0) for rows in groups.values()], list(groups), list(ends)),
        subgroup_rows=pd.Series({name: int(rows.sum()) for name, rows in groups.items()}, dtype=object),
        by_width=pd.DataFrame(by_width),
        subgroups=subgroups.sort_values("most") if parts.is_searched else subgroups,
        by_period=coverage_table(ours, periods, clusters[seen], target),
        were_fitted=were_fitted,
        _is_searched=parts.is_searched,
        _sample=np.vstack([y, next(iter(ends.values()))])[:, :: -(-len(y) // _MOST_DRAWN_ROWS)],
    )
