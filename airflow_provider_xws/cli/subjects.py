"""The barriers and launches that `check` and `replay` are asked about, from a DAG or a native trigger."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from airflow_provider_xws.core.arguments.barrier import BarrierArguments, WindowArguments
from airflow_provider_xws.core.arguments.cron import Cron
from airflow_provider_xws.core.launch.draft import DateTerms


class Name(NamedTuple):
    """Of a task. As text it is what `xws status` prints."""

    dag_id: str
    task_id: str
    asset: str | None = None  # the one that it claims

    def __str__(self) -> str:
        return self.asset or f"{self.dag_id}/{self.task_id}"

    @property
    def dotted(self) -> str:
        return f"{self.dag_id}.{self.task_id}"

    def is_spelled(self, text: str) -> bool:
        return text.strip() in (self.asset, f"{self.dag_id}/{self.task_id}", self.dotted)


class Schedule(NamedTuple):
    """What gives each DAG run of a sensor with `since` its window."""

    cron: Cron
    times: WindowArguments
    timeout: timedelta
    tells_runs_apart: bool  # then `until` has no default


class BarrierTask(NamedTuple):
    name: Name
    arguments: BarrierArguments
    schedule: Schedule | None = None
    caveats: Sequence[str] = ()  # what only a DAG run knows, and so is not in `arguments`
    templated: Sequence[Sequence[str]] = ()  # for each job, the names in a `match_parameters` that is left out
    has_window: bool = False


class LaunchTask(NamedTuple):
    name: Name
    conn_id: str
    job: int | str
    waiters: Sequence[str]  # the dotted names of the tasks upstream of it
    doubts: Sequence[str] = ()
    dates: DateTerms | None = None  # None if it gets no period, or its job needs none
    own_parameters: Collection[str] | None = ()  # the job parameters that it sets. None if only a DAG run knows


@dataclass
class Subjects:
    waiters: list[BarrierTask] = field(default_factory=list)
    launchers: list[LaunchTask] = field(default_factory=list)
    unread: dict[Name, str] = field(default_factory=dict)  # why a task's arguments cannot be known
    unloaded: dict[str, str] = field(default_factory=dict)  # why a file of a folder does not load

    @property
    def names(self) -> list[Name]:
        return [*(each.name for each in self.waiters), *(each.name for each in self.launchers), *self.unread]

    def only(self, names: Collection[Name]) -> "Subjects":
        """Those tasks, and the launches that follow them."""
        dotted = {name.dotted for name in names}
        return Subjects(
            [each for each in self.waiters if each.name in names],
            [each for each in self.launchers if each.name in names or not dotted.isdisjoint(each.waiters)],
            {name: why for name, why in self.unread.items() if name in names},
            self.unloaded,
        )

    @property
    def conn_ids(self) -> list[str]:
        upstream = [target.conn_id for waiter in self.waiters for target in waiter.arguments.barrier().targets]
        return list(dict.fromkeys(upstream + [launcher.conn_id for launcher in self.launchers]))
