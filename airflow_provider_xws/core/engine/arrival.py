"""A completion, on its way from a job's runs into a replay."""

from typing import NamedTuple

from airflow_provider_xws.core.model.firing import Completion

NO_RUN = Completion(0, 0, 0, "", "")


class Arrival(NamedTuple):
    """A matching completion. Arrivals sort in the order of replay."""

    new: bool  # False for a reusable one from before the arming, which is held but closes nothing
    end_ms: int
    position: int  # of its target
    completion: Completion
    group: str | None
    value: str = ""  # if it has no group: see `Barrier.why_ungrouped`

    @property
    def is_order(self) -> bool:
        return self.completion is NO_RUN
