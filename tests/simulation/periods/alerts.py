"""Which alerts are owed, and which may be sent. It imports nothing from the product.

An alert may rest on a read that is a poll old, and a condition that passes between two polls may go unseen. Under
crashes, one is owed within the first calm minute that its cause outlasts. An asset owes `late` even if its cause has
passed, and so any alert that it has stored.
"""

from bisect import bisect_left
from functools import partial
from itertools import groupby, pairwise
from math import exp, log
from statistics import median
from typing import NamedTuple

from tests.simulation.periods import dates
from tests.simulation.periods.dates import FOREVER
from tests.simulation.periods.oracle import Course, after

GRACE_MS = 900_000
RETRY_MS = 3_600_000
RESTART_MS = 1_800_000
SEEN_MS = 60_000  # for an order to be seen, or an alert to be sent
UNREADABLE_MS = 90_000  # a minute past `due`, and the read that fails


class Required(NamedTuple):
    """A slot that a period cannot go without."""

    job: dict
    span: dates.Span
    runs: list
    reruns: list  # those that hold the period, even after a success
    filled_ms: float  # when it stopped holding the period

    def runs_at(self, at_ms):
        """The runs that say how it stands at that moment: after a success, only the reruns that outlast that."""
        successes = [run for run in self.runs if run.succeeded and run.end_ms <= at_ms]
        if not successes:
            return self.runs
        return [run for run in self.reruns if run.start_ms <= at_ms and run[:2] > max(successes)[:2]] or None


def merged(spans):
    found = []
    for began_ms, ended_ms in sorted(spans):
        if found and began_ms <= found[-1][1]:
            found[-1][1] = max(found[-1][1], ended_ms)
        else:
            found.append([began_ms, ended_ms])
    return found


def _earliest_end_ms(habit, span, started_ms, has_failed, now_ms):
    """Only one run in twenty would end before then."""
    usual_ms, spread, offset_ms = habit
    if started_ms is None:
        late_ms = now_ms - span.start_ms - offset_ms
        wait_ms = RESTART_MS if has_failed else min(late_ms, RESTART_MS) if late_ms > 0 else -late_ms
        return now_ms + wait_ms + usual_ms / 19**spread
    lasted_ms = now_ms - started_ms
    longer_ms = max(usual_ms, lasted_ms)
    odds = ((usual_ms / longer_ms) ** (1 / spread) + 20 * (lasted_ms / longer_ms) ** (1 / spread)) / 19
    return started_ms + max(longer_ms * odds**spread, 2 * lasted_ms - usual_ms * exp(5 * spread))


