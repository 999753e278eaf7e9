"""What `waive`, `redo` and `drop` share, and how every verb shows an order."""

import argparse
import time
from typing import Any

from airflow_provider_xws.airflow_io.database.entries import NAME_HELP, Entry
from airflow_provider_xws.cli.consent import add_consent_options, is_agreed, who
from airflow_provider_xws.cli.output import Exit, print_json, say, warn, working
from airflow_provider_xws.core.model.order import MAX_REASON_CHARACTERS, Order, Verb
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.core.text import one_line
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
    parser.add_argument("--group", action=Once, help="the value of `group_by`, for a barrier with that")
    why = f"why, in up to {MAX_REASON_CHARACTERS} characters, for the receipt and the audit log"
    parser.add_argument("--reason", required=True, help=why)
    add_consent_options(parser)


def give_order(arguments: argparse.Namespace, verb: Verb, job: str | None = None, slot: str | None = None) -> int:
    request = OrderRequest(verb, who(), arguments.reason, arguments.period, arguments.group, job, slot)
    with working("Reading Airflow's database"):
        from airflow_provider_xws.airflow_io.database import orders
        from airflow_provider_xws.airflow_io.database.names import find_one
        from airflow_provider_xws.airflow_io.database.tables import database

        with database() as session:
            entries = find_one(session, arguments.barrier)
            plan = orders.plan(session, entries, request)
            if plan.is_repeat and not arguments.dry_run:
                orders.announce_again(session, entries[0])

    name, winner = entries[0].name, None
    if plan.is_repeat:
        outcome = "repeat"
    elif is_agreed(arguments, [f"{name}: {plan.order.title}.", *plan.follows], f"{verb.capitalize()} it?"):
        with working("Storing the order"):
            with database() as session:
                entries = find_one(session, name)
                plan = orders.give(session, entries, request, plan.order.after)
            winner = _winner(entries[0], plan.order) if verb == "drop" and not plan.is_repeat else None
        outcome = "lost" if winner else "repeat" if plan.is_repeat else "stored"
    else:
        outcome = "dry run" if arguments.dry_run else "declined"

    if arguments.json:
        order = order_json(plan.order) | ({"number": None} if outcome in ("dry run", "declined") else {})
        print_json({"name": name, "outcome": outcome, "order": order, "follows": plan.follows, "claimed_by": winner})
    elif winner:
        warn(f"Too late: DAG run {one_line(winner)} claimed it first. To stop its launch, mark that DAG run failed.")
    elif outcome == "stored":
        say(f"It is stored, as order {plan.order.number}.")
    else:
        say("\n".join([*(plan.follows if plan.is_repeat else ()), "Nothing was stored."]))
    return Exit.ATTENTION if outcome in ("lost", "declined") else Exit.OK


def order_json(order: Order) -> dict[str, object]:
    return {
        name: getattr(order, name) for name in ("number", "verb", "subject", "job", "slot", "by", "reason", "at_ms")
    }


def fate_json(fate: OrderFate) -> dict[str, object]:
    return order_json(fate.order) | {"fate": fate.fate, "why": fate.why, "run_id": fate.run_id or None}


def _winner(entry: Entry, drop: Order) -> str | None:
    """The DAG run whose claim was being written as the drop was stored. Nothing shows such a claim beforehand."""
    from airflow_provider_xws.airflow_io.database.orders import lost_to
    from airflow_provider_xws.airflow_io.database.tables import database

    time.sleep(CLAIM_SECONDS)
    with database() as session:
        claim = lost_to(session, entry, drop)
    return claim.run_id if claim else None
