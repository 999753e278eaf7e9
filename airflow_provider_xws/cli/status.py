"""Say what has failed, and why barriers are still waiting: all of them, the most urgent first, or one in full."""

import argparse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.shapes import status_json
from airflow_provider_xws.cli.firings import firing_text
from airflow_provider_xws.cli.naming import PATTERN_HELP
from airflow_provider_xws.cli.output import Exit, Styled, add_json_option, print_json, print_table, say, warn, working
from airflow_provider_xws.cli.reading import with_pollers
from airflow_provider_xws.core.explain.results import failure_steps, failure_text, title_of
from airflow_provider_xws.core.model.errors import XwsError
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import iso, span_text
from airflow_provider_xws.core.view.fates import OrderFate
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.ahead import Ahead, unclaimed


class Shown(NamedTuple):
    entry: Entry
    orders: Sequence[OrderFate]  # those that have yet to take effect
    waiting: Ahead | None  # for one barrier whose DAG is paused


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("barrier", nargs="?", help=PATTERN_HELP)
    add_json_option(parser)
    parser.epilog = (
        "It exits with 1 if a barrier needs attention. It reads Airflow's database alone, unless you name a barrier "
        "whose DAG is paused: it then reads the jobs, to list the firings that wait."
    )


def run(arguments: argparse.Namespace) -> int:
    with working("Reading Airflow's database") as update:
        from airflow_provider_xws.airflow_io.compat import AIRFLOW
        from airflow_provider_xws.airflow_io.database.chains import with_chains
        from airflow_provider_xws.airflow_io.database.listing import list_barriers
        from airflow_provider_xws.airflow_io.database.names import find
        from airflow_provider_xws.airflow_io.database.orders import pending_orders
        from airflow_provider_xws.airflow_io.database.patterns import matching
        from airflow_provider_xws.airflow_io.database.tables import database

        with database() as session:
            several = list_barriers(session) if arguments.barrier is None else matching(session, arguments.barrier)
            is_named = several is None
            entries = find(session, arguments.barrier) if several is None else several
            entries = with_chains(session, entries, entries if arguments.barrier is None else None)
            orders = pending_orders(session, entries)
        update("Reading the jobs' runs")
        shown = [
            Shown(e, orders.get(e.name, ()), _waiting(e) if is_named and e.facts.is_paused else None) for e in entries
        ]
    if arguments.json:
        print_json([status_json(*each) for each in shown])
    elif is_named:
        say("\n\n".join("\n".join(_in_full(each)) for each in shown))
    elif entries:
        print_table(("Barrier", "Status", "Jobs", "Open for", "Held up by"), map(_row, shown))
    else:
        say("No barriers. An asset appears once its DAG is parsed, and a sensor once it has run.")
    if AIRFLOW < (3, 1) and not arguments.json:
        warn("The Barriers page, which shows this in Airflow's UI, needs Airflow 3.1.1 or later.", "dim")
    return Exit.ATTENTION if any(entry.view.needs_attention for entry in entries) else Exit.OK


def _waiting(entry: Entry) -> Ahead | None:
    """Nothing watches the jobs of a paused DAG, so only a read of our own can tell."""
    from airflow_provider_xws.airflow_io.database.history import barrier_of
    from airflow_provider_xws.airflow_io.database.store import BarrierStore
    from airflow_provider_xws.airflow_io.database.tables import database

    async def read(pollers: Pollers) -> Ahead | None:
        async with Subscription(pollers, barrier) as subscription:
            return await unclaimed(subscription, barrier, stored)

    try:
        with database() as session:
            if (barrier := barrier_of(session, entry)).window:
                return None
            stored = BarrierStore(session, entry).stored()
        return with_pollers(read)
    except XwsError as error:
        return Ahead([], 0, [], str(error))


def _row(shown: Shown) -> tuple[object, ...]:
    entry = shown.entry
    return (
        entry.name,
        Styled(entry.view.status, "bold red" if entry.view.needs_attention else ""),
        f"{entry.satisfied} of {len(entry.jobs)}" if entry.jobs else "",
        span_text(entry.at_ms - entry.opened_ms) if entry.opened_ms else "",
        " ".join(filter(None, _in_short(shown))),
    )


def _in_short(shown: Shown) -> Iterator[str]:
    entry, failures, holder = shown.entry, shown.entry.facts.failures, shown.entry.view.holder
    if entry.report:
        yield entry.report.alert_failure
    yield entry.own_note
    if failures:
        yield from (line.strip() for line in _failure_lines(entry, failures[0]))
        yield f"{len(failures)} have failed in all." if failures[1:] else ""
    elif holder:
        yield str(holder)
        yield str(entry.chain_of(holder.label, holder.cause) or "")
    yield entry.next_step
    if entry.holds_up:
        yield f"It holds up {listed(entry.holds_up)}."
    if len(shown.orders) > 1:
        yield f"{len(shown.orders)} orders have yet to take effect."
    else:
        yield from (f"Order {each.order.number}, a {each.order.title}, is {each.fate}." for each in shown.orders)


def _in_full(shown: Shown) -> Iterator[str]:
    entry, report = shown.entry, shown.entry.report
    where = f"DAG run {entry.sensor.run_id}" if entry.sensor else f"an asset of {', '.join(entry.dag_ids)}"
    opened = f", open for {span_text(entry.at_ms - entry.opened_ms)}" if entry.opened_ms else ""
    yield f"{entry.name} ({where}): {entry.view.status}{opened}."
    if entry.own_note and not (report and entry.own_note == report.headline):
        yield entry.own_note
    if entry.next_step:
        yield entry.next_step
    for each in entry.facts.failures:
        yield from _failure_lines(entry, each)
    if shown.waiting:
        yield from _waiting_lines(shown.waiting)
    if report:
        yield f"As of {iso(report.at_ms)}: {report}"
        for group in report.groups:
            yield f"  Open group {group.name}: {group.held} of {len(report.jobs)}, since {iso(group.opened_ms)}."
    for chain in entry.holding_chains:
        yield f"{chain.job}: {chain} {chain.next_step}".rstrip()
    if entry.holds_up:
        yield f"It holds up {listed(entry.holds_up, 50)}."
    for order, fate, *_ in shown.orders:
        yield f"Order {order.number} is {fate}: a {order.title}, given at {iso(order.at_ms)} {order.signature}"


def _failure_lines(entry: Entry, firing: Followed) -> Iterator[str]:
    if failure := firing.failure:
        yield f"{title_of(firing)} failed: {failure_text(failure)} {one_line(failure.url, 500)}".rstrip()
        yield f"  {failure_steps(entry.name, firing)}"


def _waiting_lines(waiting: Ahead) -> Iterator[str]:
    if waiting.total:
        yield "1 firing waits:" if waiting.total == 1 else f"{waiting.total} firings wait:"
    elif not waiting.unreadable:
        yield "No firing waits."
    yield from (f"  {firing_text(firing)}" for firing in waiting.firings)
    if unlisted := waiting.total - len(waiting.firings):
        yield f"  and {unlisted} more"
    if waiting.unreadable:
        yield f"{'More' if waiting.total else 'Some'} firings may wait. {waiting.unreadable}"
