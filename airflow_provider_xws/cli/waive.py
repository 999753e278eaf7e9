"""Let a period, a group or the next firing go without one job."""

import argparse

from airflow_provider_xws.cli.stepping_in import Once, add_order_arguments, give_order


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--job", action=Once, required=True, help="its name or id, or CONN_ID:JOB where that fits several"
    )
    parser.add_argument(
        "--slot", action=Once, help="one of the job's slots in the period (default: all that have no run)"
    )
    add_order_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    return give_order(arguments, "waive", job=arguments.job, slot=arguments.slot)
