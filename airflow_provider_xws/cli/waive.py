"""Let a period, a group or the next firing go without one job, or without each job of a connection."""

import argparse

from airflow_provider_xws.cli.naming import PATTERN_HELP
from airflow_provider_xws.cli.stepping_in import Once, add_order_options, give_order


def add_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_mutually_exclusive_group(required=True)
    jobs.add_argument("--job", action=Once, help="its name or id, or CONN_ID:JOB where that fits several")
    jobs.add_argument("--conn", action=Once, metavar="CONN_ID", help="each job of this connection")
    parser.add_argument(
        "--slot", action=Once, help="one of the job's slots in the period (default: all that have no run)"
    )
    parser.add_argument("barrier", nargs="?", help=f"{PATTERN_HELP} (default with --conn: all)")
    add_order_options(parser)


def run(arguments: argparse.Namespace) -> int:
    return give_order(arguments, "waive", job=arguments.job, conn=arguments.conn, slot=arguments.slot)
