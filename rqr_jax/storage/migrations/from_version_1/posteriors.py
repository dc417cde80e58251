"""Posteriors and checkpoints."""

import numpy as np

from rqr_jax.storage.migrations.from_version_1.rules import Rule, from_mapping, tagged
from rqr_jax.storage.tree import Node, record


def _gamma_law(pair: Node) -> Node:
    if pair is None:
        return None
    shape, rate = pair
    return record("gamma-law", shape=np.asarray(shape), rate=np.asarray(rate))


def _hmc_state(position: Node, rate_factor: Node, step_size: Node, age: Node, **point: Node) -> Node:
    """A warm-up that was cut short goes on tuning from the step size that it had reached."""
    log_step_size = np.log(step_size)
    tuning = record(
        "step-size-tuning",
        log_step_size=log_step_size,
        log_step_size_avg=log_step_size,
        step=(age + 1).astype(step_size.dtype),
        avg_error=np.zeros_like(step_size),
        mu=log_step_size,
    )
    return record(
        "hmc-state",
        position=position,
        point=record("hmc-point", **point),
        rate_factor=rate_factor,
        step_size=step_size,
        age=age,
        tuning=tuning,
    )


def _state(mapping: Node) -> Node:
    """Version 1 did not say which kernel a state was of, but each has a field that no other does."""
    fields = mapping["dict"]
    if "converged" in fields:
        return record("descent", converged=fields["converged"], energies=fields.get("energies"))
    if "z" in fields:
        return _hmc_state(**fields)
    tags = {"inverse_mass": "nuts-state", "local_variances": "horseshoe-state", "states": "path-state"}
    return record(next((tag for name, tag in tags.items() if name in fields), "gibbs-state"), **fields)


def _draws(mapping: Node) -> Node:
    """A field that a sampler did not have was left out."""
    fields = mapping["dict"]
    if "position" in fields:
        return record("static-draws", **dict.fromkeys(["global_variance", "rate_factor", "diverging"]) | fields)
    optional = ["states", "last_W", "scales", "half_width", "rate_factor", "diverging"]
    return record("dynamic-draws", **dict.fromkeys(optional) | fields)


def _gaussian(tuning: Node) -> Node:
    fields = tuning["dict"]
    if "factor" in fields:
        return record("variational-fit", mean=fields["position"][:, 0, 0], factor=fields["factor"][:, 0, 0])
    return record("hmc-guide", **fields) if fields else None


def _chains(state: Node, draws: Node, tuning: Node, **same: Node) -> Node:
    return record("chains", state=_state(state), draws=_draws(draws), gaussian=_gaussian(tuning), **same)


def _rows(grid: Node, rate_prior: Node, **same: Node) -> Node:
    return record(
        "targets",
        tilt_labels=grid["dict"].get("tilt"),
        rate_labels=grid["dict"].get("rate"),
        rate_prior=_gamma_law(rate_prior),
        tilt_scale=None,
        request=None,
        winsorized=None,
        restraint=record("restraint", stiffness=0.0, tilt_share=1.0),
        **same,
    )


def _coordinates(shrinkage: Node, prior_mean: Node, prior_precision: Node, **same: Node) -> Node:
    if shrinkage is not None:
        shrinkage = record("shrinkage", **{"slab_df": None} | shrinkage["dict"])
    location = record("gaussian-law", mean=prior_mean, precision=prior_precision)
    prior = record("root-prior", location=location, half_width=None)
    return record("coordinates", shrinkage=shrinkage, prior=prior, **same)


def _path_prior(scale_prior: Node, **same: Node) -> Node:
    return record(
        "path-prior",
        scale_prior=_gamma_law(scale_prior),
        state_names=[f"state {state}" for state in range(len(same["m0"]))],
        covariate_names=None,
        half_width=None,
        to_states=None,
        **same,
    )


def _checks(**same: Node) -> Node:
    return record("checks", ess_bulk=np.nan, ess_tail=np.nan, **same)


def _static_posterior(rows: Node, **same: Node) -> Node:
    return record("static-posterior", targets=rows, has_default_prior=False, **same)


def _dynamic_posterior(rows: Node, setup: Node, discount_settings: Node, **same: Node) -> Node:
    discount = from_mapping("discount", discount_settings) if discount_settings["dict"] else None
    return record("dynamic-posterior", targets=rows, problem=setup, recipe=None, discount=discount, **same)


def _run(digest: str, progress: Node) -> Node:
    if progress is not None:
        slots_done, state, draws = progress
        progress = record("run-progress", slots_done=slots_done, state=_state(state), draws=_draws(draws))
    return record("run", digest=digest, progress=progress)


def _checkpoint(runs: Node) -> Node:
    return record("checkpoint", runs=[_run(*run) for run in runs], is_from_first_release=True)


RULES: dict[str, Rule] = {
    "Chains": _chains,
    "Checkpoint": _checkpoint,
    "Checks": _checks,
    "Coordinates": _coordinates,
    "DynamicPosterior": _dynamic_posterior,
    "PathPrior": _path_prior,
    "Rows": _rows,
    "Schedule": tagged("schedule"),
    "Setup": tagged("dynamic-problem", pilot_components="gaussian_components"),
    "StaticPosterior": _static_posterior,
}
