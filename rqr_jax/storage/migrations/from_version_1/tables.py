"""Table models, with their encoders and learners, and reservoirs."""

from rqr_jax.storage.migrations.from_version_1.rules import Rule, from_mapping, response_scale, standardization, tagged
from rqr_jax.storage.tree import Node, record


def _number_column(is_date: bool, centre: float, usual: Node, habit: Node, **same: Node) -> Node:
    return record(
        "number-column",
        is_date=is_date,
        median=centre,
        usual_range=usual,
        decimal_mark=None if is_date else habit,
        day_first=habit if is_date else None,
        **same,
    )


def _network(ramp_ends: Node, layers: Node, **same: Node) -> Node:
    starts, ends = ramp_ends
    layers = [record("dense-layer", weights=weights, bias=bias) for weights, bias in layers]
    return record("network", ramp_starts=starts, ramp_ends=ends, layers=layers, **same)


def _cross_pilot(
    columns: Node,
    centres: Node,
    sds: Node,
    log: Node,
    level: float,
    unit: float,
    ranges: Node,
    knots: Node,
    noise: Node,
    **same: Node,
) -> Node:
    _, log_scale_range, lean_range = ranges.T  # Nothing read the range of the mean.
    mean_knots, log_scale_knots = knots
    return record(
        "ensemble",
        inputs=record("learner-inputs", columns=columns, standardization=standardization(centres, sds)),
        response_scale=response_scale(log, level, unit),
        log_scale_range=log_scale_range,
        lean_range=lean_range,
        mean_knots=mean_knots,
        log_scale_knots=log_scale_knots,
        residual_quantiles=noise,
        trend=None,
        subjects=None,
        **same,
    )


def _readout(posterior: Node, choice: Node, tilt: float, floor: float) -> Node:
    """A flag told a band from roots."""
    if choice["is_band"]:
        return record("band-readout", half_width=choice["stretch"], parallel_roots=posterior)
    form = record("root-form", stiffness=choice["stiffness"], slope=choice["slope"])
    return record("root-readout", posterior=posterior, form=form, tilt=tilt, floor=floor, stretch=choice["stretch"])


def _level(**same: Node) -> Node:
    return record("level", unknown_allowance=None, drift=0.0, **same)


def _table_model(parameters: Node, row_counts: Node, levels: Node, support: Node, **same: Node) -> Node:
    """Its intervals were always trimmed, so the release lies beyond every stored stretch."""
    by_level = (level["fields"] for level in levels)
    calibrations = [one for level in by_level for one in (level["calibration"], *level["by_group"]["dict"].values())]
    release = 3 * max(1, *(calibration["fields"]["above"] for calibration in calibrations))
    return record(
        "table-model",
        settings=record("table-settings", **parameters["dict"], clusters=None, time=None, side="both"),
        row_counts=from_mapping("row-counts", row_counts),
        target=None,
        levels=levels,
        support=record("support", **support, atoms=[], snaps=False, release=release),
        extrapolation=None,
        timeline=None,
        identifier=None,
        known_subjects=None,
        fitted_rows=None,
        **same,
    )


def _reservoir(parameters: Node, centre: Node, scale: Node, **same: Node) -> Node:
    settings = from_mapping("reservoir-settings", parameters)
    return record("reservoir", settings=settings, standardization=standardization(centre, scale), **same)


RULES: dict[str, Rule] = {
    "Additive": tagged("additive"),
    "Calibration": tagged("calibration"),
    "CategoryColumn": tagged("category-column"),
    "Choice": dict,  # Its fields go into its readout.
    "CrossPilot": _cross_pilot,
    "Encoder": tagged("encoder"),
    "FoldPilot": lambda **fields: record("fold-models", **fields, size_power=1.0),
    "Level": _level,
    "LinearFeatures": tagged("linear-features"),
    "LogScale": tagged("log-scale"),
    "Network": _network,
    "NumberColumn": _number_column,
    "Readout": _readout,
    "Reservoir": _reservoir,
    "Support": dict,  # Its model completes it.
    "TableModel": _table_model,
    "Trees": tagged("trees"),
}
