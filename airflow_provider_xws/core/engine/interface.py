"""What the protocol asks of an engine. There is one for groups and one for periods, and each is a module.

Any verdict's cursor can stand in for the one that it was made from. So it makes no difference how often anyone
evaluates, or which of the cursors survives a crash.
"""

from collections.abc import Sequence
from typing import Protocol

from airflow_provider_xws.core.engine.evaluation import Evaluation, Verdict
from airflow_provider_xws.core.engine.groups import engine as groups
from airflow_provider_xws.core.engine.periods import engine as periods
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Edit
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.runs import Snapshot


class Engine(Protocol):
    """A subject is a period's label, or a group's value."""

    # Whether a firing leaves the cursor as it is until the claim. It can then be forgotten, and found again.
    SETTLES_AT_CLAIM: bool

    def evaluate(self, barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], host_ms: int) -> Verdict:
        """The next firing, if there is one, and what is still open."""

    # Where it starts

    def arm(self, barrier: Barrier, fresh: Cursor, last: Cursor) -> Cursor:
        """`fresh` counts from the arming on, and `last` is how far the arming before it had come."""

    def window_cursor(self, barrier: Barrier) -> Cursor:
        """For a barrier that stores no cursor."""

    # What closes a subject

    def settle(self, cursor: Cursor, firing: Firing) -> Cursor:
        """The firing has been claimed."""

    def holds_later(self, barrier: Barrier, cursor: Cursor, firing: Firing) -> bool:
        """Whether later subjects have to wait until this firing has succeeded."""

    def outdate_later(self, barrier: Barrier, cursor: Cursor, firing: Firing) -> Cursor:
        """Such a subject has fired again, and the later ones were built on its last firing."""

    def pass_over(self, barrier: Barrier, cursor: Cursor, firing: Firing) -> Cursor:
        """A second firing cannot be made whole, so its subject stays as it was."""

    def drop(self, cursor: Cursor, subject: str) -> Cursor: ...

    def dismiss_reruns(self, cursor: Cursor, subject: str, at_ms: int) -> Cursor:
        """The subject has fired, and is no longer outdated by what had ended at that moment."""

    def is_dropped(self, cursor: Cursor, subject: str) -> bool: ...

    def skipped_firing(self, cursor: Cursor, subject: str) -> Firing | None:
        """What would have fired, if the subject was complete before the arming."""

    def has_subject(self, barrier: Barrier, order: Order) -> bool:
        """Whether the order is about one of the barrier's present groups or periods."""

    # Edits

    def keeps_place(self, barrier: Barrier, old: Cursor) -> bool:
        """Whether a cursor of that kind can go on under the barrier's arguments."""

    def rereads_from_ms(self, old: Cursor) -> int | None:
        """From when an edit may read runs again that have fired. None if it reads none."""

    def draft(self, edit: Edit) -> Cursor:
        """A cursor from which to read all that `edited` has to judge."""

    def edited(self, edit: Edit, seen: Evaluation, fired: Sequence[Firing]) -> Cursor:
        """`seen` is an evaluation of the draft, and `fired` has the latest firings."""

    def edit_note(self, edit: Edit) -> str:
        """What to warn of, if the edit passes over firings that may be ready."""

    # What a reader has to store

    def needs_saving(self, old: Cursor, new: Cursor) -> bool:
        """Whether a subject's state has changed with no firing, in a way that a watcher should store."""

    def needs_checkpoint(self, old: Cursor, new: Cursor) -> bool:
        """Whether an edit, or a recovery, that went on from the old cursor would fire differently."""

    def needs_state(self, old: Cursor, new: Cursor, snapshots: Sequence[Snapshot]) -> bool:
        """Whether the new cursor knows something that a later read from the old one might not show."""


def engine_of(owner: Barrier | Cursor) -> Engine:
    return periods if owner.periods else groups


def evaluate(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], host_ms: int = 0) -> Verdict:
    """`host_ms` decides no firing. It says which periods have begun while no workspace can be read."""
    return engine_of(barrier).evaluate(barrier, cursor, snapshots, host_ms)
