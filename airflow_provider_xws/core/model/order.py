"""What a person on call has told a barrier to do, and how much of that its cursor has applied."""

from typing import Literal, NamedTuple

from airflow_provider_xws.core.text import one_line

Verb = Literal["waive", "redo", "drop"]

# Why an order had no effect.
Void = Literal["claimed", "armed", "edited", "ready", "closed", "no runs"]
WHY_VOID: dict[Void, str] = {
    "claimed": "a DAG run claimed its firing first",
    "armed": "the barrier was armed again after it was given",
    "edited": "the barrier was edited after it was given",
    "ready": "its firing was ready without it",
    "closed": "{subject} is no longer open",
    "no runs": "its last runs are no longer on record, or it lacks a run that an edit has made it need",
}

MAX_REASON_CHARACTERS = 500
MAX_NAME_CHARACTERS = 80  # of whoever gives it
MOST_VOID_KEPT = 20


class Order(NamedTuple):
    number: int  # counts a barrier's orders
    verb: Verb
    subject: str  # a period's label or a group's value; empty for the next firing
    at_ms: int
    by: str
    reason: str
    # How the barrier stood when it was given:
    scope: str  # see `Barrier.scope`
    arming_id: str
    sequence: int
    after: str  # the id of the subject's last firing, if it had one
    # For a waiver:
    target: str = ""  # its key
    job: str = ""  # its label
    slot: str = ""  # empty for all of them
    dismisses: Literal["", "failure", "reruns"] = ""  # for a drop of what has fired, which closes nothing
    had_failed: bool = False  # for any drop: the firing `after` had, so this dismisses that too

    def dismisses_failure_of(self, firing_id: str) -> bool:
        return self.had_failed and self.after == firing_id

    def waives(self, target: str, slot: str = "") -> bool:
        return self.verb == "waive" and self.target == target and self.slot in ("", slot)

    @property
    def title(self) -> str:
        """Such as "waiver of job 11 on connection 'eu' for 2026-12-24"."""
        unnamed = f"firing {self.after}" if self.dismisses else "the next firing"
        subject = one_line(self.slot or self.subject, 80) or unnamed
        return f"waiver of {self.job} for {subject}" if self.verb == "waive" else f"{self.verb} of {subject}"

    @property
    def subject_name(self) -> str:
        """To begin a sentence."""
        return one_line(self.subject, 80) or (f"Firing {self.after}" if self.dismisses else "The next firing")

    @property
    def signature(self) -> str:
        return f"by {one_line(self.by, MAX_NAME_CHARACTERS)}: {one_line(self.reason, MAX_REASON_CHARACTERS)}"

    def why(self, void: Void) -> str:
        return WHY_VOID[void].format(subject=one_line(self.subject, 80))

    def notice(self, void: Void) -> str:
        return f"The {self.title} had no effect: {self.why(void)}."


class Applied(NamedTuple):
    last: int = 0  # the number of the last order that has been applied
    standing: tuple[Order, ...] = ()  # the waivers and redos that no firing has used yet
    dropped: tuple[str, ...] = ()  # groups. Dropped periods are among the cursor's `periods`
    void: tuple[tuple[int, Void], ...] = ()  # by number, the latest that had no effect

    def about(self, subject: str) -> tuple[Order, ...]:
        return tuple(order for order in self.standing if order.subject == subject)

    def without(self, subject: str) -> "Applied":
        return self._replace(standing=tuple(order for order in self.standing if order.subject != subject))

    def with_void(self, order: Order, why: Void) -> "Applied":
        standing = tuple(each for each in self.standing if each != order)
        return self._replace(standing=standing, void=(*self.void, (order.number, why))[-MOST_VOID_KEPT:])

    def __bool__(self) -> bool:
        return self.last > 0
