"""What a person on call has told a barrier to do, and how much of that its cursor has taken up."""

from typing import Literal, NamedTuple

from airflow_provider_xws.core.text import one_line

Verb = Literal["waive", "redo", "drop"]

MAX_REASON_CHARACTERS = 500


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

    def waives(self, target: str, slot: str = "") -> bool:
        return self.verb == "waive" and self.target == target and self.slot in ("", slot)

    @property
    def title(self) -> str:
        """Such as "waiver of job 11 on connection 'eu' for 2026-12-24"."""
        subject = one_line(self.slot or self.subject, 80) or "the next firing"
        return f"waiver of {self.job} for {subject}" if self.verb == "waive" else f"{self.verb} of {subject}"

    @property
    def signature(self) -> str:
        return f"by {one_line(self.by, 80)}: {one_line(self.reason, MAX_REASON_CHARACTERS)}"


class Applied(NamedTuple):
    last: int = 0  # the number of the last order that has been taken up
    standing: tuple[Order, ...] = ()  # the waivers and redos that no firing has used yet
    dropped: tuple[str, ...] = ()  # groups. Dropped periods are among the cursor's `periods`

    def about(self, subject: str) -> tuple[Order, ...]:
        return tuple(order for order in self.standing if order.subject == subject)

    def without(self, subject: str) -> "Applied":
        return self._replace(standing=tuple(order for order in self.standing if order.subject != subject))

    def __bool__(self) -> bool:
        return self.last > 0
