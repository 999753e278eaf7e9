"""What `waive`, `redo` and `drop` say before they ask, and afterwards."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from airflow_provider_xws.cli.output import say, warn
from airflow_provider_xws.core.model.order import Verb
from airflow_provider_xws.core.text import listed, one_line

if TYPE_CHECKING:
    from airflow_provider_xws.airflow_io.database.answers import Answer


def preview_of_one(verb: Verb, answer: "Answer") -> tuple[list[str], str]:
    """With the question."""
    return [_title(answer), *answer.follows], f"{verb.capitalize()} {'them' if answer.plans[1:] else 'it'}?"


def preview_of_several(verb: Verb, answers: Sequence["Answer"]) -> tuple[list[str], str]:
    """Those that refuse come last, next to the question."""
    taking = [answer for answer in answers if answer.new_orders]
    lines = [f"The order is for {len(taking)} of {_count(answers)}."]
    for answer in taking:
        lines += ["", _title(answer), *(f"  {line}" for line in answer.follows)]
    others = [*_repeats(answers), *_reasons(answers, "left out"), *_reasons(answers, "refused")]
    return [*lines, *([""] if others else []), *others, ""], f"{verb.capitalize()} for {_count(taking)}?"


def tell_of_one(answer: "Answer") -> None:
    numbers = [order.number for order in answer.new_orders]
    if answer.winners:
        warn(_too_late(answer))
    elif answer.outcome != "stored":
        say("\n".join([*(answer.follows if answer.outcome == "repeat" else ()), "Nothing was stored."]))
    elif numbers[1:]:
        say(f"They are stored, as orders {numbers[0]} to {numbers[-1]}.")
    else:
        say(f"It is stored, as order {numbers[0]}.")


def tell_of_several(answers: Sequence["Answer"], *, has_previewed: bool) -> None:
    """A barrier may have fired or changed since the preview, so each that got no order is named again."""
    stored = [answer for answer in answers if answer.outcome == "stored"]
    if has_previewed and any(answer.outcome in ("dry run", "declined") for answer in answers):
        say("Nothing was stored.")
        return
    say(f"It is stored for {_count(stored)}: {_names(stored)}." if stored else "Nothing was stored.")
    for line in (*_repeats(answers), *_reasons(answers, "left out")):
        say(line)
    for line in (*_reasons(answers, "refused"), *(f"{a.entry.name}: {_too_late(a)}" for a in answers if a.winners)):
        warn(line)


def _title(answer: "Answer") -> str:
    orders = [plan.order for plan in answer.plans]
    first, jobs = orders[0], list(dict.fromkeys(order.job for order in orders))
    title = first._replace(job=f"{len(jobs)} jobs").title if jobs[1:] else first.title
    if len({order.subject for order in orders}) > 1:
        title += f" to {max(order.subject for order in orders)}, {len(orders)} in all"
    return f"{answer.entry.name}: {title}."


def _repeats(answers: Sequence["Answer"]) -> Iterator[str]:
    if repeats := [answer for answer in answers if answer.outcome == "repeat"]:
        yield f"Given before: {_names(repeats)}. Where a firing has used it, another reason makes it a new order."


def _reasons(answers: Sequence["Answer"], outcome: str) -> Iterator[str]:
    """Of those that are left out there may be hundreds, and nothing is to be done for them."""
    by_reason = defaultdict(list)
    for answer in answers:
        if answer.outcome == outcome:
            by_reason[answer.why].append(answer)
    for why, alike in by_reason.items():
        names = _names(alike) if outcome == "refused" else listed([answer.entry.name for answer in alike], 12)
        yield f"{outcome.capitalize()}: {names}. {why}"


def _too_late(answer: "Answer") -> str:
    winners = one_line(listed(answer.winners))
    return f"Too late: DAG run {winners} claimed it first. To stop its launch, mark that DAG run failed."


def _names(answers: Sequence["Answer"]) -> str:
    return listed([answer.entry.name for answer in answers], len(answers))


def _count(answers: Sequence["Answer"]) -> str:
    return "1 barrier" if len(answers) == 1 else f"{len(answers)} barriers"
