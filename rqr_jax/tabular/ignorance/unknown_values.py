"""The allowance for a blank, a rare category or a new one, which the features take for a typical value."""

from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rqr_jax.calibration.conformal import Shares
from rqr_jax.core.arrays import Floats, Mask
from rqr_jax.data.columns import CategoryColumn, labels
from rqr_jax.tabular.features import Features
from rqr_jax.tabular.ignorance.probe import Probe
from rqr_jax.tabular.readout.fitting import Readout
from rqr_jax.tabular.readout.problem import LabelledRows

_LIKELY_SCORES = 40
# A new level may lie beyond the few that were seen: 1 + this/levels is about Student's factor.
_FEW_LEVELS = 3.0


def _responses(readout: Readout, features: Features, scores: Floats) -> Floats:
    """Shaped (scores, rows)."""
    intervals = readout.intervals(features.X)
    return features.responses(intervals.midpoint + scores[:, None] * intervals.half_width)


class UnknownValues(NamedTuple):
    """The probe's rows as they are, and with each used column ``blanked`` in turn."""

    probe: Probe
    unknown: Mask  # Of the learning rows.
    actual: Features
    blanked: dict[int, Features]

    @classmethod
    def probed(cls, probe: Probe, unknown: Mask, skipped: str | None) -> Self:
        used = [index for index, column in enumerate(probe.encoder.columns) if column.names and column.name != skipped]
        answers = probe.answers(chain([probe.learning.take(probe.rows)], map(probe.blanked, used)))
        actual = next(answers)
        blanked = dict(zip(used, answers, strict=True))
        return cls(probe=probe, unknown=unknown, actual=actual, blanked=blanked)

    def _share_needed(self, column: int, misses: Floats, allowance: Floats, coverage: float) -> float:
        """Where the fit saw many unknown values, its own scale has allowed for them, in whole or in part."""
        rows = np.flatnonzero(self.unknown[:, column])
        values = self.probe.learning.table.iloc[rows, column]
        is_category = isinstance(self.probe.encoder.columns[column], CategoryColumn)
        clusters = pd.factorize(labels(values))[0] if is_category else None
        needed = np.max(misses[:, rows] / (allowance[:, None] + 1e-9 * np.abs(misses).max() + 1e-300), axis=0)
        return float(np.clip(Shares.of(np.ones(len(rows)), clusters).rank_statistic(needed, coverage), 0, 1))

    def allowances(self, readout: Readout, rows: LabelledRows, coverage: float) -> Floats:
        """(2, columns): how far each end must move to hold the responses that the true values would make likely."""
        scores = readout.intervals(rows.features.X).scores(rows.residuals)
        likely = np.quantile(scores, (np.arange(_LIKELY_SCORES) + 0.5) / _LIKELY_SCORES)
        responses = _responses(readout, self.actual, likely)
        tails = np.quantile(likely, [(1 - coverage) / 2, (1 + coverage) / 2])

        def shortfalls(features: Features) -> Floats:
            lower, upper = _responses(readout, features, tails)
            return np.quantile([lower - responses, responses - upper], (1 + coverage) / 2, axis=(1, 2))

        lower, upper = _responses(readout, rows.features, tails)
        misses = np.stack([lower - rows.y, rows.y - upper])
        usual = shortfalls(self.actual)
        allowances = np.zeros((2, len(self.probe.encoder.columns)))
        for index, features in self.blanked.items():
            allowance = np.maximum(shortfalls(features) - usual, 0)
            if isinstance(column := self.probe.encoder.columns[index], CategoryColumn):
                allowance *= 1 + _FEW_LEVELS / len(column.levels)
            allowances[:, index] = allowance * self._share_needed(index, misses, allowance, coverage)
        return allowances
