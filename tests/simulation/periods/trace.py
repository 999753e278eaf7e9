"""What happened in one seed, as plain facts for the oracle. Times are in milliseconds."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from tests.simulation.periods import dates

# An order that is stored this soon before a claim's write may have come after that claim's last look at the orders.
RACE_MS = 1000
RETRIES_MS = 15_000  # of one request
UPSET_MS = 120_000  # until a process that died is back at work


class Run(NamedTuple):
    """Its times are on its workspace's clock."""

    end_ms: int
    run_id: int
    job_id: int
    start_ms: int
    succeeded: bool
    date: datetime | None = None  # what its parameter means, if it can be read
    group: str | None = ""
    is_trial: bool = False  # `match_parameters` keeps it out
    is_scheduled: bool = False  # otherwise somebody started it
    was_skipped: bool = False
    text: str = ""  # its date parameter
    shared_id: int | None = None

    def is_of(self, job):
        return self.job_id == job["job_id"] or (self.shared_id is not None and self.shared_id == job.get("shared_id"))

    def suits(self, job):
        return self.job_id == job["job_id"] and not (self.is_trial and "match_parameters" in job)


def as_written(arguments):
    """To the oracle, each entry has a job id of its own. Those with one `shared_id` are one job in its workspace."""

    def entry(job):
        if "shared_id" not in job:
            return job
        wanted = job.get("match_parameters", {}) | {"entity": [str(job["job_id"]), "other"]}
        others = {name: value for name, value in job.items() if name != "shared_id"}
        return others | {"job_id": job["shared_id"], "match_parameters": wanted}

    return arguments | {"jobs": list(map(entry, arguments["jobs"]))}


class Arming(NamedTuple):
    at_ms: int  # when it was stored
    from_ms: dict[int, int]  # by job id: runs that end from then on are new
    arguments: dict


class Edit(NamedTuple):
    at_ms: int
    arguments: dict


class Given(NamedTuple):
    """An order that was stored."""

    number: int
    verb: str
    subject: str
    job_id: int | None
    slot: str | None
    planned_ms: int
    stored_ms: int
    turn: int  # how many firings of its subject had been claimed when it was planned
    dismisses: str = ""  # what the one who gave a drop was told that it would dismiss, if its subject had fired

    def waives(self, job_id, slot=None):
        return self.verb == "waive" and self.job_id == job_id and self.slot in (None, slot)


class Claimed(NamedTuple):
    at_ms: int
    firing_id: str
    subject: str  # its period or its group
    runs: tuple[tuple[int, str | None, int], ...]  # job id, slot and run id
    missing: dict[tuple[int, str | None], str]  # the reason, by job id and slot
    orders: tuple[int, ...]  # the numbers of those in its receipt
    arguments: dict
    arming: Arming


class Alert(NamedTuple):
    at_ms: int
    kind: str
    periods: list[str]
    conn_ids: set[str]


