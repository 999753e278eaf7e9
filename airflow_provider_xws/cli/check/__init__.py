"""Test the barriers of DAGs, with their connections and jobs, and say what to grant or correct."""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence

from airflow_provider_xws.cli.check.access import check_access
from airflow_provider_xws.cli.check.arguments import check_arguments, sound_tasks
from airflow_provider_xws.cli.check.findings import Finding
from airflow_provider_xws.cli.check.live import Outcome, probe_workspace
from airflow_provider_xws.cli.check.together import check_together, other_dags
from airflow_provider_xws.cli.native.options import add_native_options, has_native_options
from airflow_provider_xws.cli.output import Exit, Styled, add_json_option, print_json, print_table, say, warn, working
from airflow_provider_xws.cli.reading import with_pollers
from airflow_provider_xws.cli.source import SOURCE_HELP, subjects_of
from airflow_provider_xws.cli.subjects import Subjects
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.times import SECOND

_STYLES = {"ok": "green", "holds": "green", "failed": "bold red", "differs": "bold red", "untested": "dim"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--conn", action="append", default=[], metavar="CONN_ID", help="a connection to test as well")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--alert", action="store_true", help="also send a test alert through each barrier's on_alert")
    mode.add_argument(
        "--live",
        action="store_true",
        help="instead, test our assumptions about the API on these workspaces; the report has no names or secrets",
    )
    mode.add_argument(
        "--offline", action="store_true", help="only what the files tell, with no connection and no database"
    )
    parser.add_argument("--all", action="store_true", help="list what is ok too, as --json always does")
    add_json_option(parser)
    add_native_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.offline and (arguments.conn or not arguments.source):
        raise ArgumentError("--offline tests no connection. Give it a folder of DAGs or a file, and no --conn.")
    if not arguments.source and (not arguments.conn or has_native_options(arguments)):
        raise ArgumentError(f"Give something to check: {SOURCE_HELP}; or only --conn.")
    with working("Loading") as tell:
        subjects = subjects_of(arguments, is_offline=arguments.offline) if arguments.source else Subjects()
        conn_ids = list(dict.fromkeys(subjects.conn_ids + arguments.conn))
        if not arguments.live:
            findings = _findings(arguments, subjects, conn_ids, tell)
        elif conn_ids:
            tell(f"Reading through {len(conn_ids)} connections")
            reports = with_pollers(
                lambda pollers: asyncio.gather(*(probe_workspace(pollers, conn_id) for conn_id in conn_ids))
            )
        else:
            raise ArgumentError("Only a DAG run knows the connections of these tasks. Give one with --conn.")
    return _show_live(reports, arguments.json) if arguments.live else _show(findings, arguments)


def _findings(
    arguments: argparse.Namespace, subjects: Subjects, conn_ids: Sequence[str], tell: Callable[[str], None]
) -> list[Finding]:
    alerting = [waiter for waiter in subjects.waiters if waiter.arguments.on_alert]
    if arguments.alert and not alerting:
        raise ArgumentError("--alert: no barrier here has on_alert. Give a barrier or a DAG that has.")
    if arguments.offline:
        findings = [*sound_tasks(subjects)]
    else:
        findings = with_pollers(lambda pollers: check_access(pollers, subjects, conn_ids, tell))
    findings += check_arguments(subjects, round(time.time() * SECOND))
    findings += check_together(subjects, () if arguments.offline else other_dags(subjects))
    if alerting:
        from airflow_provider_xws.cli.check.alerts import check_alerts

        findings += check_alerts(alerting, tell, sends=arguments.alert, is_offline=arguments.offline)
    return findings


def _show(findings: Sequence[Finding], arguments: argparse.Namespace) -> Exit:
    results = Counter(finding.result for finding in findings)
    if arguments.json:
        print_json([_as_json(finding) for finding in findings])
    else:
        # Somebody has to see that a test alert has arrived, so its line stays.
        shown = [
            f for f in findings if arguments.all or f.result != "ok" or (arguments.alert and f.subject == "on_alert")
        ]
        if shown:
            rows = [(_styled(f.result), str(f.name or ""), f.subject, f.detail) for f in shown]
            print_table(["Result", "Name", "Subject", "Detail"], rows)
            say()
        say(", ".join(f"{count} {result}" for result, count in results.items()) + ".")
        if len(shown) < len(findings):
            warn("To list what is ok, add --all.", "dim")
    if results["failed"]:
        return Exit.ATTENTION
    if results["unreachable"]:
        return Exit.NO_ACCESS
    # No pull request could mend what only a DAG run knows.
    return Exit.ATTENTION if results["unchecked"] and not arguments.offline else Exit.OK


def _as_json(finding: Finding) -> dict[str, str]:
    result, name, subject, detail = finding
    task = name.dotted if name else ""
    return {"result": result, "task": task, "name": str(name or ""), "subject": subject, "detail": detail}


def _show_live(reports: Sequence[Sequence[Outcome]], as_json: bool) -> Exit:
    """A connection's name may name a company, so each goes by its number."""
    numbered = [(number, outcome) for number, report in enumerate(reports, 1) for outcome in report]
    if as_json:
        print_json([{"connection": number, **outcome._asdict()} for number, outcome in numbered])
    else:
        rows = [(number, o.assumption, _styled(o.result), o.evidence) for number, o in numbered]
        print_table(["Connection", "Assumption", "Result", "Evidence"], rows)
        say("\nThis report has no names, ids or secrets. docs/background/assumptions.md says what each line means.")
    results = {outcome.result for _, outcome in numbered}
    return Exit.ATTENTION if "differs" in results else Exit.NO_ACCESS if "unreadable" in results else Exit.OK


def _styled(result: str) -> Styled:
    return Styled(result, _STYLES.get(result, "yellow"))
