"""The state of each job in each period that is open or outdated. What has fired is in the receipts.

A report has one letter for each job, so that sixty open days of a hundred jobs still fit.
"""

from collections.abc import Sequence
from typing import Literal

from airflow_provider_xws.core.calendar.periods import Period, labelled
from airflow_provider_xws.core.engine.diagnosis import OpenPeriod
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor

Cell = Literal["failed", "missing", "running", "waived", "outdated", "done", "not expected"]
# Of a job's slots, the one whose state comes first speaks for the job.
_CELLS: dict[str, Cell] = {
    "f": "failed",
    "m": "missing",
    "r": "running",
    "w": "waived",
    "o": "outdated",
    "d": "done",
    "n": "not expected",
}
_LETTERS = {"mismatch": "f", "running": "r", "waived": "w"}
MAX_COLUMNS = 200


def grid_of(barrier: Barrier, cursor: Cursor, open_periods: Sequence[OpenPeriod]) -> dict[str, str]:
    """By label, for the newest periods."""
    periods = cursor.period_states
    empty = {labelled(periods.zone, label): () for label in periods.outdated}
    columns = empty | {each.period: each.empty for each in open_periods}
    grid = {}
    for period in sorted(columns)[-MAX_COLUMNS:]:
        letters = [(slot.position, _LETTERS.get(slot.reason.cause, "m")) for slot in columns[period]]
        grid[period.label] = _column(barrier, cursor, period, letters, is_outdated=period in empty)
    return grid


def cells_of(column: str) -> list[Cell]:
    return [_CELLS[letter] for letter in column]


def _column(
    barrier: Barrier, cursor: Cursor, period: Period, empty: Sequence[tuple[int, str]], *, is_outdated: bool
) -> str:
    found = [{"n"} for _ in barrier.targets]
    for position, slot in needs_of(barrier, period):
        is_held = slot.label in cursor.groups and barrier.targets[position].key in cursor.groups[slot.label].held
        found[position].add("o" if is_outdated and is_held and period.contains(slot) else "d")
    for position, letter in empty:
        found[position].add(letter)
    return "".join(min(letters, key=list(_CELLS).index) for letters in found)
