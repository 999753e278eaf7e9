"""What Databricks does not document, or only third parties report. Each default is the likelier reading."""

from dataclasses import dataclass, fields
from random import Random
from typing import Any, Literal, Self


@dataclass(frozen=True, kw_only=True)
class Quirks:
    # Payloads
    legacy_state_only: bool = False
    """Runs have the deprecated ``state`` and no ``status``."""
    failure_is_internal_error: bool = False
    """An ordinary failure's legacy life cycle is INTERNAL_ERROR, not TERMINATED."""
    explicit_nulls: bool = False
    """Fields with no value are sent as null, not left out."""
    skipped_run_has_no_end_time: bool = False
    """A run that never started is terminated, with no ``end_time``."""
    defaults_listed_resolved: bool = False
    """A run shows its parameters' defaults with ``{{job.start_time.iso_date}}`` and the like filled in."""
    runs_have_no_name: bool = False
    """A run lacks ``run_name``, which is otherwise its job's name."""
    no_date_header: bool = False
    no_org_id_header: bool = False
    """Replies lack the legacy header ``X-Databricks-Org-Id``."""

    # Listings
    active_only_omits_waiting: bool = False
    """``active_only`` leaves out BLOCKED, WAITING and WAITING_FOR_RETRY runs."""
    active_only_ignores_start_time_to: bool = False
    missing_job_lists_empty: bool = False
    """Listing the runs of a job that does not exist is no error."""
    listing_shows_forbidden_jobs: bool = False
    """Without ``job_id``, runs/list includes jobs that the caller may not view."""
    short_pages: bool = False
    """Pages hold fewer runs than asked for, sometimes none, though more follow."""
    listing_delay_seconds: float = 0
    """Every run is absent from listings for this long after its start."""

    # Repairs
    repair_moves_start_time: bool = False
    repair_keeps_parameters: bool = False
    """runs/repair keeps the run's parameters when they are not sent again."""
    stale_after_repair_seconds: float = 0
    """While a repair is younger than this and still running, reads show the old end."""
    repair_accepts_old_id: bool = False
    """``latest_repair_id`` may name any earlier repair, so it is no compare-and-set."""
    repair_needs_two_tasks: bool = False
    """runs/repair refuses a run that has only one task."""

    # Cancelling
    terminating_seconds: float = 0
    """A run is TERMINATING for this long after runs/cancel."""

    # run-now
    idempotency_token_seconds: float | None = None
    """How long a token is remembered; None is for good."""
    idempotency_token_scope: Literal["workspace", "job", "identity"] = "workspace"
    failed_run_frees_token: bool = False
    """A token whose run failed or was skipped starts a new run."""
    busy_job_skips_despite_queue: bool = False
    busy_job_is_an_error: bool = False
    """A run that would be skipped at the concurrency limit is refused with 400."""
    pending_before_skip_seconds: float = 0
    """A run that is skipped at the concurrency limit is PENDING for this long first."""
    rejects_undeclared_parameters: bool = False
    references_stay_literal: bool = False
    """``{{job.id}}`` and the like are not expanded in parameter values."""

    # Errors
    missing_is_404: bool = False
    """A missing job or run is 404, not 400."""
    bad_token_is_403: bool = False
    """A wrong, revoked or expired token is 403, not 401."""
    numeric_error_codes: bool = False
    no_retry_after: bool = False

    @classmethod
    def random(cls, rng: Random) -> Self:
        """Draw every switch, except the two that make run-now refuse a well-formed request."""
        newer_switches = ("repair_accepts_old_id", "runs_have_no_name", "repair_needs_two_tasks")
        switches = [f.name for f in fields(cls) if f.type is bool and f.name not in newer_switches]
        drawn: dict[str, Any] = {name: rng.random() < 0.3 for name in switches}
        drawn |= {
            "busy_job_is_an_error": False,
            "rejects_undeclared_parameters": False,
            "listing_delay_seconds": rng.choice([0, 0, 2, 60]),
            "stale_after_repair_seconds": rng.choice([0, 0, 2, 30]),
            "idempotency_token_seconds": rng.choice([None, 3600, 86400]),
            "idempotency_token_scope": rng.choice(["workspace", "job", "identity"]),
            "pending_before_skip_seconds": rng.choice([0, 2, 20]),
        }
        # Newer switches take nothing from `rng`, so that a seed which a user's test has pinned keeps its meaning.
        newer = Random(repr(drawn))
        return cls(
            **drawn,
            repair_accepts_old_id=newer.random() < 0.3,
            terminating_seconds=newer.choice([0, 2, 40]),
            runs_have_no_name=newer.random() < 0.3,
            repair_needs_two_tasks=newer.random() < 0.3,
        )
