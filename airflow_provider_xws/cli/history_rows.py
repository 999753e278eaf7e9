"""A receipt as rows of a spreadsheet, one for each of its jobs."""

from collections.abc import Iterator

from airflow_provider_xws.core.times import iso
from airflow_provider_xws.core.view.receipts import FullReceipt, LeftOut, UpstreamRun

COLUMNS = (
    *("barrier", "period", "group", "firing_id", "again", "result", "marked"),
    *(
        "inputs_complete_at",
        "claimed_at",
        "launched_at",
        "finished_at",
        "due_at",
        "due_met",
        "finish_by_at",
        "finish_by_met",
    ),
    *(
        "job",
        "job_status",
        "workspace_id",
        "job_id",
        "task_key",
        "run_id",
        "run_count",
        "termination_code",
        "run_ended_at",
    ),
    *("run_url", "order", "by", "reason", "dag_id", "dag_run_id", "launched_run_id", "launched_code", "launched_url"),
    *("outdated", "replaced_by"),
)


def rows_of(barrier: str, receipt: FullReceipt) -> Iterator[dict[str, object]]:
    """A job that ran several times in the period has its last run, and their number."""
    shared = _about_firing(barrier, receipt)
    general = [order for order in (*receipt.orders, receipt.dropped_by) if order and order.verb != "waive"]
    parts: tuple[UpstreamRun | LeftOut, ...] = *receipt.runs, *receipt.missing
    for position, job in sorted(
        {(each.position, each.job) for each in parts}, key=lambda each: (each[0] or 0, each[1])
    ):
        runs = [each for each in receipt.runs if (each.position, each.job) == (position, job)]
        gaps = [each for each in receipt.missing if (each.position, each.job) == (position, job)]
        orders = [*dict.fromkeys(gap.waiver for gap in gaps if gap.waiver), *general]
        row = shared | {"job": job, "job_status": gaps[0].reason if gaps else "completed", "run_count": len(runs)}
        if runs:
            last = runs[-1].completion.native()
            row |= {
                name: last.get(name) for name in ("workspace_id", "job_id", "task_key", "run_id", "termination_code")
            }
            row |= {"run_ended_at": iso(runs[-1].completion.end_ms), "run_url": runs[-1].url}
        yield row | {
            "order": "; ".join(order.verb for order in orders),
            "by": "; ".join(order.by for order in orders),
            "reason": "; ".join(order.reason for order in orders),
        }


def _about_firing(barrier: str, receipt: FullReceipt) -> dict[str, object]:
    times = {"inputs_complete": receipt.closed_ms, "claimed": receipt.claimed_ms, "launched": receipt.launched_ms}
    times |= {"finished": receipt.finished_ms, "due": receipt.due_ms, "finish_by": receipt.finish_by_ms}
    answers = {"again": receipt.again, "marked": receipt.is_marked, "outdated": receipt.is_outdated}
    answers_known = answers | {"due_met": receipt.due_met, "finish_by_met": receipt.finish_by_met}
    launches = [launch for launch in receipt.launches or () if launch.run_id]
    return {
        "barrier": barrier,
        **{
            name: getattr(receipt, name) for name in ("period", "group", "firing_id", "result", "dag_id", "replaced_by")
        },
        **{f"{name}_at": iso(moment_ms) for name, moment_ms in times.items() if moment_ms},
        **{name: "yes" if answer else "no" for name, answer in answers_known.items() if answer is not None},
        "dag_run_id": receipt.run_id,
        "launched_run_id": " ".join(str(launch.run_id) for launch in launches),
        "launched_code": " ".join(launch.code for launch in launches).strip(),
        "launched_url": " ".join(launch.url for launch in launches),
    }
