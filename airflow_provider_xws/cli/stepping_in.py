"""What `waive`, `redo` and `drop` share."""

import argparse
from typing import Any

from airflow_provider_xws.cli.consent import add_consent_options, is_agreed, who
from airflow_provider_xws.cli.naming import PATTERN_HELP
from airflow_provider_xws.cli.order_words import preview_of_one, preview_of_several, tell_of_one, tell_of_several
from airflow_provider_xws.cli.output import Exit, print_json, working
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.order import MAX_REASON_CHARACTERS, Verb
from airflow_provider_xws.core.orders.request import OrderRequest


class Once(argparse.Action):
    """Left to itself, argparse keeps the last value, and whoever named two would think that both were ordered."""

    def __call__(self, parser: Any, arguments: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if getattr(arguments, self.dest) is not None:
            parser.error(f"{option} is given twice, but an order is for one {self.dest}. Run the command for each.")
        setattr(arguments, self.dest, value)


def add_order_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("barrier", help=PATTERN_HELP)
    add_order_options(parser)


def add_order_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--period", action=Once, help="its label, such as 2026-12-24, for a barrier with `period`")
    parser.add_argument("--from", dest="first", metavar="PERIOD", help="with --to, each period from this one")
    parser.add_argument("--to", dest="last", metavar="PERIOD", help="up to this one")
    parser.add_argument("--group", action=Once, help="the value of `group_by`, for a barrier with that")
    why = f"why, in up to {MAX_REASON_CHARACTERS} characters, for the receipt and the audit log"
    parser.add_argument("--reason", required=True, help=why)
    add_consent_options(parser)


def give_order(arguments: argparse.Namespace, verb: Verb, **about: Any) -> int:
    request = OrderRequest(verb, who(arguments), arguments.reason, arguments.period, arguments.group)
    request = request._replace(first=arguments.first, last=arguments.last, **about)
    if arguments.barrier is None and request.conn is None:
        raise ArgumentError(f"Give the barrier: {PATTERN_HELP}.")
    typed = "*" if arguments.barrier is None else arguments.barrier
    with working("Reading Airflow's database"):
        from airflow_provider_xws.airflow_io.database.answers import answer_of, answers_of, check, needs_attention
        from airflow_provider_xws.airflow_io.database.giving import give
        from airflow_provider_xws.airflow_io.database.names import find_one
        from airflow_provider_xws.airflow_io.database.patterns import matching
        from airflow_provider_xws.airflow_io.database.tables import database

        with database() as session:
            several = matching(session, typed)
            request = request._replace(may_fire_again=not several)
            check(request, is_pattern=bool(several))
            if several:
                answers = list(answers_of(session, several, request))
            else:
                answers = [answer_of(session, find_one(session, typed), request)]

    is_new = any(answer.new_orders for answer in answers)
    goes_ahead = not arguments.dry_run  # a repeat asks nothing, and only tells the triggerers again
    if is_new:
        preview, question = preview_of_several(verb, answers) if several else preview_of_one(verb, answers[0])
        goes_ahead = is_agreed(arguments, preview, question)
    if goes_ahead:
        with working("Storing the order"):
            answers = give(answers, request, is_pattern=bool(several))
    elif not arguments.dry_run:
        answers = [answer._replace(outcome="declined") if answer.new_orders else answer for answer in answers]

    if arguments.json:
        print_json([answer.as_json() for answer in answers] if several else answers[0].as_json())
    elif several:
        tell_of_several(answers, has_previewed=is_new)
    else:
        tell_of_one(answers[0])
    return Exit.ATTENTION if needs_attention(answers) else Exit.OK
