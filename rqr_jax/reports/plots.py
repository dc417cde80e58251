"""Pictures of a fit, and of a law. Each draws on the Matplotlib axes ``ax``, or on new ones, and returns them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rqr_jax import population
from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.core.checks import PLACEMENTS, as_finite, one_or_each
from rqr_jax.inference.posterior import Posterior
from rqr_jax.population.windows import LawLike

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_COLOURS = {"mean-preserving": "C0", "equal-tailed": "C1", "shortest": "C2"}


def _stacked_axes(width: float, height: float, rows: int) -> np.ndarray:
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(rows, figsize=(width, height), layout="constrained", sharex=True, squeeze=False)
    return axes.ravel()


def new_axes(width: float, height: float) -> "Axes":
    (ax,) = _stacked_axes(width, height, rows=1)
    return ax


def legend_above(ax: "Axes", columns: int = 4) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, scatterpoints=3)


def draw_responses(ax: "Axes", x: np.ndarray, y: Floats, outside: Mask) -> None:
    size = float(np.clip(4000 / len(y), 2, 12))
    ax.scatter(x[~outside], y[~outside], size, "0.25", linewidths=0, label="inside", zorder=3)
    ax.scatter(x[outside], y[outside], 1.5 * size, "C3", linewidths=0, label="outside", zorder=3)


def draw_ends(
    ax: "Axes", x: np.ndarray, interval: "xr.Dataset", colour: str, label: str, band_label: str | None
) -> None:
    ax.fill_between(x, interval.lower, interval.upper, color=colour, alpha=0.15, linewidth=0, label=label)
    for end, own_label in {"lower": band_label, "upper": None}.items():
        ax.plot(x, interval[end], color=colour, linewidth=1)
        if f"{end}_low" in interval:
            band = interval[f"{end}_low"], interval[f"{end}_high"]
            ax.fill_between(x, *band, color=colour, alpha=0.4, linewidth=0, label=own_label)


def plain_text(text: object) -> str:
    """Matplotlib would read text between two dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def grid_member(interval: "xr.Dataset", **wanted: float | None) -> "xr.Dataset":
    for name, value in wanted.items():
        if name in interval.dims:
            if value is None:
                raise ValueError(f"This is a grid, so pass {name}=, one of {interval[name].values.round(6).tolist()}.")
            interval = interval.isel({name: int(np.argmin(np.abs(interval[name].values - value)))})
    return interval


