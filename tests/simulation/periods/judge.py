"""Holds a seed's claims against the oracles."""

from itertools import combinations

from tests.simulation.periods import dates
from tests.simulation.periods.alerts import AlertOracle
from tests.simulation.periods.groups import GroupCourse
from tests.simulation.periods.oracle import Course, Oracle
from tests.simulation.periods.results import Results
from tests.simulation.periods.trace import RACE_MS

MINUTE_MS = 60_000


def faults(trace, owed_by_ms, now_ms, *, alerts_as=None):
    """What is wrong, if all that closed by `owed_by_ms` has had time to be claimed. Alerts depend on the form."""
    if not trace.armings or trace.armings[-1].from_ms.keys() != {
        j["job_id"] for j in trace.edits[-1].arguments["jobs"]
    }:
        yield "It is not armed for its jobs."
        return
    oracle = Oracle(trace) if "period" in trace.edits[0].arguments else None
    courses, closings = _courses(trace, oracle, now_ms), {}
    yield from (f"Nothing was ever for {claim}." for claim in trace.claims if claim.subject not in courses)
    results = Results(trace, oracle, courses)
    for subject, course in courses.items():  # oldest first, so each knows all about those ahead of it
        yield from _course_faults(trace, subject, course, results, closings, owed_by_ms, now_ms)
    yield from results.order_faults()
    if len({claim.firing_id for claim in trace.claims}) < len(trace.claims):
        yield "Two firings have one id."
    else:
        yield from _sequence_faults(trace, courses, closings)
    yield from _order_faults(trace, courses)
    if alerts_as:
        yield from results.alert_faults(owed_by_ms)
        yield from AlertOracle(trace, oracle, courses, is_asset=alerts_as == "asset").faults(owed_by_ms)


def _courses(trace, oracle, now_ms):
    if oracle:
        return {
            label: Course(oracle, period)
            for label, period in sorted(oracle.periods(now_ms).items(), key=lambda each: each[1])
        }
    groups = {run.group for run in trace.runs} | {order.subject for order in trace.orders}
    return {group: GroupCourse(trace, group) for group in sorted(groups - {None})}


def _course_faults(trace, subject, course, results, closings, owed_by_ms, now_ms):
    dropped_ms = trace.dropped_ms(subject)
    for claim in trace.claims_of(subject):
        if dropped_ms and claim.at_ms > dropped_ms:
            yield f"{subject} fired at {claim.at_ms}, although it was dropped at {dropped_ms}."
        if not claim.arguments.get("in_order"):
            yield from _delay_faults(trace, course, claim)
        allowed = list(course.outcomes(claim))
        if not (closed := course.take(claim)):
            yield f"Firing {course.turn} of {subject!r} at {claim.at_ms} had {claim.runs}, and lacked {claim.missing}."
            yield f"The oracle allows: {allowed}"
            return
        closings[claim.firing_id] = closed
    if (
        not dropped_ms
        and (owed_ms := course.owed_ms(now_ms)) <= owed_by_ms
        and not results.may_be_held(subject, now_ms)
    ):
        yield f"Firing {course.turn + 1} of {subject!r} closed at {owed_ms}, and never came."


def _delay_faults(trace, course, claim):
    """A waiver that leaves nothing to wait for fires within a minute, even if the waived job's workspace is down."""
    orders, _ = trace.standing(claim.subject, course.turn, claim.at_ms)
    if not orders or course.owed_ms(claim.at_ms) > (stored_ms := orders[-1].stored_ms):
        return
    run_ids, poll_ms = {run[2] for run in claim.runs}, 1000 * claim.arguments["poke_interval"]
    polled = [run.end_ms + poll_ms for run in trace.runs if run.run_id in run_ids]  # an order calls for no poll
    from_ms = max([stored_ms, *polled, *(other.at_ms for other in trace.claims if other.at_ms < claim.at_ms)])
    others = [job for job in claim.arguments["jobs"] if not any(order.waives(job["job_id"]) for order in orders)]
    is_held = any(trace.was_unreadable(job, stored_ms, claim.at_ms) for job in others)
    is_held = is_held or trace.was_full(stored_ms, claim.at_ms)
    if claim.at_ms - from_ms > MINUTE_MS and trace.was_calm(stored_ms, claim.at_ms) and not is_held:
        yield f"Order {orders[-1].number} of {stored_ms} fired only at {claim.at_ms}."


def _sequence_faults(trace, courses, closings):
    """P3. Only a job that cannot be read lets a firing pass one that closed before it."""
    for first, second in combinations([claim for claim in trace.claims if claim.firing_id in closings], 2):
        if second.arguments.get("in_order"):  # `Results` has that order
            continue
        ranks = [getattr(courses[claim.subject], "period", ()) for claim in (first, second)]
        closed_ms = closings[second.firing_id].latest_ms
        if (closings[first.firing_id].earliest_ms, ranks[0]) <= (closed_ms, ranks[1]):
            continue
        jobs = [job for job, _ in dates.needs(second.arguments, ranks[1])] if ranks[1] else second.arguments["jobs"]
        if not any(trace.was_unreadable(job, closed_ms, second.at_ms) for job in jobs):
            yield f"{first.subject} fired at {first.at_ms}, ahead of {second.subject}, which closed at {closed_ms}."


def _order_faults(trace, courses):
    """Each order is in the receipt of the firing that it was for and in no other, or is said to have had no effect."""
    for order in trace.orders:
        claims = trace.claims_of(order.subject)
        for turn, claim in enumerate(claims):
            is_carried = order.verb == "waive" and turn > order.turn and "waived" in claim.missing.values()
            if order.number in claim.orders and turn != order.turn and not is_carried:
                yield f"{order} was applied to firing {turn + 1}."
        if len(claims) <= order.turn or order.number in claims[order.turn].orders:
            continue
        told = sum("had no effect" in notice and (order.subject or "next firing") in notice for notice in trace.notices)
        must, _ = trace.standing(order.subject, order.turn, claims[order.turn].at_ms)
        is_skipped = getattr(courses[order.subject], "is_skipped", False)
        is_void = trace.was_passed_over(order.subject) or (told and (is_skipped or trace.had_nothing_to_waive(order)))
        if order in must and not is_void and ("period" in claims[0].arguments or not told):
            yield f"{order} is not in the receipt of its firing."
        if (
            order.verb == "drop"
            and order.dismisses != "failure"
            and claims[order.turn].at_ms <= order.stored_ms + RACE_MS
            and not told
            and max(claims[order.turn].orders, default=0) < order.number  # else it was applied, before that one
        ):
            yield f"{order} lost to a claim, and nobody was told."
