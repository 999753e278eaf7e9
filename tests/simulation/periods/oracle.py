"""Rules P2 to P8, for someone who knows all that happened. It imports nothing from the product.

It follows one period at a time through its claims. A firing is a cut through the completions, in the order of replay,
and has each slot's latest up to that cut. As a rule just one cut is right. An order, an edit or `on_backlog="latest"`
takes effect when the barrier comes to see it, so then any cut between the two moments is.
"""

from itertools import chain, pairwise
from typing import NamedTuple

from tests.simulation.periods import dates
from tests.simulation.periods.dates import FOREVER
from tests.simulation.periods.trace import RACE_MS

NEVER = (FOREVER, 0, 0)
HISTORY_MS = 60 * 86_400_000  # for which Databricks keeps runs


class Closed(NamedTuple):
    """Between which moments a firing closed."""

    earliest_ms: float
    latest_ms: float


class Slot(NamedTuple):
    job: dict
    span: dates.Span
    ends: list  # the places of the completions that count, in order: end time, the job's position, run id
    runs: list  # all that are for it, whatever their outcome
    position: int

    @property
    def key(self):
        return self.job["job_id"], self.span.label

    def latest(self, cut):
        return max((end for end in self.ends if end <= cut), default=None)

    def reruns(self, period):
        """The runs that can hold the period, if the slot has had a completion."""
        if self.span.is_coarser_than(period):
            return []
        return [run for run in self.runs if not run.was_skipped and ("date_from" in self.job or not run.is_scheduled)]

    def good_after(self, run):
        """The run's own end if it succeeded, and otherwise the first success after that."""
        place = run.end_ms, self.position, run.run_id
        return place if run.succeeded else min((end for end in self.ends if end > place), default=NEVER)


def after(ms):
    """The place that follows all completions of that millisecond."""
    return ms, FOREVER, 0


def is_beside_a_waiver(job, orders, claim):
    waived = (each for each in claim.arguments["jobs"] if any(order.job_id == each["job_id"] for order in orders))
    return any(each["databricks_conn_id"] == job["databricks_conn_id"] for each in waived)


def cuts_between(first, last, ends):
    return [first, *sorted(end for end in ends if first < end <= last)] if first <= last and first != NEVER else []


class Oracle:
    def __init__(self, trace):
        self.trace = trace
        self._by_slot = {}

    def periods(self, until_ms):
        """By label, all that have a run or an order for them, or may be awaited."""
        arguments = self.trace.edits[0].arguments
        zone, unit = arguments["timezone"], dates.unit_of(arguments)
        first = dates.span_at(zone, unit, self.trace.began_ms)
        while self.is_recent(first):
            first = dates.span_at(zone, unit, first.start_ms - 1)
        times = {(first.start_ms, until_ms)}
        times |= {period[:2] for period in self.trace.periods}
        for edit in self.trace.edits:
            times |= {slot[:2] for job in edit.arguments["jobs"] for slot in self._runs_by_slot(job)}
        return {period.label: period for span in sorted(times) for period in dates.spans(zone, unit, *span)}

    def slots(self, period, arguments, arming, *, counts_earlier_runs):
        def slot(job, span):
            runs, position = self._runs_by_slot(job).get(span, []), arguments["jobs"].index(job)
            from_ms = arming.from_ms[job["job_id"]] if arming else 0
            is_read_again = from_ms != self.trace.armings[0].from_ms.get(job["job_id"])
            if counts_earlier_runs is True or (counts_earlier_runs == "where edited" and is_read_again):
                from_ms -= HISTORY_MS
            ends = [(run.end_ms, position, run.run_id) for run in runs if run.succeeded and run.end_ms >= from_ms]
            return Slot(job, span, sorted(ends), runs, position)

        return [slot(*need) for need in dates.needs(arguments, period)]

    def is_recent(self, period):
        """P6."""
        first = self.trace.armings[0]
        return dates.over_ms(first.arguments, period) > min(first.from_ms.values()) - 1000 * first.arguments["lookback"]

    def _runs_by_slot(self, job):
        if (key := repr(job)) not in self._by_slot:
            found = self._by_slot[key] = {}
            runs = [run for run in self.trace.runs if run.suits(job)]
            for run in runs:
                if slot := dates.slot_of(self.trace.edits[0].arguments, job, run, runs):
                    found.setdefault(slot, []).append(run)
        return self._by_slot[key]


