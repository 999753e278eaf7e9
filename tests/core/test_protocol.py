"""The rows of the tables in `arming`, `claiming` and `waiting` that refuse, or that hand work over."""

from dataclasses import replace

import pytest

from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.model.errors import AccessError, StateError, StoreDownError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.runs import Trouble
from airflow_provider_xws.core.protocol import arming, claiming, editing, waiting
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.protocol.claiming import Check, Commit, Retake
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.stored.records import Stored, Wait
from airflow_provider_xws.core.times import DAY, HOUR, MINUTE
from tests.core.dated import Close, Plain
from tests.core.timeline import barrier_of

FRESH = Wait(started_ms=0)
NEWCOMER = Claimant("close", "another", 5, tried_before=False)


@pytest.fixture
def plain():
    """It has claimed twice, and has a third firing ready."""
    plain = Plain("A").ends("A1", "01:00").ends("A2", "02:00").ends("A3", "04:00")
    plain.read("03:00")
    return plain


def found(plain):
    wait = replace(FRESH, progress=current.progress_from(plain.state))
    return waiting.observe(wait, plain.evaluation(plain.last.barrier, plain.state.cursor, plain.ms("05:00")))


def decide(plain, claimant=NEWCOMER, wait=FRESH, **changes):
    stored = plain.stored._replace(state=replace(plain.state, **changes))
    return type(claiming.decide_claim(plain.arguments.barrier(), stored, wait, claimant))


def claimant_of(plain, number):
    return Claimant("close", plain.history[number - 1].claim.run_id, 0, tried_before=True)


def test_what_a_reader_found_counts_only_for_the_state_that_it_began_with(plain):
    assert decide(plain, wait=found(plain)) is Commit
    assert decide(plain, wait=found(plain), sequence=3) is Check
    assert claiming.decide_claim(Plain("B").arguments.barrier(), plain.stored, found(plain), NEWCOMER) == Check(None)


def test_another_dag_is_refused(plain):
    assert plain.history[0].dag_id == "close"
    with pytest.raises(StateError, match="DAG 'close' claims"):
        decide(plain, NEWCOMER._replace(dag_id="other"))


def test_only_claims_from_before_a_move_to_another_group_are_refused(plain):
    assert decide(plain, claimant_of(plain, 1)) is Retake
    assert decide(plain, claimant_of(plain, 2), regrouped_sequence=1) is Retake
    with pytest.raises(StateError, match="another task group"):
        decide(plain, claimant_of(plain, 1), regrouped_sequence=1)


def test_a_retry_that_may_have_had_a_claim_takes_no_other(plain):
    retry = NEWCOMER._replace(tried_before=True)
    assert decide(plain, retry, forgotten_ms=4) is decide(plain, forgotten_ms=5) is Check
    with pytest.raises(StateError, match="has no receipt"):
        decide(plain, retry, forgotten_ms=5)


@pytest.mark.parametrize(("count", "forgotten_ms"), [(MOST_RECEIPTS - 1, None), (MOST_RECEIPTS, 1)])
def test_a_claim_is_forgotten_with_its_receipt(plain, count, forgotten_ms):
    state = replace(plain.state, claimed=tuple(range(1, count + 1)))
    state, _ = claiming.commit(plain.last.barrier, state, found(plain).progress, NEWCOMER)
    assert (state.forgotten_ms, len(state.claimed)) == (forgotten_ms, MOST_RECEIPTS)


def test_only_a_dag_run_from_before_the_arming_may_not_edit_it(plain):
    armed_ms = plain.state.arming.at_ms
    arming.refuse_older(plain.state, NEWCOMER._replace(run_after_ms=armed_ms))
    with pytest.raises(StateError, match="older than the barrier's arming"):
        arming.refuse_older(plain.state, NEWCOMER._replace(run_after_ms=armed_ms - 1))