@dataclass
class Trace:
    runs: list[Run]
    edits: list[Edit]  # the first has the arguments that it began with
    skew_ms: int  # no workspace's clock is further from the host's
    periods: list = field(default_factory=list)  # those that orders may name
    began_ms: int = 0
    deletions: list[int] = field(default_factory=list)  # when the state was deleted
    alerts: list[Alert] = field(default_factory=list)
    armings: list[Arming] = field(default_factory=list)
    orders: list[Given] = field(default_factory=list)
    claims: list[Claimed] = field(default_factory=list)
    states: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # of each firing's DAG run, and since when
    notices: set[str] = field(default_factory=set)
    spoiled: list[tuple[int, str]] = field(default_factory=list)  # when a connection's request or look-up failed
    failed_look_ups: list[tuple[int, str]] = field(default_factory=list)
    answered: list[tuple[int, str]] = field(default_factory=list)
    upsets: list[tuple[int, int]] = field(default_factory=list)  # from when to when Airflow itself was not well
    full: list[tuple[int, int]] = field(default_factory=list)  # when an asset's DAG was at `max_active_runs`
    visits: list[tuple[int, int]] = field(default_factory=list)  # when a second watcher or a task test read too
    rings: list[tuple[int, str]] = field(default_factory=list)  # when a watcher rang, and for which firing
    outbox: dict[tuple[str, tuple[str, ...]], int] = field(default_factory=dict)  # alerts stored unsent, and when found

    def note_upset(self, at_ms):
        self.upsets.append((at_ms, at_ms + UPSET_MS))

    def claims_of(self, subject):
        return [claim for claim in self.claims if claim.subject == subject]

    def state_of(self, claim, at_ms):
        return next((state for ms, state in reversed(self.states.get(claim.firing_id, ())) if ms <= at_ms), "running")

    def dismissals(self, subject, turn):
        """The drops that were given for that firing of the subject, counted from 1."""
        return [order for order in self.orders if (order.subject, order.turn) == (subject, turn) and order.dismisses]

    def was_unreadable(self, job, from_ms, until_ms):
        """Whether it may have counted as that at some moment in between. It does until a poll gets through."""
        from_ms -= 2000 * self.edits[0].arguments["poke_interval"]
        return any(from_ms <= at_ms <= until_ms and conn == job["databricks_conn_id"] for at_ms, conn in self.spoiled)

    def outages(self):
        """Each connection's failures with no answer in between: its id, the first and the last.

        Some failures harm no read of the barrier's, and count from the next poll: a look-up between two polls, the
        request of a visitor, and that of a sweep which goes beside the job's own read.
        """
        poll_ms, look_ups = 1000 * self.edits[0].arguments["poke_interval"], set(self.failed_look_ups)
        events = sorted((conn, ms, ok) for ok, own in enumerate((self.spoiled, self.answered)) for ms, conn in own)
        read_ms = {}
        for (conn_id, is_answer), streak in groupby(events, key=lambda event: event[::2]):
            moments = [event[1] for event in streak]
            if is_answer:
                read_ms[conn_id] = moments[-1]
                continue
            beside_ms = read_ms.get(conn_id, 0) + RETRIES_MS
            harmless = {ms for ms in moments if (ms, conn_id) in look_ups or self.was_visited(ms) or ms < beside_ms}
            yield conn_id, min(ms + poll_ms * (ms in harmless) for ms in moments), moments[-1]

    def was_visited(self, at_ms):
        return any(began_ms <= at_ms <= ended_ms for began_ms, ended_ms in self.visits)

    def was_calm(self, from_ms, until_ms):
        """Whether Airflow was well, and no launch was held up."""
        return self.calm_until_ms(from_ms, until_ms - from_ms) == until_ms

    def calm_until_ms(self, from_ms, lasting_ms, jobs=()):
        """The end of the first stretch of that length in which it was calm, and those jobs could be read."""
        unreadable_ms = 2000 * self.edits[0].arguments["poke_interval"]
        lasts_ms = {"finance": UPSET_MS} | {job["databricks_conn_id"]: unreadable_ms for job in jobs}
        troubles = [(ms, ms + lasts_ms[conn_id]) for ms, conn_id in self.spoiled if conn_id in lasts_ms]
        for began_ms, ended_ms in sorted([*self.upsets, *troubles]):
            if began_ms > from_ms + lasting_ms:
                break
            from_ms = max(from_ms, ended_ms + 1)
        return from_ms + lasting_ms

    def was_full(self, from_ms, until_ms):
        return any(began_ms <= until_ms and from_ms <= ended_ms + UPSET_MS for began_ms, ended_ms in self.full)

    def was_passed_over(self, subject):
        """Whether an edit made it need a run that it lacked when it was to fire again."""
        return bool(self.edits[1:]) and any(f"{subject} cannot fire again" in notice for notice in self.notices)

    def last_edit_ms(self, before_ms):
        return max((edit.at_ms for edit in self.edits[1:] if edit.at_ms <= before_ms), default=0)

    def edited_by_ms(self, before_ms):
        """By when the barrier had taken in the last edit before then, on any workspace's clock. 0 if there was none."""
        armings_ms = (arming.at_ms for arming in self.armings[1:] if arming.at_ms <= before_ms)
        edited_ms = max([self.last_edit_ms(before_ms), *armings_ms])
        return edited_ms and edited_ms + self.skew_ms

    def standing(self, subject, turn, at_ms):
        """The waivers and redos for that firing of the subject: those that it must obey, and all that it may."""
        own = (order for order in self.orders if (order.subject, order.turn) == (subject, turn))
        may = [order for order in own if order.verb != "drop" and order.stored_ms <= at_ms]
        drops = [drop for drop in self.dismissals(subject, turn) if drop.dismisses == "reruns"]
        may = [o for o in may if not any(o.number < d.number and d.stored_ms < at_ms - RACE_MS for d in drops)]
        must = [o for o in may if not any(o.number < d.number and d.stored_ms <= at_ms for d in drops)]
        return [order for order in must if order.stored_ms < at_ms - RACE_MS and not self._has_ended(order, at_ms)], may

    def _has_ended(self, order, at_ms):
        """A waiver ends once an edit has removed its job, or changed its filter, or made its period a day off."""

        def entry(edit):
            if any(each.label == order.subject and not dates.needs(edit.arguments, each) for each in self.periods):
                return None
            jobs = [job for job in edit.arguments["jobs"] if job["job_id"] == order.job_id]
            return [(job.get("ignore_codes"), job.get("match_parameters")) for job in jobs]

        first = max(index for index, edit in enumerate(self.edits) if edit.at_ms <= order.planned_ms)
        return any(entry(edit) != entry(self.edits[first]) for edit in self.edits[first:] if edit.at_ms <= at_ms)

    def has_lost(self, order):
        """Whether a claim of its subject came between its plan and the moment that it could be seen."""
        later = self.claims_of(order.subject)[order.turn :]
        return bool(later) and later[0].at_ms <= order.stored_ms + RACE_MS and order.number not in later[0].orders

    def had_nothing_to_waive(self, order):
        """Whether its subject had fired, and the reruns or the redo that made it fire again all came later."""
        if order.verb != "waive" or not order.turn:
            return False
        last, following = self.claims_of(order.subject)[order.turn - 1 : order.turn + 1]
        rerun_ids = {run_id for *_, run_id in set(following.runs) - set(last.runs)}
        _, earlier = self.standing(order.subject, order.turn, order.stored_ms)
        was_rerun = any(run.run_id in rerun_ids and run.end_ms < order.stored_ms for run in self.runs)
        edits = (edit for edit in self.edits if last.at_ms < edit.at_ms < order.stored_ms)
        was_rerun = was_rerun and all(edit.arguments.get("on_rerun") == "refire" for edit in edits)  # or only reported
        return not was_rerun and all(each.verb != "redo" for each in earlier)

    def dropped_ms(self, subject):
        drops = (
            order for order in self.orders if (order.verb, order.subject) == ("drop", subject) and not order.dismisses
        )
        return min((order.stored_ms for order in drops if not self.has_lost(order)), default=None)
