"""Pictures of a formula model: its interval against a variable, and one term's effect on both ends."""

from typing import TYPE_CHECKING

import numpy as np

from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.inference.root_draws import ENDS
from rqr_jax.reports.plots import draw_ends, draw_responses, legend_above, plain_text
from rqr_jax.zoo.effects import Axis

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_END_COLOURS = {"lower": "C0", "upper": "C1"}
_MOST_TICKS = 40
_MOST_LEGEND_ENTRIES = 10


def _label_levels(ax: "Axes", labels: np.ndarray) -> None:
    shown = np.arange(len(labels) if len(labels) <= _MOST_TICKS else 0)
    texts = [plain_text(label) for label in labels[shown]]
    ax.set_xticks(shown, texts, rotation=90 if sum(map(len, texts)) > 60 else 0)


def _draw_bars(ax: "Axes", places: Floats, summaries: "xr.Dataset", end: str, colour: str, label: str | None) -> None:
    ax.vlines(places, summaries[f"{end}_low"], summaries[f"{end}_high"], color=colour, alpha=0.6)
    ax.plot(places, summaries[end], "o", color=colour, markersize=4 if len(places) <= _MOST_TICKS else 2, label=label)


def draw_interval(
    ax: "Axes", axes: list[Axis], interval: "xr.Dataset", x: np.ndarray, y: Floats, is_outside: Mask
) -> None:
    """Along the first axis, and for each level of any second. ``x`` and ``y`` are the responses to show."""
    first, *by = axes
    levels = [interval.isel({by[0].name: level}) for level in range(len(by[0].labels))] if by else [interval]
    for level, own in enumerate(levels):
        # Red is for the responses outside.
        colour = f"C{(0, 1, 2, 4, 5, 6, 8, 9)[level % 8]}"
        label = plain_text(by[0].labels[level]) if by else f"{100 * interval.coverage:g}% interval"
        if first.is_discrete:
            places = np.arange(len(first.labels)) + 0.7 * ((level + 0.5) / len(levels) - 0.5)
            ax.bar(places, own.width, 0.7 / len(levels), own.lower, color=colour, alpha=0.15, label=label)
            for end in ENDS:
                _draw_bars(ax, places, own, end, colour, None)
        else:
            draw_ends(ax, first.labels, own, colour, label, band_label=None if by else "credible band of each end")
    if first.is_discrete:
        order = np.argsort(first.labels)
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(x))
        x = order[np.searchsorted(first.labels, x, sorter=order)] + jitter
        _label_levels(ax, first.labels)
    draw_responses(ax, x, y, is_outside)
    ax.use_sticky_edges = False
    ax.set(xlabel=plain_text(first.name))
    if len(levels) <= _MOST_LEGEND_ENTRIES:
        legend_above(ax, columns=6)


def _draw_surface(ax: "Axes", first: Axis, second: Axis, effect: "xr.Dataset") -> None:
    for end, colour in _END_COLOURS.items():
        lines = ax.contour(
            first.labels, second.labels, effect[end].transpose(second.name, first.name), colors=colour, linewidths=1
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
