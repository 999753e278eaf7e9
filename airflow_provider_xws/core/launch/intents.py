"""How a launch finds its run when the reply to run-now was lost. Databricks may have forgotten the token by then.

SEND   The attempt has no run, and
       has no intent                                       record one, and send
       a run matches it, in parameters that tell it apart  that is its run
       a run matches it without those, or has others too   send again; after `TOKEN_MS`, fail and name the run
       no run matches it                                   send again
       has failed in that way, and was cleared since       record a new one, and send
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from airflow_provider_xws.core.model.references import has_reference
from airflow_provider_xws.core.model.runs import LATE_MS, Run
from airflow_provider_xws.core.stored.records import Attempt, Intent
from airflow_provider_xws.core.text import digest
from airflow_provider_xws.core.times import MINUTE

# We rely on a token only for as long as its run may be missing from listings.
TOKEN_MS = LATE_MS
# The clock that dates a reply need not be the one that stamps a run.
SKEW_MS = MINUTE


def with_intent(attempt: Attempt, job_id: int, parameters: Mapping[str, str], now_ms: int) -> Attempt:
    """Of several sendings any may have started the run, so the intent keeps what they have in common."""
    # A run may list an empty value as none, and a reference as what it stands for.
    digests = {name: digest(value) for name, value in parameters.items() if value and not has_reference(value)}
    if (earlier := attempt.intent) and earlier.job_id == job_id:
        common = {name: value for name, value in digests.items() if earlier.parameters.get(name) == value}
        names = tuple(sorted({*earlier.names, *parameters}))
        return replace(attempt, intent=earlier._replace(parameters=common, names=names))
    return replace(attempt, intent=Intent(now_ms, job_id, digests, tuple(sorted(parameters))))


def after_listing(attempt: Attempt, runs: Iterable[Run]) -> Attempt:
    """The runs that are there before anything is sent are not the attempt's, however alike."""
    return replace(attempt, after_ms=max([attempt.after_ms, *(run.start_ms for run in runs)]))


def matching_run(intent: Intent, after_ms: int, runs: Iterable[Run]) -> Run | None:
    """The run that the intent is likeliest to have started. One that was skipped as busy did nothing."""
    matches = [
        run
        for run in runs
        if run.trigger in ("ONE_TIME", "") and not run.skipped_as_busy
        if run.start_ms > max(after_ms, intent.at_ms - SKEW_MS)
        if all(digest(run.parameters.get(name)) == value for name, value in intent.parameters.items())
    ]
    return min(matches, key=lambda run: (_has_others(intent, run), run.start_ms), default=None)


def is_surely_its(intent: Intent, run: Run, telling: Collection[str]) -> bool:
    """For a run that matches. `telling` names the parameters whose values tell this firing from others."""
    return any(name in intent.parameters for name in telling) and not _has_others(intent, run)


def _has_others(intent: Intent, run: Run) -> bool:
    """Somebody may have added `dry_run`. But a workspace may also list a default as if it had been given."""
    return any(name not in intent.names for name in run.overridden)


def has_outlived_token(intent: Intent, now_ms: int) -> bool:
    return now_ms - intent.at_ms > TOKEN_MS


def contradicts(intent: Intent, run: Run) -> bool:
    """Whether the run was given another value than the intent's."""
    given = {name: value for name, value in run.parameters.items() if name not in run.defaulted}
    return any(name in given and digest(given[name]) != value for name, value in intent.parameters.items())


def in_doubt(attempt: Attempt, clears: int) -> Attempt:
    return replace(attempt, reported="failure", clears=clears)


def after_clear(attempt: Attempt, clears: int) -> Attempt:
    """Whoever clears a task that has named a run says that the run is not the task's."""
    return replace(attempt, reported=None, intent=None) if attempt.reported and attempt.clears != clears else attempt


def with_run(attempt: Attempt, run_id: int, clears: int) -> Attempt:
    return replace(attempt, run_id=run_id, clears=clears, reported=None, intent=None, after_ms=0)
