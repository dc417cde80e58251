"""The names that a formula's terms have as NumPyro sites."""

import numpy as np

from rqr_jax.inference.additive.prior import OFFSETS
from rqr_jax.inference.additive.sites import Site
from rqr_jax.zoo.formula.predictor import Predictor
from rqr_jax.zoo.formula.rows import FormulaRows

WIDTH_PREFIX = "width: "

_OFFSET_SITE = Site(name="offsets", shape=(OFFSETS,))


def _by_block(predictor: Predictor) -> list[list[Site]]:
    prefix = WIDTH_PREFIX * predictor.on_width
    sizes = np.bincount(predictor.owner).tolist()
    dense = [Site(name=prefix + term.name, shape=(size,)) for term, size in zip(predictor.terms, sizes, strict=True)]
    groups = ([Site(name=prefix + term.name, shape=(len(term.levels), len(term.labels)))] for term in predictor.groups)
    return [dense if predictor.on_width else [*dense, _OFFSET_SITE], *groups]


def sites_of(rows: FormulaRows) -> tuple[Site, ...]:
    """In the order of a position."""
    blocks = _by_block(rows.midpoint) + _by_block(rows.width)
    return tuple(site for place in rows.designs.block_order for site in blocks[place])