class Course:
    """One period, from the arming through each of its firings."""

    def __init__(self, oracle, period):
        self._oracle, self._trace, self.period = oracle, oracle.trace, period
        self.turn = 0
        self.held = None  # once it has fired: the end time and run id, or None, by job id and slot
        self._fired_ms, self._fired_under = 0, None
        first = self._trace.armings[0]
        slots = oracle.slots(period, first.arguments, first, counts_earlier_runs=oracle.is_recent(period))
        close = self.close(slots, first.arguments)
        self.is_skipped = close < self._arming_place(first.arguments, first, close) and not self._was_waived(slots)
        if self.is_skipped:
            ends = {slot.key: [end for end in slot.ends if end[0] < first.from_ms[slot.key[0]]] for slot in slots}
            self.held = {key: own[-1][::2] if own else None for key, own in ends.items()}
            self._fired_ms, self._fired_under = first.at_ms, first.arguments

    def take(self, claim):
        """When it closed, or None if that firing is not one that the rules allow."""
        given = list(claim.runs)
        found = [closed for runs, closed in self.outcomes(claim) if runs == given]
        ends = {run.run_id: (run.end_ms, run.run_id) for run in self._trace.runs}
        self.held = dict.fromkeys(claim.missing) | {(job_id, slot): ends[run_id] for job_id, slot, run_id in given}
        self.turn, self._fired_ms, self._fired_under = self.turn + 1, claim.at_ms, claim.arguments
        return Closed(min(c.earliest_ms for c in found), max(c.latest_ms for c in found)) if found else None

    def outcomes(self, claim):
        """Each list of runs that this claim may have."""
        if self.held is None and self._stays_off(claim.at_ms, surely=True):
            return
        readings = self.readings(claim.arguments, claim.arming)
        for slots in [*readings, *self._slot_by_slot(readings, claim)]:
            first, last = self._first_cuts(slots, claim) if self.held is None else self._later_cuts(slots, claim)
            last = self._as_seen(last, claim)
            closed, armed = Closed(first[0], last[0]), after(min(claim.arming.from_ms.values()) - 1)
            for cut in cuts_between(max(first, armed), last, [end for slot in slots for end in slot.ends]):
                chosen = [(slot, self._choice(slot, cut, claim)) for slot in slots]
                empty = [slot for slot, end in chosen if end is None]
                has_reasons = all(self._may_lack(slot, claim) for slot in empty) and len(empty) == len(claim.missing)
                if has_reasons:
                    yield [(*slot.key, end[1]) for slot, end in chosen if end], closed

    def owed_ms(self, at_ms):
        """When a firing closed that has to follow those taken, as things stand at that moment."""
        arguments = next(edit.arguments for edit in reversed(self._trace.edits) if edit.at_ms <= at_ms)
        arming = next(arming for arming in reversed(self._trace.armings) if arming.at_ms <= at_ms)
        orders, _ = self._trace.standing(self.period.label, self.turn, at_ms)
        readings = self.readings(arguments, arming)
        if self.held is None:
            waits_from_ms = FOREVER if arguments.get("in_order") else self._trace.edited_by_ms(at_ms)
            close = self.close(readings[0], arguments, orders, waits_from_ms)
            return FOREVER if self._stays_off(at_ms, surely=False) else close[0]
        if self._needs_changed(readings[0]):
            return FOREVER
        redos = [order.planned_ms for order in orders if order.verb == "redo"]
        reruns = self.lasting_reruns_ms(readings[0], "refire", at_ms)
        since_ms = min(self.reruns_ms(readings[0]), default=0)
        refires = [self._refire_ms(readings[0], arguments, orders, since_ms, min(reruns))] if reruns else []
        return min([*redos, *refires], default=FOREVER)

    def lasting_reruns_ms(self, slots, on_rerun, at_ms):
        """Those that each version of the arguments, from the rerun on, has treated in that way."""
        edits = [edit for edit in self._trace.edits if edit.at_ms <= at_ms]

        def treats(edit, slot):
            needed = self._oracle.slots(self.period, edit.arguments, None, counts_earlier_runs=True)
            is_needed = any(each.key == slot.key for each in needed) and not self._needs_changed(needed)
            return is_needed and edit.arguments.get("on_rerun", "report") == on_rerun

        def lasts(slot, rerun_ms):
            ended_ms = [*(edit.at_ms + self._trace.skew_ms for edit in edits[1:]), FOREVER]
            return all(
                treats(edit, slot) for edit, until_ms in zip(edits, ended_ms, strict=True) if rerun_ms <= until_ms
            )

        return [ms for slot in slots for ms in self.reruns_ms([slot]) if lasts(slot, ms)]

    def readings(self, arguments, arming):
        """P6 and P8. Earlier runs may count for an older period too, in two cases.

        It was open at a later arming, if the barrier had stored a run of it by then. Or it fires again, "with the
        newest completion of each slot".
        """
        is_recent, is_later = self._oracle.is_recent(self.period), arming != self._trace.armings[0]
        choices = [True] if is_recent else [False, *["where edited"] * is_later, *[True] * (is_later or self.turn > 0)]
        return [self._oracle.slots(self.period, arguments, arming, counts_earlier_runs=each) for each in choices]

    def _slot_by_slot(self, readings, claim):
        """In those two cases, the barrier may have read some of an older period's earlier runs, and not others."""
        taken = {run_id for *_, run_id in claim.runs}
        if len(readings) > 1:
            pairs = zip(readings[0], readings[-1], strict=True)
            yield [
                early if taken & {end[2] for end in set(early.ends) - set(new.ends)} else new for new, early in pairs
            ]

    def close(self, slots, arguments, waivers=(), edited_ms=0):
        """P3 and P4. After an edit, it may count as complete only from then on."""
        complete = self.complete(slots, arguments, waivers)
        complete_ms = max(complete[0], edited_ms)
        return max([complete, *(self.released(slot, arguments, waivers, complete_ms) for slot in slots)])

    def complete(self, slots, arguments, waivers=()):
        """When it first had all its runs."""
        places = [after(self.period.start_ms)] if all(s.span.is_coarser_than(self.period) for s in slots) else []
        places += [min([*self._counting(s, arguments), self._excused(s, arguments, waivers)]) for s in slots]
        return max(after(dates.not_before_ms(arguments, self.period)), *places) if slots else NEVER

    def _counting(self, slot, arguments):
        """From when each of its completions counts."""
        for end in slot.ends:
            until_ms = dates.waits_until_ms(arguments, self.period, slot.span, end[0])
            yield after(until_ms) if until_ms else end

    def released(self, slot, arguments, waivers, complete_ms):
        """When the slot was filled, and the reruns that had begun by `complete_ms` had been made good."""
        reruns = [slot.good_after(run) for run in slot.reruns(self.period) if run.start_ms <= complete_ms]
        return min(max([min([NEVER, *slot.ends]), *reruns]), self._excused(slot, arguments, waivers))

    def _excused(self, slot, arguments, waivers):
        waived = [after(order.planned_ms) for order in waivers if order.waives(*slot.key)]
        return min([NEVER, *waived, *[after(dates.due_ms(arguments, self.period))] * slot.job.get("optional", False)])

    def reruns_ms(self, slots, claimed_ms=None):
        """P5. Without those that a drop may have dismissed or, for a claim, those that it surely has."""
        drops = [drop for drop in self._trace.dismissals(self.period.label, self.turn) if drop.dismisses == "reruns"]
        if claimed_ms is None:
            dismissed_ms = max((drop.stored_ms + self._trace.skew_ms for drop in drops), default=0)
        else:
            dismissed_ms = max((drop.planned_ms for drop in drops if drop.stored_ms < claimed_ms - RACE_MS), default=0)
        own = (slot for slot in slots if not slot.span.is_coarser_than(self.period))
        armed_ms = {job_id: ms for arming in self._trace.armings[::-1] for job_id, ms in arming.from_ms.items()}
        return [
            end[0]
            for slot in own
            for end in slot.ends
            if end[::2] > (self.held.get(slot.key) or (0, 0)) and end[0] >= armed_ms.get(slot.key[0], FOREVER)
            if end[0] > dismissed_ms
        ]

    def reported_reruns_ms(self, arguments):
        slots = self.readings(arguments, self._trace.armings[-1])[0]
        return [] if self.held is None else self.lasting_reruns_ms(slots, "report", FOREVER)

    @property
    def may_stay_off(self):
        return self._stays_off(FOREVER, surely=False)

    def _stays_off(self, at_ms, *, surely):
        """P8. A barrier cannot tell when an edit was made, so a day is surely past only if it was there to see that."""
        trace, end_ms = self._trace, self.period.end_ms
        for before, edit in pairwise(trace.edits):
            if edit.at_ms > at_ms or dates.needs(before.arguments, self.period):
                continue
            if not surely and end_ms <= edit.at_ms + trace.skew_ms:
                return True
            from_ms = max(end_ms, before.at_ms, trace.armings[0].at_ms)
            was_seen = trace.was_calm(from_ms, edit.at_ms) and self._oracle.is_recent(self.period)
            was_read = not any(trace.was_unreadable(job, from_ms, edit.at_ms) for job in before.arguments["jobs"])
            was_read = was_read and not trace.was_full(from_ms, edit.at_ms)
            if was_seen and was_read and from_ms + 1000 * edit.arguments["poke_interval"] + 700_000 < edit.at_ms:
                return True
        return False

    def _was_waived(self, slots):
        """A job that cannot be read may be waived before the barrier has seen that the period was complete."""
        trace = self._trace
        return any(
            claim.missing.get(slot.key) == "waived" and trace.was_unreadable(slot.job, trace.began_ms, claim.at_ms)
            for claim in trace.claims_of(self.period.label)[:1]
            for slot in slots
        )

    def _arming_place(self, arguments, arming, close):
        is_run = close[1] < FOREVER
        return arming.from_ms[arguments["jobs"][close[1]]["job_id"]] if is_run else min(arming.from_ms.values()), -1, 0

    def _first_cuts(self, slots, claim):
        _, orders = self._trace.standing(self.period.label, self.turn, claim.at_ms)
        unread = [s for s in slots if s.ends and s.key in claim.missing and self._goes_unread(s, s.ends[0][0], claim)]
        edited_ms = self._trace.edited_by_ms(claim.at_ms)
        seen = [slot._replace(ends=[]) if slot in unread else slot for slot in slots]
        known = [s._replace(runs=[run for run in s.runs if not self._began_unseen(s, run, claim)]) for s in slots]
        return self.close(known, claim.arguments, orders), self.close(seen, claim.arguments, (), edited_ms)

    def _began_unseen(self, slot, run, claim):
        """A rerun of a job that goes unread cannot hold the period, unless a poll has got through since it began."""
        polled_ms, conn_id = run.start_ms + 1000 * claim.arguments["poke_interval"], slot.job["databricks_conn_id"]
        was_read = any(polled_ms < ms < claim.at_ms and conn == conn_id for ms, conn in self._trace.answered)
        return not was_read and self._goes_unread(slot, run.start_ms, claim)

    def _later_cuts(self, slots, claim):
        _, orders = self._trace.standing(self.period.label, self.turn, claim.at_ms)
        firsts, last = [after(order.planned_ms) for order in orders if order.verb == "redo"], NEVER
        if claim.arguments.get("on_rerun") == "refire":
            if reruns := self.reruns_ms(slots, claim.at_ms):
                # The active runs of a job that it goes without cannot hold it.
                seen = [slot for slot in slots if not self._goes_unread(slot, min(reruns), claim)]
                firsts.append(after(self._refire_ms(seen, claim.arguments, orders, min(reruns), min(reruns))))
                whole_ms = max([min(reruns), *self._added_runs_ms(slots, claim)])
                last = (
                    after(self._refire_ms(slots, claim.arguments, (), min(reruns), whole_ms))
                    if len(seen) == len(slots)
                    else NEVER
                )
            if reruns := self._reruns_before_edit_ms(claim):  # it may go by those, by later ones, or by other needs
                firsts, last = [*firsts, after(min(reruns))], NEVER
        return min(firsts, default=NEVER), NEVER if orders else last

    def _added_runs_ms(self, slots, claim):
        """A refire waits for the first new run of each required slot that an edit has added."""
        for slot in slots:
            if slot.key not in self.held and not slot.job.get("optional"):
                yield from [end[0] for end in slot.ends if end[0] >= claim.arming.from_ms[slot.key[0]]][:1]

    def _reruns_before_edit_ms(self, claim):
        edited_ms = max(self._trace.last_edit_ms(claim.at_ms), claim.arming.at_ms) + self._trace.skew_ms
        edits = [edit for edit in self._trace.edits if edit.at_ms <= claim.at_ms]
        needed = [self._oracle.slots(self.period, edit.arguments, None, counts_earlier_runs=True) for edit in edits]
        return [ms for ms in self.reruns_ms(chain(*needed), claim.at_ms) if edits[1:] and ms <= edited_ms]

    def _as_seen(self, last, claim):
        """No cut lies after the claim. One from before an edit or the arming may reach up to that."""
        trace = self._trace
        edited = after(trace.last_edit_ms(claim.at_ms) + trace.skew_ms)
        armed_ms = claim.arming.from_ms.values()
        takes_newest = claim.arguments.get("on_backlog") == "latest" or claim.arguments.get("in_order")
        last = NEVER if takes_newest else max(last, edited, after(max(armed_ms) - 1))
        return min(last, after(claim.at_ms + trace.skew_ms))

    def _refire_ms(self, slots, arguments, waivers, since_ms, from_ms):
        """The first moment with no run active, and with each rerun that has failed since `since_ms` made good."""
        spans = [(run.start_ms, run.end_ms) for slot in slots for run in slot.runs]
        spans += [
            (run.end_ms, min(slot.good_after(run), self._excused(slot, arguments, waivers))[0])
            for slot in slots
            for run in slot.reruns(self.period)
            if not run.succeeded and run.end_ms >= since_ms
        ]
        while busy := [end_ms for start_ms, end_ms in spans if start_ms <= from_ms < end_ms]:
            from_ms = max(busy)
        return from_ms

    def _goes_unread(self, slot, from_ms, claim):
        """The exceptions to rule 8: a job that is optional or on a waived connection, and could not be read."""
        _, orders = self._trace.standing(self.period.label, self.turn, claim.at_ms)
        is_excused = slot.job.get("optional") or is_beside_a_waiver(slot.job, orders, claim)
        return is_excused and self._trace.was_unreadable(slot.job, from_ms, claim.at_ms)

    def _choice(self, slot, cut, claim):
        """The slot's end time and run id at that cut. Where the rules leave a choice, it is the claim's."""
        kept = (self.held or {}).get(slot.key)
        ends = [end[::2] for end in slot.ends if end <= cut and end[::2] > (kept or (0, 0))]
        taken = next((run_id for *key, run_id in claim.runs if tuple(key) == slot.key), None)
        if self.held is not None and slot.span.is_coarser_than(
            self.period
        ):  # another period may have taken a newer one
            ends += [end[::2] for end in slot.ends if end > cut and end[2] == taken]
        is_free = self.held is not None and self._needs_changed([slot])
        was_awaited = claim.arming == self._trace.armings[0] and self._oracle.is_recent(self.period)
        if ends and self.held is not None and not was_awaited:  # runs from before the arming need not have been read
            is_free = is_free or ends[-1][0] < claim.arming.from_ms[slot.key[0]]
        if ends and (is_free or self._goes_unread(slot, ends[-1][0], claim)):
            return next((end for end in ends if end[1] == taken), kept)
        return ends[-1] if ends else kept

    def _may_lack(self, slot, claim):
        if claim.missing.get(slot.key) == "optional":
            return slot.job.get("optional", False)
        own = (order for order in self._trace.orders if order.subject == self.period.label)
        is_waived = any(order.waives(*slot.key) and order.stored_ms <= claim.at_ms for order in own)
        return claim.missing.get(slot.key) == "waived" and is_waived

    def _needs_changed(self, slots):
        """The contract does not say what a period that has fired does about slots which its receipt does not have."""
        was_optional = {job["job_id"] for job in self._fired_under["jobs"] if job.get("optional")}
        is_new = any(
            slot.key not in self.held or (slot.key[0] in was_optional and not slot.job.get("optional"))
            for slot in slots
        )
        return is_new or not slots
