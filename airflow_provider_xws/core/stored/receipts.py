"""Where a receipt is kept. They fill a fixed number of pages in turn, so a claim rewrites only one.

No store has transactions. A receipt is written before its claim, and counts once the state has reached its sequence.
"""

from airflow_provider_xws.core.stored.records import MARKER, RECEIPTS, Receipt, Receipts

MOST_RECEIPTS = 500
PAGE_SIZE = 20  # about 60 KB, where a day has 28 runs
PAGES = MOST_RECEIPTS // PAGE_SIZE + 1


def key_of(sequence: int) -> str:
    return f"{RECEIPTS}.{(sequence - 1) // PAGE_SIZE % PAGES}"


def copy_of(sequence: int) -> str:
    """The key of the page's copy, which outlasts the state as its marker does."""
    return f"{MARKER}.{key_of(sequence)}"


def page_ends(sequence: int) -> list[int]:
    """The last sequence number in each page that is still kept, from this one back."""
    full = range((sequence - 1) // PAGE_SIZE * PAGE_SIZE, 0, -PAGE_SIZE)
    return [sequence, *full[: PAGES - 1]] if sequence else []


def starts_page(sequence: int) -> bool:
    return (sequence - 1) % PAGE_SIZE == 0


def up_to(page: Receipts | None, sequence: int) -> tuple[Receipt, ...]:
    """Without those that the page had the last time round, and those whose claim was never written."""
    first = sequence - (sequence - 1) % PAGE_SIZE
    return tuple(receipt for receipt in page.receipts if first <= receipt.sequence <= sequence) if page else ()
