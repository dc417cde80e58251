"""Pictures of a formula model: its interval against a variable, and one term's effect on both ends."""

from typing import TYPE_CHECKING

import numpy as np

from rqr_jax.core.arrays import Floats, Indices
from rqr_jax.inference.root_draws import ENDS
from rqr_jax.reports.plots import draw_ends, draw_responses, legend_above, plain_text
from rqr_jax.zoo.effects import Axis, MovedResponses
from rqr_jax.zoo.formula.table import Table

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_END_COLOURS = {"lower": "C0", "upper": "C1"}
# Red is kept for the responses outside the interval.
_LEVEL_COLOURS = ("C0", "C1", "C2", "C4", "C5", "C6", "C8", "C9")
_BARS_WIDTH = 0.7
_MOST_TICKS = 40
_MOST_LEGEND_ENTRIES = 10


def _label_levels(ax: "Axes", labels: np.ndarray) -> None:
    shown = np.arange(len(labels) if len(labels) <= _MOST_TICKS else 0)
    texts = [plain_text(label) for label in labels[shown]]
    ax.set_xticks(shown, texts, rotation=90 if sum(map(len, texts)) > 60 else 0)


def _draw_bars(ax: "Axes", places: Floats, summaries: "xr.Dataset", end: str, colour: str, label: str | None) -> None:
    ax.vlines(places, summaries[f"{end}_low"], summaries[f"{end}_high"], color=colour, alpha=0.6)
    ax.plot(places, summaries[end], "o", color=colour, markersize=4 if len(places) <= _MOST_TICKS else 2, label=label)


def _nearest(axis: Axis, table: Table) -> Indices:
    """Each row's place along the axis."""
    ((name, column),) = axis.columns.items()
    return np.searchsorted(column.values[:-1] + np.diff(column.values) / 2, table.columns[name].values)


def draw_interval(ax: "Axes", axes: list[Axis], interval: "xr.Dataset", responses: MovedResponses) -> None:
    """Along the first axis, and for each level of any second. A level's curve spans only its own responses."""
    first, *by = axes
    count = len(by[0].labels) if by else 1
    place = _nearest(first, responses.table)
    level = _nearest(by[0], responses.table) if by else np.zeros_like(place)
    bar_width = _BARS_WIDTH / count
    shifts = bar_width * (np.arange(count) - (count - 1) / 2)
    for shown in np.unique(level):
        own = interval.isel({by[0].name: shown}) if by else interval
        colour = _LEVEL_COLOURS[shown % len(_LEVEL_COLOURS)]
        label = plain_text(by[0].labels[shown]) if by else f"{100 * interval.coverage:g}% interval"
        seen = np.unique(place[level == shown])
        if first.is_discrete:
            own = own.isel({first.name: seen})
            ax.bar(seen + shifts[shown], own.width, bar_width, own.lower, color=colour, alpha=0.15, label=label)
            for end in ENDS:
                _draw_bars(ax, seen + shifts[shown], own, end, colour, None)
        else:
            span = slice(seen[0], seen[-1] + 1)
            band_label = None if by else "credible band of each end"
            draw_ends(ax, first.labels[span], own.isel({first.name: span}), colour, label, band_label)
    if first.is_discrete:
        x = place + shifts[level] + bar_width * np.random.default_rng(0).uniform(-0.4, 0.4, len(place))
        _label_levels(ax, first.labels)
    else:
        (name,) = first.columns
        x = responses.table.columns[name].values
    draw_responses(ax, x, responses.y, responses.is_outside)
    ax.use_sticky_edges = False
    ax.set(xlabel=plain_text(first.name))
    if count <= _MOST_LEGEND_ENTRIES:
        legend_above(ax, columns=6)


def _draw_surface(ax: "Axes", first: Axis, second: Axis, effect: "xr.Dataset") -> None:
    for end, colour in _END_COLOURS.items():
        lines = ax.contour(
            first.labels,
            second.labels,
            effect[end].transpose(second.name, first.name),
            colors=colour,
            linewidths=1,
            linestyles="solid",
        )
        ax.clabel(lines, fontsize=7)
        ax.plot([], [], color=colour, label=f"{end} end")
    ax.set(ylabel=plain_text(second.name))


def _draw_curves(ax: "Axes", along: Axis, by: Axis | None, effect: "xr.Dataset") -> None:
    for level in range(1 if by is None else len(by.labels)):
        own = effect if by is None else effect.isel({by.name: level})
        for end, end_colour in _END_COLOURS.items():
            colour = end_colour if by is None else f"C{level}"
            label = f"{end} end" if by is None else f"{plain_text(by.labels[level])}, {end}"
            ax.plot(along.labels, own[end], "-" if end == "upper" else "--", color=colour, label=label)
            ax.fill_between(along.labels, own[f"{end}_low"], own[f"{end}_high"], color=colour, alpha=0.2, linewidth=0)


def _draw_levels(ax: "Axes", axes: list[Axis], effect: "xr.Dataset") -> None:
    """Many levels go in the order of their effects."""
    cells = effect.stack(cell=[axis.name for axis in axes])
    labels = np.array([":".join(map(str, cell)) for cell in cells.cell.values])
    order = np.argsort(cells.midpoint.values) if len(labels) > _MOST_LEGEND_ENTRIES else np.arange(len(labels))
    for (end, colour), shift in zip(_END_COLOURS.items(), (-0.12, 0.12), strict=True):
        _draw_bars(ax, np.arange(len(labels)) + shift, cells.isel(cell=order), end, colour, f"{end} end")
    _label_levels(ax, labels[order])


def draw_effect(ax: "Axes", name: str, axes: list[Axis], effect: "xr.Dataset", is_of_groups: bool) -> None:
    """An axis that the picture has no room for is held at its middle."""
    numeric = [] if is_of_groups else [axis for axis in axes if not axis.is_discrete][:2]
    discrete = [axis for axis in axes if axis.is_discrete][: {0: len(axes), 1: 1, 2: 0}[len(numeric)]]
    shown = [axis.name for axis in numeric + discrete]
    effect = effect.isel({axis.name: len(axis.labels) // 2 for axis in axes if axis.name not in shown})
    ax.set(xlabel=plain_text(shown[0] if numeric else ":".join(shown)), ylabel=plain_text(f"effect of {name}"))
    if len(numeric) == 2:
        _draw_surface(ax, numeric[0], numeric[1], effect)
    elif numeric:
        _draw_curves(ax, numeric[0], discrete[0] if discrete else None, effect)
    else:
        _draw_levels(ax, discrete, effect)
    if len(ax.get_legend_handles_labels()[0]) <= _MOST_LEGEND_ENTRIES:
        legend_above(ax)
