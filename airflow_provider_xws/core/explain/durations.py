"""When something will probably end, from how long it has taken before.

Durations are taken to be log-logistic, which has the long tail of real jobs, and a median that is easy to update for a
run that is still going. A run that is past all that is usual is expected to overrun by as much again.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple, Self

# A run is at risk once its chance to end in time is below this. More gives earlier alerts, and more false ones.
LEAST_CHANCE = 0.05
_LEAST_SPREAD = 0.02
_USUAL_SPREADS = 5  # all but 1 run in 150 is within so many


class Durations(NamedTuple):
    median_ms: int
    spread: float  # the scale of their logarithms

    @classmethod
    def of(cls, durations_ms: Sequence[int]) -> Self:
        median_ms = max(round(median(durations_ms)), 1)
        deviation = median(abs(math.log(max(each, 1) / median_ms)) for each in durations_ms)
        return cls(median_ms, max(deviation / math.log(3), _LEAST_SPREAD))

    def expected_ms(self, elapsed_ms: int = 0) -> int:
        """The whole duration of a run that has lasted that long. Half of such runs are quicker."""
        scale = max(self.median_ms, elapsed_ms)  # which keeps the powers small
        odds = self._power(self.median_ms / scale) + 2 * self._power(max(elapsed_ms, 0) / scale)
        return round(max(scale * math.pow(odds, self.spread), 2 * elapsed_ms - self._longest_ms))

    @property
    def shortest_ms(self) -> int:
        """Only `LEAST_CHANCE` of all runs are quicker."""
        return round(self.median_ms * math.pow(LEAST_CHANCE / (1 - LEAST_CHANCE), self.spread))

    def at_risk_after_ms(self, allowed_ms: int) -> int | None:
        """After how long a run is at risk of taking more than is allowed. None if it is from its start."""
        if allowed_ms <= self.shortest_ms:
            return None
        odds = 1 - LEAST_CHANCE - LEAST_CHANCE * self._power(self.median_ms / allowed_ms)
        return round(min(allowed_ms * math.pow(max(odds, 0), self.spread), (allowed_ms + self._longest_ms) / 2))

    @property
    def _longest_ms(self) -> float:
        return self.median_ms * math.exp(_USUAL_SPREADS * self.spread)

    def _power(self, ratio: float) -> float:
        return math.pow(ratio, 1 / self.spread)