def test_state_that_vanishes_during_a_wait_is_a_failed_read(plain):
    arming.refuse_contradiction(Stored(), FRESH)
    with pytest.raises(StoreDownError):
        arming.refuse_contradiction(Stored(), found(plain))


def test_it_arms_as_of_its_first_try(plain):
    waits = FRESH, replace(FRESH, checked=True), found(plain)
    assert [arming.lateness_ms(wait, 7) for wait in waits] == [0, 7, 0]


@pytest.mark.parametrize(("jobs", "is_same"), [({"A": {"if_status": "DONE"}}, True), ({"A": {}, "B": {}}, False)])
def test_a_filter_does_not_make_another_job(plain, jobs, is_same):
    assert editing.has_same_jobs(Plain(jobs).arguments.barrier(), plain.state) == is_same


def test_a_short_wait_makes_its_first_check_on_the_worker():
    deadlines = None, waiting.SHORT_WAIT_MS, waiting.SHORT_WAIT_MS + 1
    assert [waiting.is_short(replace(FRESH, deadline_ms=each)) for each in deadlines] == [False, True, False]


def test_a_trigger_hands_its_cursor_back_once_a_week(plain):
    wait, now_ms = replace(FRESH, progress=current.progress_from(plain.state)), plain.last.at_ms
    began = now_ms - waiting.CHECKPOINT_MS + 1, now_ms - waiting.CHECKPOINT_MS
    assert [waiting.decide_trigger(wait, plain.last, began_ms) for began_ms in began] == [None, "pending"]


def test_a_wait_ends_at_its_deadline(plain):
    deadlines = plain.last.at_ms + 1, plain.last.at_ms
    assert [waiting.has_timed_out(replace(FRESH, deadline_ms=each), plain.last) for each in deadlines] == [False, True]


def test_a_trigger_that_starts_late_counts_as_having_checked():
    moments = waiting.SHORT_WAIT_MS, waiting.SHORT_WAIT_MS + 1
    assert [waiting.taken_over(FRESH, now_ms).checked for now_ms in moments] == [False, True]


def test_only_a_wait_with_nothing_to_arm_or_retake_is_handed_over(plain):
    def is_handed_over(barrier, claimant):
        return waiting.handed_over(barrier.arguments.barrier(), plain.stored, FRESH, claimant).progress is not None

    assert is_handed_over(plain, NEWCOMER)
    assert not is_handed_over(plain, claimant_of(plain, 1))
    assert not is_handed_over(Plain("B"), NEWCOMER)


def test_a_refusal_fails_a_first_check_at_once_and_a_later_one_after_the_grace_unless_it_fires(plain):
    def refused(evaluation):
        return evaluation._replace(snapshots=[evaluation.snapshots[0]._replace(trouble=Trouble("forbidden", "no.", 0))])

    wait = replace(FRESH, progress=current.progress_from(plain.state))
    later = replace(wait, checked=True, refused_ms=plain.last.at_ms - 9)
    waiting.refuse_waiting(later, refused(plain.last), 10)
    waiting.refuse_waiting(
        later, refused(plain.evaluation(plain.last.barrier, plain.state.cursor, plain.ms("05:00"))), 9
    )
    for each, grace_ms in [(wait, 10), (later, 9)]:
        with pytest.raises(AccessError):
            waiting.refuse_waiting(each, refused(plain.last), grace_ms)


def test_only_a_time_out_or_a_windows_newest_firing_can_perish():
    latest, each = (barrier_of("A", Window(0), on_backlog=choice) for choice in ("latest", "each"))
    cases = [
        (each, "timeout"),
        (latest, "fired"),
        (each, "fired"),
        (latest, None),
        (replace(latest, window=None), "fired"),
    ]
    assert [waiting.is_perishable(*case) for case in cases] == [True, True, False, False, False]


def test_an_old_firing_still_gets_a_minute_to_be_claimed():
    firing = Firing((), at_ms=1)
    assert [waiting.unclaimed_stuck_ms(firing, now_ms, HOUR) for now_ms in (1, DAY)] == [1 + HOUR, DAY + MINUTE]


