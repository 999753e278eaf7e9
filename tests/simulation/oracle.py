"""Which firings a history holds, for someone who knows all of it.

It imports nothing from the product, and takes the arguments as a DAG's author writes them. It keeps no cursor and
holds nothing: at each completion it looks back through the whole history.
"""

from itertools import product
from typing import NamedTuple

SUCCESSES = ("SUCCESS", "SUCCESS_WITH_FAILURES")
FOREVER = float("inf")


class End(NamedTuple):
    """A completion. Completions sort in the order of replay."""

    end_ms: int
    position: int  # in `jobs`
    run_id: int
    code: str
    parameters: tuple[tuple[str, str], ...] = ()


class Expected(NamedTuple):
    group: str
    ends: tuple[End, ...]  # in the order of `jobs`


class Hidden(NamedTuple):
    """The API may never show a reader these completions, or the last few of them."""

    ends: tuple[End, ...]

    def readings(self, history):
        ends = [end for end in history if end in self.ends]
        for count in range(len(ends), -1, -1):
            yield [end for end in history if end not in ends[count:]]


class Late(NamedTuple):
    """A reader may find these completions only after others, of those that ended before `found_ms`."""

    ends: tuple[End, ...]
    found_ms: float = FOREVER

    def readings(self, history):
        yield history
        # A worker may find the first of them on time, while a triggerer still knows of none.
        own = [end for end in history if end in self.ends]
        for on_time in range(len(own)):
            yield from self._delayed(history, own[on_time:])

    def _delayed(self, history, ends):
        late, before = [], []
        for index, end in enumerate(history):
            if late and end.end_ms >= self.found_ms:
                return
            (late if end in ends else before).append(end)
            if late and end not in self.ends:
                yield before + late + history[index + 1 :]


def histories(arguments, ends, from_ms, doubts):
    """The matching completions in each order that a reader may have met them. With no doubts there is one."""
    if not doubts:
        # What came before the arming came first, whatever the workspaces' clocks say.
        yield sorted((e for e in ends if matches(arguments, e)), key=lambda e: (e.end_ms >= from_ms[e.position], e))
        return
    for history in histories(arguments, ends, from_ms, doubts[1:]):
        yield from doubts[0].readings(history)


def option(arguments, position, name, default=None):
    return arguments["jobs"][position].get(name, arguments.get(name, default))


def matches(arguments, end):
    job = arguments["jobs"][end.position]
    wanted = arguments.get("match_parameters", {}) | job.get("match_parameters", {})
    if not set(wanted.items()) <= set(end.parameters) or group_of(arguments, end) is None:
        return False
    if end.code in (*arguments.get("ignore_codes", ()), *job.get("ignore_codes", ())):
        return False
    if "termination_codes" in job:
        return end.code in job["termination_codes"]
    status = option(arguments, end.position, "if_status", "SUCCESS")
    return status == "DONE" or (end.code in SUCCESSES) == (status == "SUCCESS")


def group_of(arguments, end):
    value = dict(end.parameters).get(arguments["group_by"]) if "group_by" in arguments else ""
    return None if value and "{{" in value else value


def firings(arguments, history, from_ms, until_ms=FOREVER):
    """All of them, oldest first. `from_ms` has, for each job, the first moment at which a completion is new."""
    history = [(group_of(arguments, end), end) for end in history if end.end_ms < until_ms]
    alone = arguments.get("require") == "any" or len(arguments["jobs"]) == 1
    fired = []

    def counts(end, closed_ms):
        age_ms = max(closed_ms, from_ms[end.position]) - end.end_ms
        if age_ms > 1000 * option(arguments, end.position, "max_age", FOREVER):
            return False
        new = end.end_ms >= from_ms[end.position] and not any(end in firing.ends for firing in fired)
        return new or option(arguments, end.position, "reusable")

    for index, (group, closer) in enumerate(history):
        if closer.end_ms < from_ms[closer.position]:
            continue
        if alone:
            fired.append(Expected(group, (closer,)))
            continue
        so_far = sorted(end for its_group, end in history[: index + 1] if its_group == group)
        latest = {end.position: end for end in so_far}
        ends = tuple(latest[position] for position in sorted(latest))
        if len(ends) == len(arguments["jobs"]) and closer in ends and all(counts(e, so_far[-1].end_ms) for e in ends):
            fired.append(Expected(group, ends))
    return fired


def matching(arguments, ends):
    return sorted(end for end in ends if end.position < len(arguments["jobs"]) and matches(arguments, end))


def after_edit(old, new, ends, from_ms, taken, spans, was_refused):
    """Each list of firings that may follow an edit, for a barrier that needs all its jobs and has no `max_age`.

    `taken` are the firings that were claimed before it. `spans` has for each job the two moments between which the edit
    took effect. The barrier's place is anywhere from the last of those firings to just before the next.
    """
    history = [end for end in matching(old, ends) if end.end_ms >= from_ms[end.position]]
    closers = [max(firing.ends) for firing in firings(old, history, from_ms)]
    first = history.index(closers[len(taken) - 1]) + 1 if taken else 0
    last = history.index(closers[len(taken)]) if closers[len(taken) :] else len(history)
    last_ms = max((closer.end_ms + 1 for closer in closers[: len(taken)]), default=min(from_ms))
    added = [end for end in matching(new, ends) if end.position >= len(old["jobs"]) and end.end_ms >= last_ms]
    anew = [0] * len(new["jobs"])

    for place in range(first, last + 1):
        held = _latest(old, history[:place]) - {end for firing in taken for end in firing.ends}
        ahead = matching(new, [*held, *history[place:], *added])
        if len(new["jobs"]) <= len(old["jobs"]):
            yield firings(new, ahead, anew)
        if len(new["jobs"]) > len(old["jobs"]) or (len(new["jobs"]) < len(old["jobs"]) and was_refused):
            moments = [{low, *(e.end_ms + 1 for e in ahead if low <= e.end_ms <= high)} for low, high in spans]
            for cut in product(*moments):
                earlier = _latest(new, [end for end in ahead if end.end_ms < cut[end.position]])
                yield firings(new, sorted([*earlier, *(e for e in ahead if e.end_ms >= cut[e.position])]), anew)


def _latest(arguments, history):
    """Of each job in each group."""
    return set({(group_of(arguments, end), end.position): end for end in history}.values())
