"""Completions in, firings out. It knows nothing of reads, cursors or what is final."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from airflow_provider_xws.core.engine.arrival import NO_RUN, Arrival
from airflow_provider_xws.core.model.barrier import MAX_GROUP_CHARACTERS, Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Group
from airflow_provider_xws.core.model.firing import Firing, Missing
from airflow_provider_xws.core.model.order import Applied
from airflow_provider_xws.core.model.references import UNRESOLVED
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import DAY, span_text

MAX_OPEN_GROUPS = 1000
GROUP_LIFE_MS = 30 * DAY
MAX_EXPIRIES_TOLD = 50


def order_arrivals(barrier: Barrier, cursor: Cursor) -> list[Arrival]:
    """An order can close a group too, so it takes a place among the completions, after all that the group holds."""

    def held_ms(name: str) -> int:
        held = [*cursor.groups.get(name, Group({})).held.values()]
        held += [each.completion for lane in cursor.lanes.values() for each in lane.carried if each.group == name]
        return max((completion.end_ms for completion in held), default=0)

    moments = {(max(order.at_ms, held_ms(order.subject)), order.subject) for order in cursor.orders.standing}
    return [Arrival(True, at_ms, len(barrier.targets), NO_RUN, name) for at_ms, name in moments]


class Replayed(NamedTuple):
    firings: Sequence[tuple[Arrival, Firing]]  # each with the arrival that closed it
    groups: Mapping[str, Group]
    orders: Applied
    passed_ms: int
    notices: tuple[str, ...]


def replay(barrier: Barrier, cursor: Cursor, arrivals: Iterable[Arrival], expire_ms: int | None = None) -> Replayed:
    """Adds the arrivals to the cursor's groups, in order. Then it drops the groups that had expired by `expire_ms`."""
    table, firings = _GroupTable(barrier, cursor), []
    for arrival in arrivals:
        if firing := table.add(arrival):
            firings.append((arrival, firing))
    if expire_ms is not None:
        table.expire(expire_ms, table.groups)
    return Replayed(firings, table.groups, table.orders, table.passed_ms, tuple(table.notices))


