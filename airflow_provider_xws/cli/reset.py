"""Arm a barrier again, now or from a given time, after showing what that drops or fires."""

import argparse
from collections.abc import Iterator, Sequence

from airflow_provider_xws.airflow_io.database.entries import NAME_HELP
from airflow_provider_xws.airflow_io.database.shapes import firing_json, order_json
from airflow_provider_xws.cli.consent import add_consent_options, is_agreed, who
from airflow_provider_xws.cli.firings import firing_text, runs_text
from airflow_provider_xws.cli.output import Exit, print_json, say, warn, working
from airflow_provider_xws.cli.reading import with_pollers
from airflow_provider_xws.core.arguments.values import moment_ms
from airflow_provider_xws.core.calendar.periods import local_text
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.times import iso
from airflow_provider_xws.runtime.reset import Plan, plan_reset

_REPEATS = {"yes": "AGAIN, ", "maybe": "(may have fired before) ", "no": ""}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("barrier", help=NAME_HELP)
    parser.add_argument("--since", metavar="TIME", help="count runs that ended from this ISO time on (default: now)")
    add_consent_options(parser)


def run(arguments: argparse.Namespace) -> int:
    by = who(arguments)
    since_ms = None if arguments.since is None else moment_ms("--since", arguments.since)
    with working("Reading Airflow's database") as update:
        from airflow_provider_xws.airflow_io.database.names import find_one
        from airflow_provider_xws.airflow_io.database.reset import apply_reset, former_dag, read_resettable
        from airflow_provider_xws.airflow_io.database.tables import database

        with database() as session:
            found = read_resettable(session, find_one(session, arguments.barrier))
        update("Reading the jobs' runs")
        plan = with_pollers(lambda pollers: plan_reset(pollers, found.barrier, found.values, found.receipts, since_ms))

    name, former = found.entry.name, former_dag(found)
    if former and plan.has_other_jobs:
        raise ArgumentError(
            f"Nothing was reset. DAG {former!r} has fired periods under the name {name!r}, with other jobs, and they "
            "would count as fired for this barrier too. Give this barrier a new name."
        )
    if is_agreed(arguments, list(_preview(name, plan, former)), f"Reset {name}?"):
        with working("Resetting"), database() as session:
            apply_reset(session, found, plan, by)
        outcome = "stored"
    else:
        outcome = "dry run" if arguments.dry_run else "declined"

    if arguments.json:
        print_json({"name": name, "outcome": outcome, **_as_json(plan)})
    elif outcome == "stored":
        say("It is reset." if found.entry.sensor else "It is reset. A running watcher notices within 10 minutes.")
    else:
        warn("Nothing was reset.")
    return Exit.ATTENTION if outcome == "declined" else Exit.OK


def _preview(name: str, plan: Plan, former: str | None) -> Iterator[str]:
    before, after = plan.before, plan.after
    yield f"{name} will count runs that end from {iso(plan.since_ms)}."
    if periods := plan.state.cursor.periods:
        yield f"Earlier runs count too, for the periods from {local_text(periods.zone, periods.awaited[0][0])} on."
        yield "Periods that have fired stay so."
        if former:
            yield f"DAG {former!r} fired them. If that was another barrier, give this one a new name instead."
    if before is None:
        yield "What it drops is unknown: its state is missing, corrupt, too old or for other jobs."
    else:
        dropped = [f"the unclaimed firing {firing_text(firing)}" for firing in plan.dropped_firings]
        dropped += [f"{runs_text([run])}, which ended at {iso(run.end_ms)}" for run in plan.dropped_runs]
        if unlisted := before.total - len(before.firings):
            dropped.append(f"up to {unlisted} more unclaimed firings")
        yield _list("It drops", dropped)
    if plan.skipped:
        yield _list("It skips these complete periods, which `xws redo` can fire", plan.skipped)
    if plan.has_orders:
        yield "What `xws drop` closed stays closed. Waivers and redos that no firing has used are withdrawn."
        yield _list("It withdraws", [f"the {order.title}, {order.signature}" for order in plan.withdrawn])
    fired = [_REPEATS[_is_repeat(plan, firing)] + firing_text(firing) for firing in after.firings]
    if unlisted := after.total - len(after.firings):
        fired.append(f"and {unlisted} more")
    yield _list("It fires", fired)
    if plan.loses_claims:
        yield "Its receipts and claims are lost, so earlier DAG runs will fail if cleared. Start a new DAG run."
    if plan.loses_orders:
        yield "Its stored orders are corrupt, and are removed. Give again any that the barrier had not applied."


def _as_json(plan: Plan) -> dict[str, object]:
    before = plan.before
    return {
        "since_ms": plan.since_ms,
        "drops": before
        and {
            "firings": [firing_json(firing) for firing in plan.dropped_firings],
            "runs": [run.native() for run in plan.dropped_runs],
            "unlisted": before.total - len(before.firings),
        },
        "skips": plan.skipped,
        "withdraws": [order_json(order) for order in plan.withdrawn],
        "fires": [
            vars(firing_json(firing)) | {"fired_before": _is_repeat(plan, firing)} for firing in plan.after.firings
        ],
        "fires_in_all": plan.after.total,
        "loses_claims": plan.loses_claims,
    }


def _is_repeat(plan: Plan, firing: Firing) -> str:
    if plan.has_fired(firing):
        return "yes"
    return "maybe" if plan.may_have_fired(firing) else "no"


def _list(title: str, lines: Sequence[str]) -> str:
    return "\n  ".join([f"{title}:", *lines]) if lines else f"{title} nothing."
