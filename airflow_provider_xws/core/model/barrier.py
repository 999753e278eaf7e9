"""What a barrier waits for. Each option refines what matches, its group, or when a group is complete."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal, NamedTuple

from airflow_provider_xws.core.calendar.due import Due, due_ms
from airflow_provider_xws.core.calendar.periods import Period, Unit, labelled, local_text
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.core.model.dating import Dating, UndatedError
from airflow_provider_xws.core.model.references import has_reference
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import FAR_FUTURE_MS, iso

MAX_GROUP_CHARACTERS = 1000


class Filter(NamedTuple):
    """Which runs of a job count, and for how long."""

    if_status: str = "SUCCESS"  # empty where `codes` stand in its place
    codes: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    parameters: tuple[tuple[str, str | tuple[str, ...]], ...] = ()  # each with its value, or several to choose from
    max_age_ms: int | None = None
    reusable: bool = False

    def takes_code(self, code: str | None) -> bool:
        if code is None or code in self.ignored:
            return False
        if self.codes:
            return code in self.codes
        return self.if_status == "DONE" or (code in SUCCESS_CODES) == (self.if_status == "SUCCESS")

    def takes_parameters(self, run: Run) -> bool:
        return all(run.parameters.get(name) in choices(wanted) for name, wanted in self.parameters)

    @property
    def selection(self) -> object:
        """What decides which runs it takes. Two entries for one job must differ in it."""
        return self.if_status, self.codes, self.ignored, self.parameters

    def takes(self, run: Run) -> bool:
        return self.takes_code(run.code) and self.takes_parameters(run)

    def is_stale(self, end_ms: int, at_ms: int) -> bool:
        return self.max_age_ms is not None and at_ms - end_ms > self.max_age_ms


def choices(wanted: str | tuple[str, ...]) -> tuple[str, ...]:
    return (wanted,) if isinstance(wanted, str) else wanted


@dataclass(frozen=True, slots=True)
class Target:
    """An upstream job, or one task of it."""

    conn_id: str
    job: int | str  # its id, or its name
    workspace_id: str | None = None
    task_key: str | None = None
    filter: Filter = Filter()  # noqa: RUF009
    key: str = ""  # names it in a cursor; `keys.located` sets it
    entry: str = ""  # such as "entity=DE", where the barrier has the job more than once
    # With `period`:
    dating: Dating | None = None
    workdays: Workdays = Workdays()  # noqa: RUF009
    optional: bool = False

    @property
    def label(self) -> str:
        task = f"task {self.task_key!r} of " if self.task_key else ""
        return self.with_entry(one_line(f"{task}job {self.job!r} on connection {self.conn_id!r}"))

    @property
    def full_name(self) -> str:
        """As an order can name it, whatever other jobs the barrier has."""
        return ":".join(map(str, filter(None, (self.conn_id, self.job, self.task_key, self.entry))))

    def with_entry(self, name: str) -> str:
        return f"{name} [{self.entry}]" if self.entry else name


class PeriodRules(NamedTuple):
    unit: Unit
    zone: str
    workdays: Workdays
    due: Due | None
    refires: bool
    finish_by: Due | None = None
    in_order: bool = False
    not_before: Due | None = None

    def not_before_ms(self, period: Period) -> int:
        return 0 if self.not_before is None else due_ms(self.zone, self.workdays, self.not_before, period)

    def finish_by_ms(self, period: Period) -> int | None:
        return None if self.finish_by is None else due_ms(self.zone, self.workdays, self.finish_by, period)

    def due_ms(self, period: Period) -> int | None:
        return None if self.due is None else due_ms(self.zone, self.workdays, self.due, period)

    def over_ms(self, period: Period) -> int:
        """Its end, its `due` or its `not_before`, whichever is last."""
        return max(period.end_ms, self.due_ms(period) or 0, self.not_before_ms(period))


class Window(NamedTuple):
    """What a wait with no stored cursor is for: the completions between two times, or those of one period."""

    since_ms: int
    until_ms: int | None = None
    period: Period | None = None
    dag_run: str = ""  # tells one DAG run's firing for the period from another's
    has_own_end: bool = True  # False if `until_ms` is only the default

    def as_arguments(self) -> dict[str, str]:
        if self.period:
            return {"for_date": self.period.label}
        moments = {"since": self.since_ms, "until": self.until_ms}
        return {name: iso(moment_ms, "milliseconds") for name, moment_ms in moments.items() if moment_ms is not None}


@dataclass(frozen=True, slots=True)
class Barrier:
    targets: tuple[Target, ...]
    require: Literal["all", "any"]
    group_by: str | None
    on_backlog: Literal["each", "latest"]
    lookback_ms: int
    poke_seconds: float
    run_as: str | None
    require_same_metastore: bool
    stuck_after_ms: int | None
    window: Window | None = None
    periods: PeriodRules | None = None

    @property
    def period_rules(self) -> PeriodRules:
        """For code that runs only with `period`."""
        assert self.periods is not None
        return self.periods

    @property
    def has_groups(self) -> bool:
        return self.group_by is not None or self.periods is not None

    @property
    def scope(self) -> str:
        """What its periods or groups are of. A label means nothing under another."""
        return " ".join(self.periods[:2]) if self.periods else self.group_by or ""

    @property
    def wants_newest(self) -> bool:
        """Whether a later run can take the place of one in a firing that is ready."""
        if self.periods:
            return self.window is not None or (self.on_backlog == "latest" and self.periods.refires)
        return self.on_backlog == "latest"

    @property
    def in_order(self) -> bool:
        return self.periods is not None and self.periods.in_order

    @property
    def joins(self) -> bool:
        """Whether a completion has to wait for others."""
        return self.periods is not None or (self.require == "all" and len(self.targets) > 1)

    @property
    def until_ms(self) -> int:
        """No run that ends from then on counts."""
        return self.window.until_ms if self.window and self.window.until_ms is not None else FAR_FUTURE_MS

    def beside(self, keys: Container[str]) -> set[str]:
        """The keys of all the targets that share a connection with one of these."""
        conn_ids = {target.conn_id for target in self.targets if target.key in keys}
        return {target.key for target in self.targets if target.conn_id in conn_ids}

    def due_ms(self, subject: str) -> int | None:
        """Of the period with that label. A group has none."""
        return self.periods.due_ms(labelled(self.periods.zone, subject)) if self.periods and subject else None

    def time_text(self, moment_ms: int) -> str:
        """In its timezone, if it has one."""
        return local_text(self.periods.zone, moment_ms) if self.periods else iso(moment_ms)

    def group_of(self, target: Target, run: Run) -> str | None:
        """The run's value of `group_by`, or its slot's label. None if it has none; "" if there are no groups."""
        if target.dating:
            try:
                return target.dating.slot_of(self.period_rules.zone, run).label
            except UndatedError:
                return None
        if self.group_by is None:
            return ""
        value = run.parameters.get(self.group_by)
        return value if value and len(value) <= MAX_GROUP_CHARACTERS and not has_reference(value) else None

    def why_ungrouped(self, target: Target, run: Run) -> str:
        """Under `period`, what is wrong with its date. Otherwise its value of `group_by`."""
        try:
            if target.dating:
                target.dating.slot_of(self.period_rules.zone, run)
        except UndatedError as error:
            return str(error)
        return run.parameters.get(self.group_by or "", "")
