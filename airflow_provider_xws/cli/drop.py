"""Close a period or a group for good, without firing. For one that has fired, dismiss its failure or its rerun."""

import argparse

from airflow_provider_xws.cli.stepping_in import Once, add_order_arguments, give_order


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--firing", action=Once, metavar="ID", help="a firing that has failed, on any barrier")
    add_order_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    return give_order(arguments, "drop", firing=arguments.firing)