def test_a_checkpoint_is_due_after_a_day_unless_a_firing_waits(plain):
    kept = current.progress_from(plain.state)

    def moved(by_ms):
        lanes = {key: lane._replace(floor_ms=lane.floor_ms + by_ms) for key, lane in kept.cursor.lanes.items()}
        return replace(kept, cursor=kept.cursor._replace(lanes=lanes))

    later = moved(DAY), moved(DAY + 1), replace(moved(DAY + 1), firing=Firing(()))
    assert [waiting.needs_checkpoint(each, kept) for each in later] == [False, True, False]


# Which record counts


def in_generation(record, generation, **changes):
    return replace(record, arming=record.arming._replace(generation=generation), **changes)


def test_a_marker_that_names_a_successor_overrules_all_but_a_later_state(plain):
    marker = replace(plain.state, successor="renamed")
    states = plain.state, in_generation(plain.state, 2)
    assert [current.recovered(Stored(each, marker=marker)).state.successor for each in states] == ["renamed", ""]


@pytest.mark.parametrize(
    ("generation", "sequence", "counts"), [(1, 2, False), (2, 2, True), (3, 2, True), (2, 1, False)]
)
def test_a_recovery_takes_a_checkpoint_that_is_no_older_than_the_marker(plain, generation, sequence, counts):
    ahead = replace(current.progress_from(plain.state), cursor=plain.state.cursor._replace(passed_ms=7))
    stored = Stored(
        marker=in_generation(plain.state, 2), checkpoint=in_generation(ahead, generation, sequence=sequence)
    )
    state = current.recovered(stored).state
    assert (state.cursor.passed_ms == 7, state.arming.generation) == (counts, max(generation, 2) + 1)


def test_an_assets_state_is_deleted_only_if_its_marker_has_a_claim_that_its_arming_lacks(plain):
    armings = replace(plain.state, sequence=1), plain.state
    assert [current.is_deleted(Stored(arming=each, marker=plain.state)) for each in armings] == [True, False]


def test_only_a_required_job_that_is_not_waived_refuses_a_wait():
    close = Close({"A": {}, "B": {"optional": True}, "C": {}}, due="23:00").order(
        "waive", "12-14 01:00", "2026-12-14", "C"
    )
    close.read("12-14 02:00")
    refused = [each._replace(trouble=Trouble("forbidden", "no.", 0)) for each in close.last.snapshots]
    evaluation = close.last._replace(snapshots=refused)
    assert (evaluation.required_refusal, evaluation.read_moments) == (
        "Cannot wait for job 65 on connection 'c': no.",
        None,
    )


@pytest.mark.parametrize(("listed_until", "is_cut_short"), [("00:45", True), ("01:30", True), ("02:30", False)])
def test_behind_a_backlog_it_lists_on_until_it_has_two_firings(listed_until, is_cut_short):
    plain = Plain("AB", require="any").ends("A1", "01:00").ends("A2", "02:00")
    plain.read("00:30")
    first, second = plain.snapshots(plain.last.barrier, plain.ms("05:00"))
    snapshots = [first, second._replace(listed_until_ms=plain.ms(listed_until))]
    verdict = evaluate(plain.last.barrier, plain.state.cursor, snapshots)
    assert plain.last._replace(verdict=verdict, snapshots=snapshots).is_cut_short == is_cut_short


def test_an_edit_reads_the_receipts_that_may_have_a_run_which_it_reads_again(plain):
    close = Close("A", lookback=60).run("A1", "12-14 01:00")
    close.read("12-14 02:00")
    early = close.history[0]._replace(claim=close.history[0].claim._replace(firing=Firing((), at_ms=1)))
    receipts = (), close.history, [early]
    assert [editing.needs_receipts(Stored(close.state, receipts=each)) for each in receipts] == [True, True, False]
    assert not editing.needs_receipts(Stored(plain.state))
