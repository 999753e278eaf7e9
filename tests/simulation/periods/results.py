"""What `in_order` and a firing's result call for. It imports nothing from the product."""

from itertools import pairwise

from tests.simulation.periods import dates
from tests.simulation.periods.dates import FOREVER

LOOK_MS = 30_000  # between two looks at a DAG run
SEEN_MS = 60_000
STATE_READ_MS = 600_000  # between two reads of its state by a watcher that has no news


class Results:
    def __init__(self, trace, oracle, courses):
        self._trace, self._oracle, self._courses = trace, oracle, courses

    def order_faults(self):
        """No period starts before each one ahead of it has succeeded."""
        for claim in self._trace.claims:
            if not claim.arguments.get("in_order") or claim.subject not in self._courses:
                continue
            for label, course in self._ahead_of(claim.subject).items():
                is_expected = dates.needs(claim.arguments, course.period) and not course.may_stay_off
                if is_expected and not self._has_passed(label, claim.at_ms):
                    yield f"{claim.subject} was claimed at {claim.at_ms}, before {label} had succeeded."

    def may_be_held(self, subject, at_ms):
        """Whether an earlier period, or its own last firing, may hold it at that moment."""
        arguments = next(edit.arguments for edit in reversed(self._trace.edits) if edit.at_ms <= at_ms)
        if not arguments.get("in_order"):
            return False
        own = [claim for claim in self._trace.claims_of(subject) if claim.at_ms < at_ms]
        if own and self._trace.state_of(own[-1], at_ms) not in ("success", "failed"):
            return True
        period = self._courses[subject].period
        between = dates.spans(arguments["timezone"], period.unit, self._trace.began_ms, period.start_ms)
        if any(each.label not in self._courses and dates.needs(arguments, each) for each in between):
            return True  # nothing has run for that one, nor been ordered
        return any(self._may_hold(label, course, arguments, at_ms) for label, course in self._ahead_of(subject).items())

    def _may_hold(self, label, course, arguments, at_ms):
        if self._is_dropped(label, at_ms):
            return False
        if course.held is None:
            return bool(dates.needs(arguments, course.period))
        _, orders = self._trace.standing(label, course.turn, at_ms)
        will_refire = any(edit.arguments.get("on_rerun") == "refire" for edit in self._trace.edits)
        will_refire = will_refire and course.reruns_ms(course.readings(arguments, self._trace.armings[-1])[-1])
        return bool(orders or will_refire) or not self._has_passed(label, at_ms)

    def _ahead_of(self, subject):
        period = self._courses[subject].period
        earlier = {label: course for label, course in self._courses.items() if course.period < period}
        return {label: course for label, course in earlier.items() if self._oracle.is_recent(course.period)}

    def _has_passed(self, label, at_ms):
        claims = [claim for claim in self._trace.claims_of(label) if claim.at_ms < at_ms]
        if not claims:
            return self._courses[label].is_skipped or self._is_dropped(label, at_ms)
        is_dismissed = any(drop.stored_ms <= at_ms for drop in self._trace.dismissals(label, len(claims)))
        return is_dismissed or self._trace.state_of(claims[-1], at_ms) == "success"

    def _is_dropped(self, label, at_ms):
        return (self._trace.dropped_ms(label) or FOREVER) <= at_ms

    # Alerts

    def alert_faults(self, owed_by_ms):
        yield from self._failure_faults(owed_by_ms)
        for label, course in self._courses.items() if self._oracle else ():
            yield from self._overdue_faults(label, course, owed_by_ms)

    def _failure_faults(self, owed_by_ms):
        trace, sent = self._trace, [alert for alert in self._trace.alerts if alert.kind == "failed"]
        failures = [
            (c, ms) for c in trace.claims for ms, state in trace.states.get(c.firing_id, ()) if state == "failed"
        ]
        for alert in sent:
            failed = {claim.subject for claim, ms in failures if ms <= alert.at_ms}
            if not (failed and failed.issuperset(alert.periods)):
                yield f"Nothing had failed for {alert}."
        for claim, failed_ms in failures:
            own = [
                alert.at_ms
                for alert in sent
                if alert.at_ms >= failed_ms and claim.subject in (alert.periods or [claim.subject])
            ]
            known_ms = max(failed_ms, self._known_ms(claim))
            by_ms = trace.calm_until_ms(known_ms, LOOK_MS + 2 * SEEN_MS, trace.edits[-1].arguments["jobs"])
            if by_ms < min(owed_by_ms, self._outstanding_until_ms(claim)) and not any(ms <= by_ms for ms in own):
                yield f"{claim.subject} failed at {failed_ms}, and no alert said so by {by_ms}."
        if sent and len(sent) > len(failures) and trace.was_calm(sent[0].at_ms - SEEN_MS, sent[-1].at_ms):
            yield f"{len(failures)} failures brought {sent}."

    def _known_ms(self, claim):
        """A DAG run that a person starts may claim a firing before the watcher has found it."""
        rung = {firing_id for at_ms, firing_id in self._trace.rings if at_ms <= claim.at_ms}
        if not self._trace.rings or claim.firing_id in rung:
            return claim.at_ms
        return claim.at_ms + min(1000 * claim.arguments["poke_interval"], STATE_READ_MS)

    def _outstanding_until_ms(self, claim):
        """When it was cleared, marked, dropped or followed by another firing of its subject."""
        trace, own = self._trace, self._trace.claims_of(claim.subject)
        turn = [each.firing_id for each in own].index(claim.firing_id) + 1
        changes = [ms for (_, before), (ms, _) in pairwise(trace.states[claim.firing_id]) if before == "failed"]
        drops = [order.planned_ms for order in trace.orders if (order.verb, order.subject) == ("drop", claim.subject)]
        return min([FOREVER, *changes, *drops, *(each.at_ms for each in own[turn:])])

    def _overdue_faults(self, label, course, owed_by_ms):
        trace = self._trace
        sent = [alert.at_ms for alert in trace.alerts if alert.kind == "overdue" and label in alert.periods]
        deadlines_ms = {self.finish_by_ms(edit.arguments, course.period) for edit in trace.edits}
        success_ms = self.first_success_ms(label)
        for at_ms in sent:
            if not min(deadlines_ms) <= min(at_ms, success_ms + trace.skew_ms + self._unseen_ms(success_ms, at_ms)):
                yield f"{label} was not overdue at {at_ms}."
        if len(sent) > 1 and trace.was_calm(sent[0] - SEEN_MS, sent[-1]):
            yield f"{label} was overdue more than once: at {sent}."

        finish_by_ms, is_dropped = max(deadlines_ms), any(o.subject == label and o.verb == "drop" for o in trace.orders)
        is_awaited = self._oracle.is_recent(course.period) and dates.needs(trace.edits[0].arguments, course.period)
        if trace.edits[1:] or course.is_skipped or is_dropped or not is_awaited:
            return
        by_ms = trace.calm_until_ms(finish_by_ms, LOOK_MS + 2 * SEEN_MS, trace.edits[0].arguments["jobs"])
        is_owed = trace.armings[0].at_ms + trace.skew_ms < finish_by_ms and by_ms < min(success_ms, owed_by_ms)
        if is_owed and not any(ms <= by_ms for ms in sent):
            yield f"{label} was owed overdue by {by_ms}, and got it at {sent}."

    def _unseen_ms(self, success_ms, at_ms):
        """While Airflow does not answer, a firing is judged by what was last seen of it."""
        return 0 if success_ms > at_ms or self._trace.was_calm(success_ms, at_ms) else at_ms - success_ms

    def first_success_ms(self, label):
        states = (self._trace.states.get(claim.firing_id, ()) for claim in self._trace.claims_of(label))
        return min((ms for own in states for ms, state in own if state == "success"), default=FOREVER)

    @staticmethod
    def finish_by_ms(arguments, period):
        return dates.due_ms(arguments | {"due": arguments.get("finish_by")}, period)
