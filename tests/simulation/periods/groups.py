"""The oracle for a barrier with no `period` that takes orders. It imports nothing from the product.

A firing is a cut through one group's completions, and has each job's latest since the cut before it. An order takes
effect at some moment between its plan and the claim, so the oracle keeps every cut that fits what was claimed.
"""

from itertools import product

from tests.simulation.periods.dates import FOREVER
from tests.simulation.periods.oracle import NEVER, Closed, after, cuts_between, is_beside_a_waiver


class GroupCourse:
    def __init__(self, trace, group):
        self._trace, self._group, self._jobs = trace, group, trace.edits[0].arguments["jobs"]
        self.turn = 0
        self._floors = {(after(0),) * len(self._jobs)}  # for each job, how far its completions may have been used up
        self._last = None
        self._stood_for = set()  # the runs that a waiver has stood in for
        armed_ms = trace.armings[0].from_ms
        own = [run for run in trace.runs if run.succeeded and run.group == group]
        self._ends = [
            sorted((r.end_ms, position, r.run_id) for r in own if r.suits(job) and r.end_ms >= armed_ms[r.job_id])
            for position, job in enumerate(self._jobs)
        ]

    def take(self, claim):
        """When it closed, or None if that firing is not one that the rules allow."""
        _, orders = self._trace.standing(self._group, self.turn, claim.at_ms)
        cuts = {cut for runs, cut in self.outcomes(claim) if runs == list(claim.runs)}
        if len(self._jobs) == 1:  # each of its runs fires alone, so an order uses up none
            taken = [end for end in self._ends[0] if any(end[2] == run[2] for run in claim.runs)]
            self._floors = {(max([floor, *taken]),) for (floor,) in self._floors}
        else:
            self._floors = {floors for cut in cuts for floors in product(*self._floors_after(cut, orders, claim))}
        self.turn, self._last = self.turn + 1, claim
        self._stand_in(claim, orders)
        return Closed(min(cuts)[0], claim.at_ms if claim.orders else max(cuts)[0]) if cuts else None

    def _stand_in(self, claim, orders):
        """No run fails and is then repaired here, so a waiver stands only for the oldest that was active."""
        for order in orders if len(self._jobs) > 1 else ():
            if order.number not in claim.orders or (order.job_id, None) not in claim.missing:
                continue
            job = next(job for job in self._jobs if job["job_id"] == order.job_id)
            runs = (run for run in self._trace.runs if run.suits(job) and run.group == self._group)
            active = [run for run in runs if run.start_ms <= order.planned_ms < run.end_ms]
            active = sorted((run.start_ms, run.run_id) for run in active if run.run_id not in self._stood_for)
            self._stood_for.update(run_id for _, run_id in active[:1])

    def outcomes(self, claim):
        _, orders = self._trace.standing(self._group, self.turn, claim.at_ms)
        yield from self._outcomes(claim, orders)
        for redo in (order for order in orders if order.verb == "redo"):  # it may have closed before that, unseen
            earlier = [order for order in orders if order.number < redo.number]
            yield from (each for each in self._outcomes(claim, earlier) if each[1] <= after(redo.planned_ms))

    def _outcomes(self, claim, orders):
        for floors in self._floors:
            close = self._close(floors)
            if any(self._goes_unread(job, min(close[0], claim.at_ms), orders, claim) for job in self._jobs):
                close = NEVER
            last = min(close, after(claim.at_ms + self._trace.skew_ms))
            for cut in cuts_between(self._close(floors, orders), last, [end for own in self._ends for end in own]):
                runs = [self._choice(position, floor, cut, orders, claim) for position, floor in enumerate(floors)]
                empty = [job["job_id"] for job, run in zip(self._jobs, runs, strict=True) if not run]
                is_waived = all(self._is_waived(job_id, orders) for job_id in empty)
                if is_waived and claim.missing == {(job_id, None): "waived" for job_id in empty}:
                    yield [run for run in runs if run], cut

    def owed_ms(self, at_ms):
        orders, _ = self._trace.standing(self._group, self.turn, at_ms)
        return max((self._close(floors, orders)[0] for floors in self._floors), default=FOREVER)

    def _floors_after(self, cut, orders, claim):
        """If a waived job gave a run and had a later one unread, that may or may not count for the next firing."""
        for job, ends in zip(self._jobs, self._ends, strict=True):
            taken = [end for end in ends if (job["job_id"], None, end[2]) in claim.runs]
            yield [cut, *(end for end in taken if self._goes_unread(job, end[0], orders, claim))]

    def _close(self, floors, orders=()):
        def filled(job, ends, floor):
            ordered = (order for order in orders if order.verb == "redo" or order.waives(job["job_id"]))
            return min(
                [
                    NEVER,
                    *(end for end in ends if end > floor and end[2] not in self._stood_for),
                    *(after(order.planned_ms) for order in ordered),
                ]
            )

        return max(min(floors), *map(filled, self._jobs, self._ends, floors))

    def _choice(self, position, floor, cut, orders, claim):
        job = self._jobs[position]
        ends = [end for end in self._ends[position] if floor < end <= cut]
        is_redo = any(order.verb == "redo" for order in orders)
        counting = [end for end in ends if end[2] not in self._stood_for]
        ends = ends if is_redo and not counting else counting
        runs = [(job["job_id"], None, end[2]) for end in ends]
        kept = next((run for run in self._last.runs if run[0] == job["job_id"]), None) if is_redo else None
        if ends and self._goes_unread(job, ends[-1][0], orders, claim):
            return next((run for run in runs if run in claim.runs), kept)
        return runs[-1] if runs else kept

    def _goes_unread(self, job, from_ms, orders, claim):
        """Rule 8 does not hold on a waived job's connection. A firing may lack the last runs of an unread job there."""
        return is_beside_a_waiver(job, orders, claim) and self._trace.was_unreadable(job, from_ms, claim.at_ms)

    def _is_waived(self, job_id, orders):
        is_redo = any(order.verb == "redo" for order in orders)
        return any(order.waives(job_id) for order in orders) or (is_redo and (job_id, None) in self._last.missing)
