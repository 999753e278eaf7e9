"""What has become of a claimed firing, in words, and what to do about it."""

import shlex

from airflow_provider_xws.core.model.cursor import Slip
from airflow_provider_xws.core.model.result import Failure, Followed
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import iso, span_text


def title_of(firing: Followed) -> str:
    """To begin a sentence."""
    return one_line(firing.subject, 60) or f"Firing {firing.firing_id}"


def failure_text(failure: Failure) -> str:
    task, run = repr(one_line(failure.task, 100)), f"run {failure.run_id}"
    match failure.cause:
        case "run":
            return f"{run} of task {task} ended {one_line(failure.code, 60)}."
        case "launch" if failure.run_id:
            return f"task {task} failed before it saw the end of {run}, which may still be going."
        case "launch":
            return f"task {task} failed with no run on record. Its log says why."
        case "task":
            return f"task {task} failed. Its log says why."
        case "dag run":
            return "its DAG run timed out, or was marked failed."
        case "deleted":
            return "its DAG run was deleted before it was seen to succeed."


def failure_step(firing: Followed) -> str:
    if firing.failure and firing.failure.cause == "deleted":
        return f"See in Databricks whether the job has run{', and redo it if not' if firing.subject else ''}."
    task = firing.failure and firing.failure.task
    what = f"task {one_line(task, 100)!r}" if task else "the tasks that did not succeed"
    return f"Put the cause right, and clear {what} in DAG run {one_line(firing.run_id)}."


def failure_steps(name: str, firing: Followed) -> str:
    """With the command for the barrier of that name."""
    which = f"--period {firing.subject}" if firing.is_period else f"--firing {firing.firing_id}"
    return f"{failure_step(firing)} To dismiss the failure: xws drop {shlex.quote(name)} {which} --reason ..."


def backlog_text(count: int) -> str:
    waiting = "a firing" if count == 1 else f"at least {count} firings"
    return (
        f"Its last DAG run left {waiting} waiting, and each DAG run takes one, so it stays that far behind. "
        "Trigger the DAG once for each, or give it schedule='@continuous'."
    )


def slip_text(name: str, slip: Slip) -> str:
    return (
        f"Since {iso(slip.since_ms)}, each run of {slip.ahead} pairs with the run of {slip.behind} from "
        f"{span_text(slip.rhythm_ms)} before the usual one, and will go on so. To put them in step: "
        f"xws reset {shlex.quote(name)} --since {iso(slip.from_ms, 'milliseconds')}. "
        "To keep them so, give period and timezone, which pair runs by their dates."
    )
