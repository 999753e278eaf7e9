"""Fire a period or a group again, with the newest completion of each job."""

import argparse

from airflow_provider_xws.cli.stepping_in import add_order_arguments, give_order

add_arguments = add_order_arguments


def run(arguments: argparse.Namespace) -> int:
    return give_order(arguments, "redo")