def plot_band(
    post: Posterior,
    x: ArrayLike | None = None,
    *,
    tilt: float | None = None,
    rate: float | None = None,
    credibility: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """The interval over the fitted rows, with a credible band around each end.

    Rows go in their own order, or by ``x``, which has one value per row. For a grid, ``tilt`` and ``rate`` pick the
    nearest member.
    """
    interval = grid_member(post.interval(credibility=credibility), tilt=tilt, rate=rate)
    y = post.targets.y
    places = interval.row.values if x is None else one_or_each("x", as_finite("x", x), len(y))
    order = np.argsort(places, kind="stable")
    interval = interval.isel(row=order)
    places = places[order]
    ax = ax or new_axes(10, 4)
    name = f"{100 * post.coverage:g}% interval" + ("" if post.exact else " (not exact)")
    draw_ends(ax, places, interval, "C0", name, band_label=f"{100 * credibility:g}% credible band of each end")
    y = y[order]
    draw_responses(ax, places, y, (y < interval.lower.values) | (y > interval.upper.values))
    ax.margins(x=0)
    ax.set(xlabel=getattr(x, "name", None) or "")
    legend_above(ax)
    return ax


class _TiltPath(NamedTuple):
    """Both ends at each tilt, and the tilts to mark by their placements' names."""

    tilts: Floats
    lower: Floats
    upper: Floats
    marks: dict[str, float]


def _law_path(dist: LawLike, coverage: float) -> _TiltPath:
    profile = population.width_profile(dist, coverage, 201)
    inner = slice(1, -1)  # The outermost windows may be infinite.
    marks = {name: population.recovery_tilt(dist, coverage, name) for name in PLACEMENTS}
    return _TiltPath(tilts=profile.tilt[inner], lower=profile.lower[inner], upper=profile.upper[inner], marks=marks)


def _grid_path(post: Posterior, X: ArrayLike | None, rate: float | None) -> _TiltPath:
    if post.targets.tilt_labels is None:
        raise ValueError("A tilt path needs a grid. Fit with tilts=[...].")
    fitted = grid_member(post.interval(), rate=rate).sortby("tilt")
    shown = (fitted if X is None else grid_member(post.interval(X), rate=rate).sortby("tilt")).mean("row")
    residuals = post.targets.y - grid_member(fitted, tilt=0.0).midpoint.values
    skewness = population.skewness(residuals)
    sd = float(np.nanstd(residuals))
    anchors = {name: sd * population.cornish_fisher_tilt(skewness, post.coverage, name) for name in PLACEMENTS}
    return _TiltPath(tilts=shown.tilt.values, lower=shown.lower.values, upper=shown.upper.values, marks=anchors)


def plot_tilt_path(
    source: Posterior | LawLike,
    X: ArrayLike | None = None,
    *,
    coverage: float = 0.9,
    rate: float | None = None,
    ax: "Sequence[Axes] | np.ndarray | None" = None,
) -> "Sequence[Axes] | np.ndarray":
    """Both ends, and below them the width, against the tilt. ``ax`` is a pair of axes.

    ``source`` is a grid, averaged over its rows or those of ``X`` and marked with its residuals' Cornish–Fisher
    anchors; or a distribution or sample, at this ``coverage`` and marked with its exact tilts.
    """
    is_grid = isinstance(source, Posterior)
    path = _grid_path(source, X, rate) if isinstance(source, Posterior) else _law_path(source, coverage)
    ends, widths = ax = _stacked_axes(7, 5.5, rows=2) if ax is None else ax
    ends.fill_between(path.tilts, path.lower, path.upper, color="0.9")
    for panel, values in [(ends, path.lower), (ends, path.upper), (widths, path.upper - path.lower)]:
        panel.plot(path.tilts, values, color="0.2", marker="o" if is_grid else "", markersize=3)
    for name, tilt in {"mean-preserving": 0.0, **path.marks}.items():
        label = f"{name} anchor" if is_grid and name in path.marks else name
        ends.axvline(tilt, color=_COLOURS[name], linestyle="--", label=label)
        widths.axvline(tilt, color=_COLOURS[name], linestyle="--")
    ends.set(ylabel="lower and upper end")
    widths.set(xlabel="tilt", ylabel="width")
    legend_above(ends)
    return ax


def plot_placements(dist: LawLike, coverage: float = 0.9, *, ax: "Axes | None" = None) -> "Axes":
    """The three intervals of one content, under the density of a ``scipy.stats`` distribution or a sample."""
    ax = ax or new_axes(7, 4)
    if hasattr(dist, "pdf"):
        values = np.linspace(*population.window(dist, max(0.998, (1 + coverage) / 2), "equal-tailed"), 400)
        ax.fill_between(values, dist.pdf(values), color="0.85")
    else:
        ax.hist(np.asarray(dist, float), bins="rice", density=True, color="0.85")
    _, top = ax.get_ylim()
    for place, (name, colour) in enumerate(_COLOURS.items(), start=1):
        lower, upper = population.window(dist, coverage, name if name in PLACEMENTS else 0.0)
        height = -0.07 * place * top
        label = f"{name}, width {upper - lower:.3g}"
        ax.plot([lower, upper], [height, height], color=colour, linewidth=4, solid_capstyle="butt", label=label)
        ax.vlines([lower, upper], height, top, color=colour, linewidth=0.7, linestyle=":")
    ax.set(ylabel="density", yticks=[tick for tick in ax.get_yticks() if 0 <= tick <= top], ylim=(-0.27 * top, top))
    ax.legend(title=f"{100 * coverage:g}% intervals", frameon=False)
    return ax