class _GroupTable:
    def __init__(self, barrier: Barrier, cursor: Cursor) -> None:
        self._barrier = barrier
        self.groups = dict(cursor.groups)
        self.orders: Applied = cursor.orders
        self.passed_ms = cursor.passed_ms
        self._lanes = cursor.lanes
        self._stood_for = {key: lane.stood_for for key, lane in cursor.lanes.items()}  # grows with each waived firing
        self._life_ms = max(target.filter.max_age_ms or GROUP_LIFE_MS for target in barrier.targets)
        self._full_until_ms = 0  # no group can expire before this
        self._ignored: defaultdict[Callable[[Arrival], str], list[Arrival]] = defaultdict(list)  # by why
        self._expired: list[tuple[str, Group]] = []

    @property
    def notices(self) -> list[str]:
        """What was ignored or dropped. Runs that were ignored for one reason share a notice."""
        notices = [
            why(runs[0]) + (f" The same goes for {len(runs) - 1:,} more." if len(runs) > 1 else "")
            for why, runs in self._ignored.items()
        ]
        notices += [self._expiry(*entry) for entry in self._expired[:MAX_EXPIRIES_TOLD]]
        untold = len(self._expired) - MAX_EXPIRIES_TOLD
        return notices + ([f"{untold:,} more groups expired."] if untold > 0 else [])

    def add(self, arrival: Arrival) -> Firing | None:
        """Returns the firing that it closes, if any."""
        barrier, name = self._barrier, arrival.group
        if name is None:
            self._ignored[self._why_ungrouped(arrival)].append(arrival)
            return None
        if name in self.orders.dropped:
            return None
        if arrival.is_order:
            return self._close(name, arrival.end_ms) if self.orders.about(name) else None
        if not barrier.joins:
            completion = arrival.completion._replace(entry=barrier.targets[arrival.position].entry)
            return self._fire(Firing((completion,), name)) if arrival.new else None
        return self._hold(name, arrival)

    def _hold(self, name: str, arrival: Arrival) -> Firing | None:
        barrier = self._barrier
        key = barrier.targets[arrival.position].key
        self.expire(arrival.end_ms, [name])
        if name not in self.groups and not self._has_room(arrival.end_ms):
            self._ignored[self._no_room].append(arrival)
            return None
        group = self.groups.get(name, Group({}))
        if arrival.completion.run_id in self._stood_for[key]:
            self._ignored[self._waived].append(arrival)
            if barrier.group_by and key not in group.counting(barrier):  # a redo of the group will want it
                self.groups[name] = Group({**group.held, key: arrival.completion}, group.opened_ms, (*group.used, key))
            return None

        if key in group.held and key not in group.used:
            self.passed_ms = max(self.passed_ms, arrival.end_ms)
        opened_ms = group.opened_ms or (arrival.end_ms if arrival.new else None)
        used = tuple(each for each in group.used if each != key)
        if not arrival.new and barrier.targets[arrival.position].filter.reusable:
            used += (key,)
        self.groups[name] = Group({**group.held, key: arrival.completion}, opened_ms, used)
        return self._close(name, arrival.end_ms) if arrival.new else None

    def _close(self, name: str, at_ms: int) -> Firing | None:
        """Fires the group if each job has a completion, or an order that stands in for one."""
        targets, group = self._barrier.targets, self.groups.get(name, Group({}))
        orders = [order for order in self.orders.about(name) if order.at_ms <= at_ms]
        if len(group.held) < len(targets) and not orders:
            return None
        again = any(order.verb == "redo" for order in orders)
        held = group.held if again else group.counting(self._barrier)
        at_ms = max([at_ms, *(completion.end_ms for completion in held.values())])
        completions, missing = [], []
        for target in targets:
            is_waived = any(order.waives(target.key) for order in orders)
            if target.key in held and not target.filter.is_stale(held[target.key].end_ms, at_ms):
                completions.append(held[target.key]._replace(entry=target.entry))
            elif is_waived or again:
                missing.append(Missing("", "", "", target.key, "waived" if is_waived else "unchanged"))
            else:
                return None
        self.groups.pop(name, None)
        if reused := {t.key: held[t.key] for t in targets if t.filter.reusable and t.key in held}:
            self.groups[name] = Group(reused, used=tuple(reused))
        for key in (each.target for each in missing if each.reason == "waived"):
            waived = (each for each in self._lanes[key].waived if each.number in {order.number for order in orders})
            self._stood_for[key].update(run_id for each in waived for run_id in each.run_ids)
        return self._fire(Firing(tuple(completions), name, "", tuple(missing), at_ms if orders else 0, again))

    def _fire(self, firing: Firing) -> Firing:
        """It uses up all the orders for its group, so that none is left for a firing that nobody had in mind."""
        if not (orders := self.orders.about(firing.group)):
            return firing
        self.orders = self.orders.without(firing.group)
        return firing._replace(orders=orders)

    def _has_room(self, at_ms: int) -> bool:
        if len(self.groups) >= MAX_OPEN_GROUPS and at_ms > self._full_until_ms:
            self.expire(at_ms, self.groups)
            self._full_until_ms = min((group.touched_ms for group in self.groups.values()), default=0) + self._life_ms
        return len(self.groups) < MAX_OPEN_GROUPS

    def expire(self, at_ms: int, names: Iterable[str]) -> None:
        """Drops those of the named groups to which nothing has come for too long."""
        if self._barrier.group_by is None:
            return
        for name in [n for n in names if n in self.groups and at_ms - self.groups[n].touched_ms > self._life_ms]:
            self.orders = self.orders.without(name)
            if (group := self.groups.pop(name)).opened_ms is not None:
                self._expired.append((name, group))

    # The notices' words

    def _why_ungrouped(self, arrival: Arrival) -> Callable[[Arrival], str]:
        if len(arrival.value) > MAX_GROUP_CHARACTERS:
            return self._too_long
        return self._unresolved if arrival.value else self._absent

    def _absent(self, arrival: Arrival) -> str:
        return f"{self._run(arrival)} has no parameter {self._barrier.group_by!r}, and is ignored."

    def _unresolved(self, arrival: Arrival) -> str:
        return (
            f"{self._run(arrival)} has {self._title(arrival.value)}, {UNRESOLVED}, and is ignored. "
            "Give the parameter a plain value, or a time such as {{job.start_time.iso_date}}."
        )

    def _too_long(self, arrival: Arrival) -> str:
        return (
            f"{self._run(arrival)} has {len(arrival.value):,} characters in {self._barrier.group_by!r}, over the limit "
            f"of {MAX_GROUP_CHARACTERS:,}, and is ignored. {self._doubt}"
        )

    def _waived(self, arrival: Arrival) -> str:
        return f"{self._run(arrival)} does not count for another firing, since a waiver has stood in for it."

    def _no_room(self, arrival: Arrival) -> str:
        return (
            f"{self._run(arrival)} is ignored: {MAX_OPEN_GROUPS} groups are open, which is the limit. "
            f"Run it again for {self._title(arrival.group or '')} once some have fired. {self._doubt}"
        )

    def _expiry(self, name: str, group: Group) -> str:
        lacking = ", ".join(t.label for t in self._barrier.targets if t.key not in group.held) or "a fresher run"
        return (
            f"Group {self._title(name)} expired after {span_text(self._life_ms)} "
            f"without {one_line(lacking)}. Run all of its jobs again to fire it."
        )

    @property
    def _doubt(self) -> str:
        return (
            f"group_by={self._barrier.group_by!r} looks wrong: "
            "it should name a parameter that all the jobs share, such as a date."
        )

    def _run(self, arrival: Arrival) -> str:
        return f"Run {arrival.completion.run_id} of {self._barrier.targets[arrival.position].label}"

    def _title(self, name: str) -> str:
        return one_line(f"{self._barrier.group_by}={name}", 80)
