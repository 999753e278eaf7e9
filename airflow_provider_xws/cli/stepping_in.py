"""What `waive`, `redo` and `drop` share, and how every verb shows an order."""

import argparse
import time
from collections.abc import Sequence
from typing import Any

from airflow_provider_xws.airflow_io.database.entries import NAME_HELP, Entry
from airflow_provider_xws.cli.consent import add_consent_options, is_agreed, who
from airflow_provider_xws.cli.output import Exit, print_json, say, warn, working
from airflow_provider_xws.core.model.order import MAX_REASON_CHARACTERS, Order, Verb
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.view.fates import OrderFate

# A claim reads the orders just before its two writes. This is ample for those.
CLAIM_SECONDS = 3


class Once(argparse.Action):
    """Left to itself, argparse keeps the last value, and whoever named two would think that both were ordered."""

    def __call__(self, parser: Any, arguments: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if getattr(arguments, self.dest) is not None:
            parser.error(f"{option} is given twice, but an order is for one {self.dest}. Run the command for each.")
        setattr(arguments, self.dest, value)


def add_order_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("barrier", help=NAME_HELP)
    parser.add_argument("--period", action=Once, help="its label, such as 2026-12-24, for a barrier with `period`")
    parser.add_argument("--from", dest="first", metavar="PERIOD", help="with --to, each period from this one")
    parser.add_argument("--to", dest="last", metavar="PERIOD", help="up to this one")
    parser.add_argument("--group", action=Once, help="the value of `group_by`, for a barrier with that")
    why = f"why, in up to {MAX_REASON_CHARACTERS} characters, for the receipt and the audit log"
    parser.add_argument("--reason", required=True, help=why)
    add_consent_options(parser)


def give_order(arguments: argparse.Namespace, verb: Verb, **about: str | None) -> int:
    request = OrderRequest(verb, who(), arguments.reason, arguments.period, arguments.group, **about)
    request = request._replace(first=arguments.first, last=arguments.last)
    with working("Reading Airflow's database"):
        from airflow_provider_xws.airflow_io.database import orders
        from airflow_provider_xws.airflow_io.database.names import find_one
        from airflow_provider_xws.airflow_io.database.tables import database

        with database() as session:
            entries = find_one(session, arguments.barrier)
            planned = orders.plan(session, entries, request)
            seen = [orders.when_seen(session, entries)] if planned.new else []
            if not (planned.new or arguments.dry_run):
                orders.announce_again(session, entries[0])

    name, winners = entries[0].name, []
    first, last = planned.plans[0].order, planned.plans[-1].order
    title = first.title + (f" to {last.subject}, {len(planned.plans)} in all" if planned.plans[1:] else "")
    follows = [*dict.fromkeys(line for each in planned.plans for line in each.follows)]
    follows += [*(f"Left out: {why}" for why in planned.left_out), *seen]
    if not planned.new:
        outcome = "repeat"
    elif is_agreed(
        arguments, [f"{name}: {title}.", *follows], f"{verb.capitalize()} {'them' if planned.plans[1:] else 'it'}?"
    ):
        with working("Storing the order"):
            with database() as session:
                entries = find_one(session, name)
                planned = orders.give(session, entries, request, planned.after)
            winners = _winners(entries[0], [each.order for each in planned.new])
        outcome = "lost" if winners else "stored" if planned.new else "repeat"
    else:
        outcome = "dry run" if arguments.dry_run else "declined"

    if arguments.json:
        unnumbered = {"number": None} if outcome in ("dry run", "declined") else {}
        given = [order_json(each.order) | unnumbered for each in planned.plans]
        told = {"name": name, "outcome": outcome, "order": given[0], "orders": given, "follows": follows}
        print_json(told | {"claimed_by": next(iter(winners), None)})
    elif winners:
        winner = one_line(listed(winners))
        warn(f"Too late: DAG run {winner} claimed it first. To stop its launch, mark that DAG run failed.")
    elif outcome == "stored":
        numbers = [each.order.number for each in planned.new]
        say(
            f"They are stored, as orders {numbers[0]} to {numbers[-1]}."
            if numbers[1:]
            else f"It is stored, as order {numbers[0]}."
        )
    else:
        say("\n".join([*(follows if outcome == "repeat" else ()), "Nothing was stored."]))
    return Exit.ATTENTION if outcome in ("lost", "declined") else Exit.OK


def order_json(order: Order) -> dict[str, object]:
    return {
        name: getattr(order, name) for name in ("number", "verb", "subject", "job", "slot", "by", "reason", "at_ms")
    }


def fate_json(fate: OrderFate) -> dict[str, object]:
    return order_json(fate.order) | {"fate": fate.fate, "why": fate.why, "run_id": fate.run_id or None}


def _winners(entry: Entry, given: Sequence[Order]) -> list[str]:
    """The DAG runs whose claims were being written as a drop was stored. Nothing shows such a claim beforehand."""
    from airflow_provider_xws.airflow_io.database.orders import lost_to
    from airflow_provider_xws.airflow_io.database.tables import database

    if not (drops := [order for order in given if order.verb == "drop" and order.dismisses != "failure"]):
        return []
    time.sleep(CLAIM_SECONDS)
    with database() as session:
        return [claim.run_id for drop in drops if (claim := lost_to(session, entry, drop))]
