"""A launch's request before its job has been read, and what the job's settings then make of it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from airflow_provider_xws.core.calendar.dates import read_date
from airflow_provider_xws.core.launch.request import NAMED_TASK_PARAMETERS, LaunchArguments
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.references import has_reference
from airflow_provider_xws.core.text import listed, nearest, one_line

# The last two are Databricks' older spellings.
_TIME_REFERENCE = re.compile(r"\{\{\s*(job\.start_time\.|job\.trigger\.time\.|start_date\b|start_time\b)")
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class JobSettings(NamedTuple):
    parameters: Mapping[str, str]  # those that it declares, with their defaults
    keyword_wheels: tuple[str, ...]  # the tasks that get each job parameter as a command-line option
    schedule: str  # a Quartz expression, or empty


class DateTerms(NamedTuple):
    """How a launch tells its job the period of a firing, or its group."""

    period_parameter: str | None
    date_names: Collection[str] = ()  # each `date_from` of the barrier, or its `group_by`
    is_group: bool = False

    def fault(self, job: JobSettings, sent: Collection[str]) -> str | None:
        """Why the job would run for another date than the firing's."""
        if self.period_parameter:
            if not job.parameters or self.period_parameter in job.parameters:
                return None
            return (
                f"period_parameter: the job declares no parameter {self.period_parameter!r}, so it would not get the "
                f"firing's period. The nearest is {one_line(nearest(self.period_parameter, job.parameters))!r}. "
                "Correct the name, or declare it in the job."
            )
        if self.is_group:
            return self._group_fault(job, sent)
        dates = [
            name
            for name, default in job.parameters.items()
            if name not in sent and (name in self.date_names or _TIME_REFERENCE.search(default))
        ]
        if not dates:
            return None
        likeliest = next((name for name in dates if name in self.date_names), dates[0])
        return (
            f"The firing has a period, but the job would use its own default for {_quoted(dates)}, and so run for "
            f"another date. Give period_parameter={one_line(likeliest)!r}, or period_parameter=None if the job needs "
            "no date."
        )

    def _group_fault(self, job: JobSettings, sent: Collection[str]) -> str | None:
        name = next((name for name in self.date_names if name in job.parameters and name not in sent), None)
        return name and (
            f"The firing is for one value of {one_line(name)!r}, but the job would use its own default for that. "
            "Send the XCom 'group' in job_parameters, or give period_parameter=None if the job does not need it."
        )


class Request(NamedTuple):
    fields: dict[str, Any]  # all of run-now but the job's id and the token
    remarks: list[str]  # on what it leaves out


class Draft(NamedTuple):
    arguments: LaunchArguments
    completions: Sequence[Mapping[str, Any]] | None = None  # None with no firing upstream
    period: str | None = None
    dates: DateTerms | None = None  # None if there is no period, or the job needs none
    params: Mapping[str, object] = _NOTHING  # the DAG's
    conf: Mapping[str, object] = _NOTHING  # the DAG run's
    inherited: Collection[str] = ()  # the task parameters that came from `default_args`
    dag_run: str = ""

    @property
    def telling(self) -> set[str]:
        """The job parameters whose values tell this firing from others."""
        arguments = self.arguments
        own = arguments.job_parameters or {}
        names = {name for name, value in own.items() if self.dag_run and self.dag_run in value}
        if self.completions and arguments.list_name:
            names.add(arguments.list_name)
        if arguments.period_parameter:
            names.add(arguments.period_parameter)
        return names

    def for_run(self, job: JobSettings) -> Request:
        """Raises if the run would be for the wrong date."""
        request = self._fitted(job, self._forwarded(job))
        sent = request.fields.get("job_parameters", {})
        # A param, or the conf that a form fills with it, stands in for the period only if it names that period.
        own = self.arguments.job_parameters or {}
        dated = [name for name, value in sent.items() if name in own or self._names_subject(value)]
        if self.dates and (fault := self.dates.fault(job, dated)):
            raise ArgumentError(f"{fault} Nothing was launched.")
        return request

    def _names_subject(self, value: str) -> bool:
        if self.period is None:
            return self.dates is not None and self.dates.is_group
        return value == self.period or (read_date(value) or value) == read_date(self.period)

    def for_repair(self, job: JobSettings) -> dict[str, Any]:
        """A run shows its own values of the parameters that its job declares, and a repair must add none."""
        forwarded = {name: value for name, value in self._forwarded(job).items() if name not in job.parameters}
        return self._fitted(job, forwarded).fields

    @property
    def _dag_values(self) -> dict[str, object]:
        """Airflow merges the two only under `dag_run_conf_overrides_params`."""
        return {name: value for name, value in {**self.params, **self.conf}.items() if value is not None}

    def _forwarded(self, job: JobSettings) -> dict[str, object]:
        if self.arguments.forward_dag_params is not None:
            return self._dag_values if self.arguments.forward_dag_params else {}
        return self._declared_values(job)

    def _declared_values(self, job: JobSettings) -> dict[str, object]:
        """A default that Databricks works out for each run, such as its date, beats a param's fixed one."""
        return {
            name: value
            for name, value in self._dag_values.items()
            if name in job.parameters and value not in ("", [], {})
            if name in self.conf or not has_reference(job.parameters[name])
        }

    def _fitted(self, job: JobSettings, forwarded: Mapping[str, object]) -> Request:
        own = self.arguments.model_copy(update=dict.fromkeys(self.inherited))
        if job.parameters:  # it takes no task parameters, so an empty dict of them cannot take the period
            own = own.model_copy(update={name: getattr(own, name) or None for name in NAMED_TASK_PARAMETERS})
        remarks = list(own.doubts(has_completions=bool(self.completions), has_dag_params=bool(self._dag_values)))
        arguments = own if job.parameters else self.arguments
        name = arguments.list_name
        if name and name not in job.parameters and (self.completions is None or job.keyword_wheels):
            arguments = arguments.model_copy(update={"parameter_name": None})
            forwarded = {other: value for other, value in forwarded.items() if other != name}
            if self.completions is not None:
                remarks.append(
                    f"The completions are not sent: the job does not declare {name!r}, and its wheel task "
                    f"{_quoted(job.keyword_wheels)} would get it as an unknown option. Declare it in the job, or "
                    "give parameter_name=None."
                )
        fields = arguments.request(self.completions or [], self.period, forwarded)
        return Request(fields, [*remarks, *self._left_out(job, fields)])

    def _left_out(self, job: JobSettings, fields: Mapping[str, Any]) -> Iterator[str]:
        if unsent := self._declared_values(job).keys() - fields.get("job_parameters", {}).keys():
            yield (
                f"The DAG run has a value for {_quoted(sorted(unsent))}, which is not sent, so the job uses its own "
                "default. Put it in job_parameters, or drop forward_dag_params=False and any task parameters."
            )
        for name in sorted(self.inherited):
            if getattr(self.arguments, name) and name not in fields:
                yield (
                    f"The task leaves out {name} of default_args, since the job declares job parameters. "
                    "To send it all the same, give it to the task itself."
                )


def _quoted(names: Sequence[str]) -> str:
    return listed([repr(one_line(name, 60)) for name in names])
