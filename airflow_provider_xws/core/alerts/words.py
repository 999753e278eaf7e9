"""An alert as somebody reads it at 3 am: what, since when, which jobs and why, and what to do.

An alert leaves Airflow, for a channel or a mailbox, and no masking is sure to catch every secret. So it has the code
of a run or a reply, and never its message.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from airflow_provider_xws.core.alerts import deadlines
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine.diagnosis import EmptySlot, OpenPeriod, Reason
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.engine.periods.slots import LIFE_MS
from airflow_provider_xws.core.explain.advice import next_step
from airflow_provider_xws.core.explain.estimate import Estimator
from airflow_provider_xws.core.explain.periods import holder_text, lacks
from airflow_provider_xws.core.explain.reasons import reason_text
from airflow_provider_xws.core.explain.results import failure_steps, failure_text, slip_text, title_of
from airflow_provider_xws.core.model.barrier import Target
from airflow_provider_xws.core.model.cursor import Slip
from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.model.report import Cause
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.stored.records import Alert, AlertKind
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import iso, span_text

MAX_JOBS = 100
MAX_NOTES = 5
MAX_CHARACTERS = 2500  # for the jobs' lines: a block of Slack's takes 3,000
WAIVING = "To go without a job:"
_QUOTED_REPLY = re.compile(r"(\(?)(HTTP \d{3}(?: \w+)?)[^:()]{0,60}: .*", re.DOTALL)


class _Job(NamedTuple):
    position: int
    period: str
    cause: str
    text: str  # follows the job's label
    next_step: str = ""
    url: str = ""


class Words(NamedTuple):
    """The alerts of one barrier."""

    name: str  # as `xws` takes it
    url: str

    def context(self, alert: Alert, *, is_test: bool = False) -> dict[str, Any]:
        """What the callback gets as `alert`."""
        own = {
            "kind": alert.kind,
            "barrier": inert(one_line(self.name)),
            "periods": list(alert.periods),
            "jobs": [dict(job) for job in alert.jobs],
            "title": alert.title,
            "text": f"{alert.text}\n{self.url}",
            "url": self.url,
            "test": is_test,
        }
        return own | {"barriers": [own["barrier"]], "parts": [own]}

    def test(self, kind: AlertKind, now_ms: int, period: str = "") -> Alert:
        """It has a made-up job, so that a template about jobs can be tried."""
        lines = ["This is a test from `xws check --alert`. Nothing is wrong, and there is nothing to do."]
        job = {
            "databricks_conn_id": "test",
            "job_id": "0",
            "job_name": "test",
            "period": period,
            "cause": "idle",
            "text": "This job is made up for the test.",
            "next_step": "There is nothing to do.",
            "url": self.url,
        }
        alert = self._alert(kind, now_ms, "TEST of on_alert.", lines)
        return alert._replace(periods=(period,) if period else (), jobs=(job,))

    def at_risk(
        self,
        evaluation: Evaluation,
        estimator: Estimator,
        risks: Sequence[tuple[OpenPeriod, Sequence[EmptySlot]]],
        *,
        of_finish: bool = False,
    ) -> Alert:
        labels = [each.period.label for each, _ in risks]
        jobs = [job for period, slots in risks for job in _lacking(evaluation, period, slots, estimator)]
        deadline = _finish_by(evaluation, labels) if of_finish else _due(evaluation, labels)
        return self._about("at_risk", evaluation, f"{_are(labels)} at risk. {deadline}", jobs, labels)

    def dragging(self, evaluation: Evaluation, estimator: Estimator, firings: Sequence[Followed]) -> Alert:
        labels, when = [each.subject for each in firings], evaluation.barrier.time_text
        notes = [
            f"{each.subject} was claimed at {when(each.claimed_ms)} by DAG run {each.run_id}, and is expected to "
            f"finish at {when(estimator.finish_ms(each, evaluation.at_ms) or 0)}. Open it to see what is slow."
            for each in firings[:MAX_NOTES]
        ]
        title = f"{_are(labels)} at risk. {_finish_by(evaluation, labels)}"
        return self._about("at_risk", evaluation, title, [], labels, notes)

    def overdue(
        self, evaluation: Evaluation, periods: Sequence[OpenPeriod], ready: Sequence[str], claimed: Sequence[Followed]
    ) -> Alert:
        labels = sorted({*(each.period.label for each in periods), *ready, *(each.subject for each in claimed)})
        jobs = [job for each in periods for job in _lacking(evaluation, each, each.lacking)]
        notes = [self._how_it_stands(evaluation, each) for each in claimed]
        notes += [f"{label} is ready, and waits for a DAG run to claim it." for label in ready]
        notes += [f"{each.period.label} waits for {holder_text(each.holder)}" for each in periods if each.holder]
        title = f"{_are(labels)} overdue. {_finish_by(evaluation, labels)}"
        return self._about("overdue", evaluation, title, jobs, labels, notes[:MAX_NOTES])

    def _how_it_stands(self, evaluation: Evaluation, firing: Followed) -> str:
        if firing.is_done:
            return f"{firing.subject} has finished since, at {evaluation.barrier.time_text(firing.finished_ms or 0)}."
        if firing.failure:
            return self._failure(firing)["text"]
        return f"{firing.subject} is still {firing.result}, in DAG run {firing.run_id}."

    def failed(self, now_ms: int, firings: Sequence[Followed]) -> Alert:
        data = [self._failure(each) for each in firings]
        lines = [" ".join(filter(None, ("-", job["text"], job["url"], job["next_step"]))) for job in data[:MAX_NOTES]]
        title = f"{listed([title_of(each) for each in firings])} {'has' if len(firings) == 1 else 'have'} failed."
        periods = tuple(each.subject for each in firings if each.is_period)
        return self._alert("failed", now_ms, title, lines)._replace(periods=periods, jobs=tuple(data))

    def _failure(self, firing: Followed) -> dict[str, str]:
        failure = firing.failure
        assert failure is not None
        data = dict.fromkeys(("databricks_conn_id", "job_id", "job_name"), "") | {
            "period": firing.subject if firing.is_period else "",
            "cause": "failed",
            "text": f"{title_of(firing)} failed: {failure_text(failure)}",
            "next_step": failure_steps(self.name, firing),
            "url": failure.url,
        }
        return {key: inert(one_line(value, 800)) for key, value in data.items()}

    def expired(self, evaluation: Evaluation, labels: Sequence[str]) -> Alert:
        title = f"{listed(labels)} expired after {span_text(LIFE_MS)} with runs still missing, and did not fire."
        return self._about("expired", evaluation, title, [], labels, ["To fire one, run all of its jobs again."])

    def out_of_step(self, now_ms: int, slip: Slip) -> Alert:
        return self._alert("out_of_step", now_ms, "its jobs are out of step.", [slip_text(self.name, slip)])

    def outdated_by_redo(self, evaluation: Evaluation, labels: Sequence[str]) -> Alert:
        title = f"{_are(labels)} outdated: an earlier period has fired again since."
        redo = (
            f"To fire them again: xws redo {shlex.quote(self.name)} --from {labels[0]} --to {labels[-1]} --reason ..."
        )
        return self._about("outdated", evaluation, title, [], labels, [redo])

    def late(self, evaluation: Evaluation, periods: Sequence[OpenPeriod], closed: Sequence[Firing]) -> Alert:
        labels = sorted([*(each.period.label for each in periods), *(firing.period for firing in closed)])
        jobs = [
            job for each in periods for job in _lacking(evaluation, each, deadlines.required_slots(evaluation, each))
        ]
        closing_ms = {each.period.label: each.closed_ms for each in periods} | {f.period: f.at_ms for f in closed}
        notes = [f"{label} closed at {evaluation.barrier.time_text(ms)}." for label, ms in closing_ms.items() if ms]
        for firing in closed:
            due_ms = _due_ms(evaluation, firing.period)
            jobs += _ended(evaluation, firing.period, [each for each in firing.completions if each.end_ms > due_ms])
        title = f"{_are(labels)} late. {_due(evaluation, labels)}"
        return self._about(
            "late", evaluation, title, jobs, labels, [*notes[:MAX_NOTES], *self._waiving(evaluation, jobs)]
        )

    def stuck_periods(self, evaluation: Evaluation, periods: Sequence[OpenPeriod]) -> Alert:
        labels = [each.period.label for each in periods]
        jobs = [job for each in periods for job in _lacking(evaluation, each, each.lacking)]
        title = f"{_are(labels)} stuck, {span_text(evaluation.at_ms - periods[0].deadline_ms)} past "
        title += f"{evaluation.barrier.time_text(periods[0].deadline_ms)}."
        return self._about("stuck", evaluation, title, jobs, labels, self._waiving(evaluation, jobs))

    def stuck_holder(self, evaluation: Evaluation, holder: OpenPeriod, held: str) -> Alert:
        label, jobs = holder.period.label, list(_lacking(evaluation, holder, holder.lacking))
        step = f"To go on without it: xws drop {shlex.quote(self.name)} --period {label} --reason ..."
        return self._about("stuck", evaluation, f"{label} is stuck, and holds {held}.", jobs, [label], [step])

    def stuck(self, evaluation: Evaluation, moments_ms: Sequence[int]) -> Alert:
        barrier, diagnosis = evaluation.barrier, evaluation.verdict.diagnosis
        groups = {name: group for name, group in diagnosis.groups if name and group.opened_ms in moments_ms}
        jobs = [_holding(evaluation, position, reason) for position, reason in enumerate(diagnosis.reasons)]
        if groups and diagnosis.group not in groups:  # the reasons are about the oldest group
            held = next(iter(groups.values())).held
            lacking = [position for position, target in enumerate(barrier.targets) if target.key not in held]
            jobs = [
                _Job(position, "", "idle", ": no run has counted for it.", _step(evaluation, position, "idle"))
                for position in lacking
            ]
        where = f" at {barrier.group_by}={listed([one_line(name, 60) for name in groups])}" if groups else ""
        title = f"stuck for {span_text(evaluation.at_ms - min(moments_ms))}{where}, since {iso(min(moments_ms))}."
        return self._about("stuck", evaluation, title, [job for job in jobs if job.next_step])

    def outdated(self, evaluation: Evaluation, labels: Sequence[str]) -> Alert:
        barrier, groups = evaluation.barrier, evaluation.verdict.cursor.groups
        jobs: list[_Job] = []
        for period in (labelled(barrier.period_rules.zone, label) for label in labels):
            slots = [(barrier.targets[p].key, slot) for p, slot in needs_of(barrier, period) if period.contains(slot)]
            held = ((key, groups[slot.label].held.get(key)) for key, slot in slots if slot.label in groups)
            jobs += _ended(evaluation, period.label, [each._replace(target=key) for key, each in held if each])
        title = f"{_are(labels)} outdated: a job has run again since the firing."
        redo = f"To fire it again: xws redo {shlex.quote(self.name)} --period {labels[0]} --reason ..."
        return self._about("outdated", evaluation, title, jobs, labels, [redo])

    def unreadable(self, evaluation: Evaluation, targets: Sequence[Target], since_ms: int, is_failing: bool) -> Alert:
        pairs = enumerate(zip(evaluation.barrier.targets, evaluation.snapshots, strict=True))
        jobs = [_holding(evaluation, p, Reason(s.trouble.kind)) for p, (t, s) in pairs if t in targets and s.trouble]
        count = "a job" if len(jobs) == 1 else f"{len(jobs)} jobs"
        title = f"blocked. It has been unable to read {count} since {evaluation.barrier.time_text(since_ms)}."
        ending = "The task fails now. Clear it once that is put right." if is_failing else "It keeps trying."
        periods = [each for each in evaluation.verdict.diagnosis.periods if each.period.start_ms <= evaluation.at_ms]
        return self._about("blocked", evaluation, title, jobs, [each.period.label for each in periods], [ending])

    def unclaimed(self, evaluation: Evaluation, firing: Firing, since_ms: int) -> Alert:
        subject = f" for {one_line(firing.subject, 60)}" if firing.subject else ""
        title = f"blocked. A firing{subject} has waited for a DAG run since {evaluation.barrier.time_text(since_ms)}."
        step = "Check that the scheduler runs, that the DAG has room for another run, and that its claim task works."
        return self._about("blocked", evaluation, title, [], [firing.period] if firing.period else [], [step])

    def watcher_fault(self, fault: str, now_ms: int) -> Alert:
        return self._alert(
            "blocked",
            now_ms,
            "blocked. Its watcher cannot go on, and keeps trying.",
            [one_line(_up_to_code(fault), 600)],
        )

    def _waiving(self, evaluation: Evaluation, jobs: Sequence[_Job]) -> list[str]:
        first = next((job for job in jobs if job.next_step), None)
        if first is None or evaluation.barrier.window:
            return []
        target = evaluation.barrier.targets[first.position]
        is_ambiguous = sum(each.job == target.job for each in evaluation.barrier.targets) > 1
        name, job = shlex.quote(self.name), shlex.quote(target.full_name if is_ambiguous else str(target.job))
        return [f"{WAIVING} xws waive {name} --job {job} --period {first.period} --reason ..."]

    def _about(
        self,
        kind: AlertKind,
        evaluation: Evaluation,
        title: str,
        jobs: Sequence[_Job],
        periods: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> Alert:
        data = [_data(evaluation, job) for job in jobs[:MAX_JOBS]]
        lines, room = [], MAX_CHARACTERS
        for job in data:
            line = " ".join(filter(None, ("-", job["text"], job["next_step"], job["url"])))
            if (room := room - len(line)) >= 0:
                lines.append(line)
        more = [f"- And {len(jobs) - len(lines):,} more, which the page shows."] if len(lines) < len(jobs) else []
        alert = self._alert(kind, evaluation.at_ms, title, [*lines, *more, *notes])
        return alert._replace(periods=tuple(periods), jobs=tuple(data))

    def _alert(self, kind: AlertKind, now_ms: int, title: str, lines: Sequence[str]) -> Alert:
        title, *lines = (inert(one_line(line, 1200)) for line in (f"{one_line(self.name)}: {title}", *lines))
        return Alert(kind, (), title, "\n".join([title, *lines]), (), now_ms)


def inert(text: str) -> str:
    """Text that cannot be a tag, a mention or a template, wherever the callback puts it."""
    text = text.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
    text = text.replace(">", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}")
    return re.sub(r"\{(?=[{%#])", "{ ", re.sub(r"(?<![A-Za-z0-9])@", "\N{FULLWIDTH COMMERCIAL AT}", text))


def _data(evaluation: Evaluation, job: _Job) -> dict[str, str]:
    target, snapshot = evaluation.barrier.targets[job.position], evaluation.snapshots[job.position]
    by_name = isinstance(target.job, str)
    name = str(target.job) if by_name else snapshot.job.name if snapshot.job else ""
    title = f"{target.label} ({one_line(name, 60)})" if name and not by_name else target.label
    data = {
        "databricks_conn_id": target.conn_id,
        "job_id": str(snapshot.job.job_id if snapshot.job else "" if by_name else target.job),
        "job_name": one_line(name),
        "period": job.period,
        "cause": job.cause,
        "text": title + job.text,
        "next_step": job.next_step,
        "url": job.url,
    }
    return {key: inert(one_line(value, 800)) for key, value in data.items()}


def _lacking(
    evaluation: Evaluation, period: OpenPeriod, slots: Sequence[EmptySlot], estimator: Estimator | None = None
) -> Iterator[_Job]:
    snapshots = [_without_reply(snapshot) for snapshot in evaluation.snapshots]
    slots = [slot._replace(reason=_without_message(slot.reason)) for slot in slots]
    for (position, _, reason, _), text in lacks(evaluation.barrier, snapshots, slots):
        habit = estimator.habit(position) if estimator and reason.cause != "running" else None
        usual = f" It usually takes {span_text(habit.durations.median_ms)}." if habit else ""
        url = reason.run.url if reason.run else ""
        yield _Job(
            position, period.period.label, reason.cause, text + usual, _step(evaluation, position, reason.cause), url
        )


def _holding(evaluation: Evaluation, position: int, reason: Reason) -> _Job:
    target, snapshot = evaluation.barrier.targets[position], _without_reply(evaluation.snapshots[position])
    text = reason_text(evaluation.barrier, target, snapshot, _without_message(reason))
    return _Job(
        position,
        "",
        reason.cause,
        f": {text}",
        _step(evaluation, position, reason.cause),
        reason.run.url if reason.run else "",
    )


def _step(evaluation: Evaluation, position: int, cause: Cause) -> str:
    return next_step(cause, has_schedule=evaluation.snapshots[position].has_schedule)


def _without_message(reason: Reason) -> Reason:
    return reason._replace(run=reason.run._replace(message="")) if reason.run else reason


def _without_reply(snapshot: Snapshot) -> Snapshot:
    trouble = snapshot.trouble
    return snapshot._replace(trouble=trouble._replace(message=_up_to_code(trouble.message))) if trouble else snapshot


def _up_to_code(error: str) -> str:
    """Cuts "it is forbidden (HTTP 403 DENIED: any text). Do this." to "it is forbidden (HTTP 403 DENIED)."."""
    return _QUOTED_REPLY.sub(lambda found: f"({found[2]})." if found[1] else f"{found[2]}.", error)


def _ended(evaluation: Evaluation, period: str, completions: Sequence[Completion]) -> Iterator[_Job]:
    positions = {target.key: position for position, target in enumerate(evaluation.barrier.targets)}
    for each in completions:
        if (position := positions.get(each.target)) is not None:
            url = next((run.url for run in evaluation.snapshots[position].ended if run.run_id == each.run_id), "")
            text = (
                f": run {each.run_id} for {each.slot or period} ended at {evaluation.barrier.time_text(each.end_ms)}."
            )
            yield _Job(position, period, "satisfied", text, url=url)


def _are(labels: Sequence[str]) -> str:
    return f"{listed(labels)} {'is' if len(labels) == 1 else 'are'}"


def _due(evaluation: Evaluation, labels: Sequence[str]) -> str:
    due_ms = _due_ms(evaluation, labels[0])
    subject, verb = "The first" if labels[1:] else "It", "is" if evaluation.at_ms < due_ms else "was"
    return f"{subject} {verb} due at {evaluation.barrier.time_text(due_ms)}."


def _finish_by(evaluation: Evaluation, labels: Sequence[str]) -> str:
    rules, claimed = evaluation.barrier.period_rules, evaluation.verdict.cursor.followed
    own_ms = next((each.finish_by_ms for each in claimed if each.subject == labels[0]), None)  # as at its claim
    finish_by_ms = own_ms or rules.finish_by_ms(labelled(rules.zone, labels[0])) or 0
    subject, verb = "The first" if labels[1:] else "It", "has" if evaluation.at_ms < finish_by_ms else "had"
    return f"{subject} {verb} to finish by {evaluation.barrier.time_text(finish_by_ms)}."


def _due_ms(evaluation: Evaluation, label: str) -> int:
    rules = evaluation.barrier.period_rules
    return rules.due_ms(labelled(rules.zone, label)) or 0
