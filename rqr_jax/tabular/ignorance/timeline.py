"""How far a row lies after the fit, which sets its allowance for drift."""

from typing import NamedTuple

import numpy as np

from rqr_jax.core.arrays import Floats
from rqr_jax.storage.records import storable

# Even the next row has this much, as a share of the fitted span: it has no later neighbours to learn from.
_FIRST_STEP = 0.1


@storable("timeline")
class Timeline(NamedTuple):
    """The ``column`` of times is at ``place`` in the design. The fit's run from the ``first`` to the ``last``.

    Times are measured in the whole fit's ``span``, which a rehearsal shares.
    """

    column: str
    place: int
    first: float
    last: float
    span: float

    def horizons(self, X: Floats) -> Floats:
        """0 for a row that is no later than the fit. They grow as the error of a straight line through a curve does."""
        times = X[:, self.place]
        ahead = (times - self.last) / self.span
        return np.where(ahead > 0, (_FIRST_STEP + ahead) * (times - self.first) / self.span, 0)
