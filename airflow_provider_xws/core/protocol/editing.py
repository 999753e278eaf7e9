"""What becomes of a barrier's place when its arguments change. Each engine's `edits` has the cursor's part.

EDIT     `period` comes, goes or has another length      no place to keep: arm from now
         none of its jobs is left                        the same
         another sensor has taken its place              the same
         anything else                                   keep the place: the next generation of the same arming

ORDER    about groups or periods that it no longer has   ends
         a waiver of a job that is removed or changed    ends
         any other                                       stands
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.model.barrier import Barrier, Filter, Target
from airflow_provider_xws.core.model.cursor import Cursor, Edit, Lane
from airflow_provider_xws.core.model.runs import Job
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import arming
from airflow_provider_xws.core.stored import current, hashes, keys
from airflow_provider_xws.core.stored.records import State, Stored


def edit_of(stored: Stored, present: Evaluation, moments_ms: Sequence[int]) -> Edit | None:
    """None if there is no place to keep."""
    state, old = current.state_in_force(stored), current.last_cursor(stored)
    barrier = keys.located(present.barrier, present.workspace_ids)
    if state is None or state.successor or not engine_of(barrier).keeps_place(barrier, old):
        return None
    if not old.lanes:  # see `migrations`
        origins = {target.key: str(position) for position, target in enumerate(barrier.targets)}
        lanes = dict.fromkeys(origins.values(), Lane(old.fired_ms + 1, old.fired_ms + 1))
        return Edit(barrier, old._replace(lanes=lanes), origins, moments_ms, same_groups=True, same_joins=True)

    job_keys = _job_keys(stored, state)
    origins = _origins(barrier, present, old, job_keys)
    # An older format may not show which jobs are the same. Where open periods are read again, going on is safe.
    if not origins and (job_keys or engine_of(old).rereads_from_ms(old) is None):
        return None

    def had(*, joins: bool) -> bool:
        """Whether the old arguments had that, and the same `group_by`."""
        return hashes.fingerprint_of(old.lanes, joins, barrier.group_by) == state.arming.fingerprint

    same_groups = had(joins=True) or had(joins=False)
    return Edit(barrier, old, origins, moments_ms, same_groups=same_groups, same_joins=had(joins=barrier.joins))


def _job_keys(stored: Stored, state: State) -> Mapping[str, str]:
    """Those of the old arming. A reader adds them to state of an older format, which has none."""
    readers = (each for each in (stored.checkpoint, stored.progress) if each and current.goes_on_from(state, each))
    return next((each.arming.jobs for each in readers if each.arming and each.arming.jobs), state.arming.jobs)


def _origins(barrier: Barrier, present: Evaluation, old: Cursor, job_keys: Mapping[str, str]) -> dict[str, str]:
    """By key, the key that each job had before."""
    origins = {target.key: target.key for target in barrier.targets if target.key in old.lanes}
    for target, snapshot in zip(barrier.targets, present.snapshots, strict=True):
        spellings = list(_spellings(target, snapshot.job))
        if job_keys:
            own = [keys.job_key(each) for each in spellings]
            former = [key for key, job_key in job_keys.items() if job_key in own]
        else:
            former = [keys.target_key(each) for spelling in spellings for each in _with_fewer_options(spelling)]
        # A job may have several entries, and each goes on from its own.
        if origin := next((key for key in former if key in old.lanes and key not in origins.values()), None):
            origins.setdefault(target.key, origin)
    return origins


def needs_receipts(stored: Stored) -> bool:
    """Whether an earlier firing may have a run that the edit reads again."""
    old = current.last_cursor(stored)
    if (from_ms := engine_of(old).rereads_from_ms(old)) is None:
        return False
    return not stored.receipts or stored.receipts[0].claim.firing.closed_ms >= from_ms


def keep_place(stored: Stored, edit: Edit, seen: Evaluation) -> tuple[State, str]:
    """The state under the new arguments, and the warning to log. `seen` is an evaluation of the draft."""
    barrier, old = edit.barrier, current.state_in_force(stored)
    assert old is not None
    cursor = engine_of(barrier).edited(edit, seen, [claim.firing for claim in stored.claims])
    cursor, ended = effect.after_edit(barrier, cursor, stored.orders, same_groups=edit.same_groups)
    armed = arming.arming_for(barrier, seen, old.arming.id, current.next_generation(stored))._replace(keeps_place=True)
    notices = [arming.LOSS_NOTICE] if stored.is_recovered else []
    if old.arming.fingerprint:  # otherwise the edit only completes a migration
        notices.append("The barrier's jobs or filters changed. It keeps its place, and goes on with the new arguments.")
    if left_out := engine_of(barrier).edit_note(edit):
        notices.append(left_out)
    notices += [order.notice("edited") for order in ended]
    return replace(old, arming=armed, cursor=cursor), " ".join(notices)


def _spellings(target: Target, job: Job | None) -> Iterator[Target]:
    """A job may have been given by its id before, and by its name now."""
    yield target
    if job:
        yield replace(target, job=job.name if isinstance(target.job, int) else job.job_id)


def _with_fewer_options(target: Target) -> Iterator[Target]:
    """Before format 3 a state had only its targets' keys. Those still show a job whose filter has gained options."""
    choices = [dict.fromkeys(pair) for pair in zip(target.filter, Filter(), strict=True)]
    choices[0] |= dict.fromkeys(["FAILED", "DONE"])
    for values in product(*choices):
        yield replace(target, filter=Filter._make(values))


def has_same_jobs(barrier: Barrier, state: State) -> bool:
    """Whatever their filters."""
    job_keys = {keys.job_key(target) for target in current.located(barrier, state.arming).targets}
    return job_keys == set(state.arming.jobs.values()) or current.fits(barrier, replace(state, successor=""))
