"""One barrier in the list: where it lives, what it last reported, and its status."""

from collections.abc import Iterable
from dataclasses import dataclass

from airflow_provider_xws.core.explain.advice import WAITS_FOR_A_START, step_after_giving_up
from airflow_provider_xws.core.model.report import Cause, JobReport, Report
from airflow_provider_xws.core.view.chains import Chain
from airflow_provider_xws.core.view.status import STATUSES, BarrierView, Facts

NAME_HELP = "an asset's name, or DAG/TASK of a sensor or a claim"


@dataclass(frozen=True, slots=True)
class Sensor:
    """The task instance that waits, or that waited last."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    state: str | None
    ended_ms: int | None
    trigger_id: int | None
    dag_run_id: int  # higher for a later DAG run


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # of the asset, or DAG/TASK
    dag_ids: tuple[str, ...]
    sensor: Sensor | None  # None for an asset
    at_ms: int  # when it was listed
    facts: Facts
    view: BarrierView
    has_left: bool = False  # no DAG or DAG run has it any more, and only its receipts are left
    is_past: bool = False  # of a DAG run that a later one has replaced in the list
    is_taken_over: bool = False  # it is past, and has left its cursor to that later DAG run
    # Both are filled in by `with_chains`:
    chains: tuple[Chain, ...] = ()  # one for each of its jobs that another barrier launches
    holds_up: tuple[str, ...] = ()  # the barriers that wait for what it launches

    @property
    def kind(self) -> str:
        return "sensor" if self.sensor else "asset"

    @property
    def report(self) -> Report | None:
        return self.facts.report

    @property
    def jobs(self) -> tuple[JobReport, ...]:
        return self.report.jobs if self.report else ()

    @property
    def next_step(self) -> str:
        """For a sensor that has given up, beyond what its jobs need."""
        if self.is_taken_over or not (self.sensor and self.facts.has_given_up):
            return ""
        return step_after_giving_up(self.sensor.task_id, self.sensor.run_id)

    @property
    def own_note(self) -> str:
        """For where its failures are shown in full, which its note would only repeat."""
        return self.view.note if self.facts.has_clash or not self.facts.failures else ""

    def chain_of(self, label: str, cause: Cause) -> Chain | None:
        """None unless another barrier has to launch that job."""
        return next((each for each in self.chains if each.job == label), None) if cause in WAITS_FOR_A_START else None

    @property
    def holding_chains(self) -> list[Chain]:
        return [chain for job in self.jobs if (chain := self.chain_of(job.label, job.cause))]

    @property
    def satisfied(self) -> int:
        return sum(job.cause == "satisfied" for job in self.jobs)

    @property
    def opened_ms(self) -> int | None:
        return self.report.opened_ms if self.report else None


def latest_of(entries: Iterable[Entry]) -> Entry:
    """A sensor has an entry for each DAG run in which it waits. The arguments of the latest count."""
    return max(entries, key=lambda each: each.sensor.dag_run_id if each.sensor else 0)


def by_urgency(entries: Iterable[Entry]) -> list[Entry]:
    """The longest stuck first."""

    def urgency(entry: Entry) -> tuple[bool, int, int, str]:
        status, needs_attention, *_ = entry.view
        return not needs_attention, STATUSES.index(status), entry.opened_ms or entry.at_ms, entry.name

    return sorted(entries, key=urgency)