class AlertOracle:
    def __init__(self, trace, oracle, courses, *, is_asset):
        """The courses have taken all their claims."""
        self._trace, self._oracle, self._courses, self._is_asset = trace, oracle, courses, is_asset
        self._habits = {}
        self._poll_ms = 1000 * trace.edits[0].arguments["poke_interval"]
        self._stuck_ms = 1000 * trace.edits[0].arguments.get("stuck_after", 86400)

    def faults(self, owed_by_ms):
        for alert in self._trace.alerts:
            if alert.kind == "blocked" and not self._may_be_blocked(alert.at_ms):
                yield f"Nothing was blocked for {alert}."
            for label in alert.periods if alert.kind not in ("blocked", "failed", "overdue") else ():
                if label not in self._courses or not self._may_send(alert, self._courses[label]):
                    yield f"{label} was not {alert.kind} at {alert.at_ms}."
        yield from self._outage_faults()
        if self._is_asset:
            yield from self._unclaimed_faults()
            yield from self._outbox_faults(owed_by_ms)
        for label, course in self._courses.items() if self._oracle else ():
            for kind in ("at_risk", "late", "stuck", "outdated"):
                sent = [each.at_ms for each in self._trace.alerts if each.kind == kind and label in each.periods]
                most = 1 + (kind == "at_risk" and "finish_by" in self._trace.edits[0].arguments)
                if kind == "stuck" and any(edit.arguments.get("in_order") for edit in self._trace.edits):
                    most += course.turn + course.is_skipped  # each time that it waits to fire again
                if kind == "outdated":
                    most = course.turn + course.is_skipped + len(self._redos_ms(course)) + self._drops_of(label)
                if kind == "outdated" and self._trace.was_passed_over(label):  # each rerun then fails to refire it
                    most = len(sent)
                if len(sent) > max(most, 1) and self._trace.was_calm(sent[0] - SEEN_MS, sent[-1]):
                    yield f"{label} was {kind} more than once: at {sent}."
                if (by_ms := self._owed_ms(kind, course, owed_by_ms)) and not any(ms <= by_ms for ms in sent):
                    yield f"{label} was owed {kind} by {by_ms}, and got it at {sent}."

    # What may be sent

    def _may_send(self, alert, course):
        trace, at_ms, period = self._trace, alert.at_ms, course.period
        if (dropped_ms := trace.dropped_ms(period.label)) and self._was_seen(dropped_ms, at_ms):
            return False
        edits = [edit for edit in trace.edits if edit.at_ms <= at_ms]
        if alert.kind == "outdated":
            if any(ms <= at_ms for ms in self._redos_ms(course)):
                return True
            # After an edit its receipt may lack a slot, and then it can only be reported.
            reports = edits[1:] or edits[0].arguments.get("on_rerun") != "refire"
            return reports and any(self._may_be_outdated(period, edit.arguments, at_ms) for edit in edits)
        if alert.kind == "at_risk" and "finish_by" in edits[0].arguments:  # benchmarks/ judges that estimate
            return True
        if alert.kind == "stuck" and any(self._may_hold_others(course, edit.arguments, at_ms) for edit in edits):
            return True
        return any(self._may_lack(alert, course, edit.arguments) for edit in edits)

    def _may_hold_others(self, course, arguments, at_ms):
        """Under `in_order`, with no deadline of its own: it is to fire again, or was due before the arming."""
        trace, armed_ms = self._trace, self._trace.armings[-1].at_ms
        has_fired = course.is_skipped or any(claim.at_ms <= at_ms for claim in trace.claims_of(course.period.label))
        was_due = self._deadline_ms(arguments, course.period) <= armed_ms + trace.skew_ms
        return arguments.get("in_order") and (has_fired or was_due) and at_ms >= trace.began_ms + self._stuck_ms

    def _redos_ms(self, course):
        """Under `in_order`, when an earlier period fired again."""
        earlier = [label for label, each in self._courses.items() if each.period < course.period]
        again = (c for label in earlier for c in self._trace.claims_of(label)[not self._courses[label].is_skipped :])
        return [claim.at_ms for claim in again if claim.arguments.get("in_order")]

    def _drops_of(self, label):
        return sum(order.subject == label and order.dismisses == "reruns" for order in self._trace.orders)

    def _may_lack(self, alert, course, arguments):
        trace, at_ms, period = self._trace, alert.at_ms, course.period
        due_ms = self._deadline_ms(arguments, period) if alert.kind == "stuck" else dates.due_ms(arguments, period)
        if not trace.began_ms - trace.skew_ms < due_ms < FOREVER:
            return False
        must, _ = trace.standing(period.label, 0, at_ms) if trace.armings[0].at_ms <= at_ms else ((), ())
        waivers = [order for order in must if self._was_seen(order.stored_ms, at_ms)]
        waits_from_ms = at_ms if arguments.get("in_order") and alert.kind == "stuck" else trace.edited_by_ms(at_ms)
        slots = self._required(course, arguments, waivers, waits_from_ms)
        if alert.kind == "at_risk":
            from_ms = at_ms - self._poll_ms - SEEN_MS if self._is_clear(at_ms, at_ms, arguments) else trace.began_ms
            spans = (span for slot in slots for span in self._risks(slot, due_ms))
            return any(began <= at_ms + trace.skew_ms and ended >= from_ms - trace.skew_ms for began, ended in spans)
        moment_ms = due_ms + self._stuck_ms * (alert.kind == "stuck")
        read_ms = moment_ms - (self._poll_ms + SEEN_MS) * (alert.kind == "stuck")
        return at_ms >= moment_ms - trace.skew_ms and any(
            slot.filled_ms > read_ms or trace.was_unreadable(slot.job, read_ms, at_ms) for slot in slots
        )

    def _may_be_outdated(self, period, arguments, at_ms):
        """Its firing need not have been claimed yet."""
        trace, course = self._trace, Course(self._oracle, period)
        slots = self._oracle.slots(period, arguments, None, counts_earlier_runs=True)
        waivers = [order for order in trace.orders if order.subject == period.label]
        versions = [edit.arguments for edit in trace.edits if edit.at_ms <= at_ms]
        needed = [self._oracle.slots(period, each, None, counts_earlier_runs=True) for each in versions]
        close = min(course.close(*pair, waivers) for pair in zip(needed, versions, strict=True))
        close = after(close[0] - 1) if versions[1:] else close  # positions differ from one list of jobs to the next
        own = [slot for slot in slots if not slot.span.is_coarser_than(period)]
        ends = [(slot, end) for slot in own for end in slot.ends if trace.began_ms <= end[0] + trace.skew_ms]
        return any(
            max(end[0], close[0]) <= at_ms + trace.skew_ms
            and (end > close or trace.was_unreadable(slot.job, end[0], at_ms))
            for slot, end in ends
        )

    def _may_be_blocked(self, at_ms):
        """A sensor also says so before it fails. A firing waits for its claim only if Airflow is unwell or full."""
        trace, jobs = self._trace, [job for edit in self._trace.edits for job in edit.arguments["jobs"]]
        moments = [at_ms, at_ms - GRACE_MS] if self._is_asset else [at_ms]
        is_unreadable = any(all(trace.was_unreadable(job, ms, ms) for ms in moments) for job in jobs)
        return is_unreadable or trace.was_full(at_ms - GRACE_MS, at_ms) or not trace.was_calm(at_ms - GRACE_MS, at_ms)

    # What is owed

    def _owed_ms(self, kind, course, owed_by_ms):
        """By when it had to be sent, if at all."""
        trace, period = self._trace, course.period
        arguments, armed_ms = trace.edits[-1].arguments, max(trace.armings[-1].from_ms.values())
        from_ms = max(armed_ms, trace.edits[-1].at_ms, trace.armings[-1].at_ms) + trace.skew_ms
        if trace.dropped_ms(period.label) or course.may_stay_off:
            return None
        if kind == "outdated":
            reruns = course.reported_reruns_ms(arguments)
            if not reruns:
                return None
            known_ms = max(
                [from_ms, min(reruns) + self._poll_ms, *(claim.at_ms for claim in trace.claims_of(period.label))]
            )
            return trace.calm_until_ms(known_ms, SEEN_MS, arguments["jobs"])
        due_ms = self._deadline_ms(arguments, period) if kind == "stuck" else dates.due_ms(arguments, period)
        claims = trace.claims_of(period.label)
        has_fired_before = course.is_skipped or (claims and claims[0].arguments != arguments)
        if not from_ms < due_ms < FOREVER or has_fired_before or not self._oracle.is_recent(period):
            return None
        waivers = [order for order in trace.orders if order.subject == period.label]
        slots = self._required(course, arguments, waivers)
        if kind == "at_risk":
            for began_ms, ended_ms in merged(span for slot in slots for span in self._risks(slot, due_ms)):
                polled_ms = max(began_ms, from_ms, period.start_ms) + self._poll_ms
                if (by_ms := trace.calm_until_ms(polled_ms, SEEN_MS, arguments["jobs"])) < min(ended_ms, owed_by_ms):
                    return by_ms
            return None
        moment_ms = due_ms + self._stuck_ms * (kind == "stuck")
        filled_ms = max((slot.filled_ms for slot in slots), default=0)
        if not moment_ms < min(filled_ms, owed_by_ms):
            return None
        by_ms = trace.calm_until_ms(moment_ms, SEEN_MS, arguments["jobs"])
        # Only a read shows that a rerun is active. A slot with no run at all is late even if its job cannot be read.
        if not all(any(run.succeeded and run.end_ms <= moment_ms for run in slot.runs) for slot in slots):
            by_ms = min(by_ms, trace.calm_until_ms(moment_ms, UNREADABLE_MS + SEEN_MS))
        return by_ms if by_ms < filled_ms else kind == "late" and self._is_asset and FOREVER

    def _outage_faults(self):
        """One `blocked` for a workspace that answers nothing for all of the grace."""
        trace, job = self._trace, self._trace.edits[0].arguments["jobs"][0]  # no edit takes the first job away
        for conn_id, began_ms, ended_ms in trace.outages():
            told = [each.at_ms for each in trace.alerts if each.kind == "blocked" and conn_id in each.conn_ids]
            if conn_id == job["databricks_conn_id"] and (by_ms := self._blocked_by_ms(began_ms)) < ended_ms:
                from_ms = self._last_read_ms(job, began_ms)
                if not any(from_ms <= ms <= by_ms for ms in told):
                    yield f"{conn_id} was down from {began_ms} to {ended_ms}, and no alert said so by {by_ms}."
            if sum(began_ms <= ms <= ended_ms for ms in told) > 1 and trace.was_calm(began_ms, ended_ms):
                yield f"One outage of {conn_id} was told more than once: at {told}."

    def _unclaimed_faults(self):
        """A second watcher may find a firing and die, a poll before the one that stays finds it."""
        trace = self._trace
        lasting = (ring for ring in trace.rings if not trace.was_visited(ring[0]))
        for firing_id, rings in groupby(lasting, key=lambda ring: ring[1]):
            moments = [ms for ms, _ in rings]
            for earlier_ms, later_ms in pairwise(moments):  # one edit may take a firing back, and another return it
                if sum(earlier_ms < edit.at_ms < later_ms for edit in trace.edits) > 1:
                    moments = [ms for ms in moments if ms >= later_ms]
            by_ms = self._blocked_by_ms(moments[0])
            told = (each.at_ms for each in trace.alerts if each.kind == "blocked")
            first_ms = next(ms for ms, other in trace.rings if other == firing_id)
            if by_ms < moments[-1] and not any(first_ms <= ms <= by_ms for ms in told):
                yield f"{firing_id} was unclaimed from {moments[0]} to {moments[-1]}, and no alert said so by {by_ms}."

    def _blocked_by_ms(self, began_ms):
        """An asset stores when an outage began. A sensor's trigger cannot, so a restart may begin the grace anew."""
        calm_until_ms = self._trace.calm_until_ms
        if self._is_asset:
            return calm_until_ms(calm_until_ms(began_ms, UNREADABLE_MS) + GRACE_MS, SEEN_MS)
        return calm_until_ms(began_ms, UNREADABLE_MS + GRACE_MS + SEEN_MS)

    def _last_read_ms(self, job, before_ms):
        """When any earlier outage was surely seen to be over."""
        trace = self._trace
        own = (ms for ms, conn_id in reversed(trace.answered) if conn_id == job["databricks_conn_id"])
        earlier = (ms for ms in own if ms + SEEN_MS < before_ms)
        return next((ms for ms in earlier if trace.calm_until_ms(ms, SEEN_MS, [job]) == ms + SEEN_MS), 0)

    def _outbox_faults(self, owed_by_ms):
        """No crash loses an alert that was stored. Only one that has failed for an hour is given up."""
        trace = self._trace
        for (kind, periods), found_ms in trace.outbox.items():
            by_ms = trace.calm_until_ms(found_ms, SEEN_MS)
            sent = (each.at_ms for each in trace.alerts if (each.kind, tuple(each.periods)) == (kind, periods))
            if trace.was_visited(found_ms):  # the watcher that stays finds it by itself
                continue
            if by_ms < min(found_ms + RETRY_MS, owed_by_ms) and not any(found_ms <= ms <= by_ms for ms in sent):
                yield f"The {kind} of {periods} was stored at {found_ms}, and not sent by {by_ms}."

    # Facts

    def _required(self, course, arguments, waivers, edited_ms=0):
        armed = self._trace.armings[0]
        is_old = not self._oracle.is_recent(course.period) and armed.arguments["jobs"] == arguments["jobs"]
        slots = self._oracle.slots(course.period, arguments, armed if is_old else None, counts_earlier_runs=not is_old)
        complete_ms = max(course.complete(slots, arguments, waivers)[0], edited_ms)
        return [
            Required(
                slot.job,
                slot.span,
                slot.runs,
                [run for run in slot.reruns(course.period) if run.start_ms <= complete_ms],
                course.released(slot, arguments, waivers, complete_ms)[0],
            )
            for slot in slots
            if not slot.job.get("optional")
        ]

    def _deadline_ms(self, arguments, period):
        return dates.due_ms(arguments, period) if "due" in arguments else dates.over_ms(arguments, period)

    def _risks(self, slot, due_ms):
        """From when to when the slot was not going to make it. Nothing changes but at a start or an end."""
        runs = [run for run in self._trace.runs if run.suits(slot.job)]
        until_ms = min(slot.filled_ms, due_ms)
        changes = {ms for run in runs for ms in (run.start_ms, run.end_ms) if self._trace.began_ms < ms < until_ms}
        moments = sorted({min(self._trace.began_ms, until_ms), *changes, until_ms})
        for at_ms, next_ms in pairwise(moments):
            if (own := slot.runs_at(at_ms)) is None:
                continue
            if (key := (repr(slot.job), at_ms)) not in self._habits:
                self._habits[key] = self._habit(slot.job, runs, at_ms)
            habit = self._habits[key]
            starts = [run.start_ms for run in own if run.start_ms <= at_ms < run.end_ms]
            has_failed = not starts and any(run.end_ms <= at_ms for run in own)
            if habit is None:
                from_ms = at_ms if has_failed else FOREVER
            else:
                ends_ms = partial(_earliest_end_ms, habit, slot.span, max(starts, default=None), has_failed)
                seconds = range(
                    int(at_ms if starts or has_failed else max(at_ms, slot.span.start_ms + min(habit[2], 0))),
                    int(next_ms),
                    1000,
                )
                index = bisect_left(seconds, True, key=lambda now_ms, ends_ms=ends_ms: ends_ms(now_ms) > due_ms)
                from_ms = seconds[index] if index < len(seconds) else FOREVER
            if from_ms < next_ms:
                yield from_ms, next_ms

    def _habit(self, job, runs, at_ms):
        """The median of its durations, their spread, and its usual start within a slot."""
        ended = sorted(run for run in self._trace.runs if run.is_of(job) and run.end_ms <= at_ms)
        successes = [run for run in ended[-25:] if run.succeeded and run.suits(job)][-15:]
        slots = ((run, dates.slot_of(self._trace.edits[0].arguments, job, run, runs)) for run in successes)
        if len(successes) < 5 or not (starts_ms := [run.start_ms - slot.start_ms for run, slot in slots if slot]):
            return None
        durations_ms = [max(run.end_ms - run.start_ms, 1) for run in successes]
        usual_ms = median(durations_ms)
        return usual_ms, max(median(abs(log(ms / usual_ms)) for ms in durations_ms) / log(3), 0.02), median(starts_ms)

    def _was_seen(self, stored_ms, at_ms):
        return stored_ms + SEEN_MS < at_ms and self._trace.was_calm(stored_ms, at_ms)

    def _is_clear(self, from_ms, until_ms, arguments):
        trace = self._trace
        is_unreadable = any(trace.was_unreadable(job, from_ms, until_ms) for job in arguments["jobs"])
        return trace.was_calm(from_ms - self._poll_ms, until_ms) and not is_unreadable
