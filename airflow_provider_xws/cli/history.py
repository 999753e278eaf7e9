"""Show a barrier's receipts, the newest first, or the orders that it was given."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from airflow_provider_xws.cli.history_rows import COLUMNS, rows_of
from airflow_provider_xws.cli.naming import PATTERN_HELP
from airflow_provider_xws.cli.output import (
    Exit,
    add_json_option,
    print_csv,
    print_json,
    print_table,
    say,
    warn,
    working,
)
from airflow_provider_xws.core.calendar.periods import local_text
from airflow_provider_xws.core.explain.results import failure_text
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import span_text
from airflow_provider_xws.core.view.fates import OrderFate

if TYPE_CHECKING:
    from airflow_provider_xws.airflow_io.database.history_pages import HistoryPage
    from airflow_provider_xws.core.view.receipts import FullReceipt, LaunchedRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("barrier", help=PATTERN_HELP)
    parser.add_argument("--period", help="only this period, with every run")
    parser.add_argument("--from", dest="first", metavar="PERIOD", help="only from this period on, with no paging")
    parser.add_argument("--to", dest="last", metavar="PERIOD", help="only up to this period, with no paging")
    parser.add_argument("--group", help="only this value of `group_by`")
    parser.add_argument("--orders", action="store_true", help="list its waivers, redos and drops instead")
    parser.add_argument("--page", type=int, default=1, metavar="N", help="20 to a page (default: 1, the newest)")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument(
        "--csv", action="store_true", help="print all receipts as CSV, with a row for each job in each"
    )
    add_json_option(formats)


def run(arguments: argparse.Namespace) -> int:
    with working("Reading Airflow's database"):
        from airflow_provider_xws.airflow_io.database.history_pages import HistoryQuery, page_of, pages_of
        from airflow_provider_xws.airflow_io.database.names import find_for_history
        from airflow_provider_xws.airflow_io.database.patterns import matching
        from airflow_provider_xws.airflow_io.database.tables import database

        asked = {name: getattr(arguments, name) for name in ("period", "group", "first", "last", "orders", "page")}
        query = HistoryQuery(**asked, wants_all=arguments.csv, former_dags=True).checked()
        with database() as session:
            if several := matching(session, arguments.barrier):
                pages = list(pages_of(session, several, query))
            else:
                pages = [page_of(session, find_for_history(session, arguments.barrier), query)]

    read = [page for page in pages if not page.refusal]
    if arguments.json:
        print_json([page.as_json() for page in pages] if several else pages[0].as_json())
    elif arguments.csv:
        print_csv(COLUMNS, (row for p in read for each in reversed(p.receipts) for row in rows_of(p.entry.name, each)))
    else:
        for number, page in enumerate(read):
            if number:
                say()
            _show(page, has_heading=bool(several))
    for page in pages:
        if page.refusal:
            warn(f"{page.entry.name} is left out. {page.refusal}")
        elif not query.is_paged and any(each.sequence > MOST_RECEIPTS for each in page.entry.facts.followed):
            warn(f"A barrier keeps its last {MOST_RECEIPTS} receipts, and {page.entry.name} has had more.")
    if any(page.has_older for page in pages) and not arguments.json:
        warn(f"Older {'orders' if query.orders else 'receipts'} are on --page {query.page + 1}.", "dim")
    return Exit.OK if len(read) == len(pages) else Exit.ATTENTION


def _show(page: "HistoryPage", *, has_heading: bool) -> None:
    name, subject, number = page.entry.name, page.subject, page.query.page
    if not (page.receipts or page.fates):
        where = (f" for {one_line(subject)}" if subject else "") + (f" on page {number}" if number > 1 else "")
        say(f"{name} has no {'orders' if page.query.orders else 'receipts'}{where}.")
        return
    if has_heading:
        say(f"{name}:", "bold")
    if page.fates:
        rows = map(partial(_order_row, page.zone), page.fates)
        print_table(("Order", "Given", "What", "By", "Reason", "Outcome"), rows)
    else:
        say("\n\n".join("\n  ".join(_lines(each, page.zone, every_run=bool(subject))) for each in page.receipts))


def _order_row(zone: str, fate: OrderFate) -> Sequence[object]:
    order = fate.order
    return order.number, local_text(zone, order.at_ms), order.title, order.by, order.reason, fate.text


def _lines(receipt: "FullReceipt", zone: str, *, every_run: bool) -> Iterator[str]:
    name = one_line(receipt.subject, 80) or f"Firing {receipt.firing_id}"
    result = "marked as succeeded" if receipt.is_marked else receipt.result
    yield f"{name} fired{' again' if receipt.again else ''}" + (f": {result}." if result else ".")
    times = {"Inputs complete": receipt.closed_ms, "claimed": receipt.claimed_ms}
    times |= {"launched": receipt.launched_ms, "finished": receipt.finished_ms}
    yield ", ".join(f"{what} at {local_text(zone, ms)}" for what, ms in times.items() if ms) + "."
    deadlines = {"due": (receipt.due_ms, receipt.late_ms), "finish_by": (receipt.finish_by_ms, receipt.overdue_ms)}
    for deadline, (at_ms, missed_ms) in deadlines.items():
        if at_ms and missed_ms is not None:
            verdict = f"missed by {span_text(missed_ms)}" if missed_ms else "met"
            yield f"{deadline}, {local_text(zone, at_ms)}, was {verdict}."
    for _, alike in groupby(receipt.runs, key=lambda run: (run.position, run.job)):
        runs = list(alike)
        for run in runs if every_run else runs[-1:]:
            done = run.completion
            slot = f" for {done.slot}" if done.slot not in ("", receipt.period) else ""
            count = "" if every_run or len(runs) == 1 else f", the last of {len(runs)},"
            ended = f"ended {done.code} at {local_text(zone, done.end_ms)}"
            yield f"{run.job}: run {done.run_id}{slot}{count} {ended}. {run.url}".rstrip()
    for (job, reason, waiver), gaps in groupby(receipt.missing, key=lambda each: (each.job, each.reason, each.waiver)):
        slots = [each.slot for each in gaps if each.slot not in ("", receipt.period)]
        why = f"waived {waiver.signature}" if waiver else f"left out, as it is {reason}."
        yield f"{job}{f' for {listed(slots)}' if slots else ''}: {why}"
    for order in receipt.orders:
        if order.verb == "redo":
            yield f"Redone {order.signature}"
    yield f"DAG run {one_line(receipt.run_id)} of {receipt.dag_id} took it."
    yield from ["Its launch is no longer known."] if receipt.launches is None else map(_launch_line, receipt.launches)
    if receipt.followed and (failure := receipt.followed.failure) and failure.cause != "run":
        yield f"It failed: {failure_text(failure)}"
    if receipt.dropped_by:
        yield f"Dropped {receipt.dropped_by.signature}"
    if receipt.is_outdated:
        yield (
            f"It is outdated since {local_text(zone, receipt.outdated_ms)}."
            if receipt.outdated_ms
            else "It is outdated."
        )
    if receipt.replaced_by:
        yield f"It has fired again since, for DAG run {one_line(receipt.replaced_by)}."


def _launch_line(launch: "LaunchedRun") -> str:
    task = launch.task_id + (f"[{launch.map_index}]" if launch.map_index >= 0 else "")
    no_run = ", and no run of it is known" if launch.outcome == "succeeded" else ""
    run = f", with run {launch.run_id}" if launch.run_id else no_run
    run += f", which ended {one_line(launch.code, 60)}" if launch.code not in ("", "SUCCESS") else ""
    return f"Task {task}: {'marked as ' * launch.is_marked}{launch.outcome}{run}. {one_line(launch.url, 500)}".rstrip()
