"""What the scenarios leave out: finality, late runs, windows, groups and what resets a barrier."""

import pytest

from airflow_provider_xws.core.engine.groups.replay import MAX_OPEN_GROUPS
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.model.errors import HistoryError
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.stored import hashes, keys
from tests.core.timeline import Observer, at, barrier_of, name_of, run, snapshot_at

DAY = 24 * 60


def test_a_firing_is_final_only_once_every_job_is_read_after_it():
    runs = [run("A1", 1), run("A2", 4), run("B1", 5)]
    observer = Observer(barrier_of("AB"))
    assert observer.read(runs, [2, 6]).diagnosis.confirm_ms == at(5)
    observer.read(runs, [5, 6])
    assert observer.firings == []
    observer.read(runs, [6, 6])
    assert observer.firings == [["A2", "B1"]]


def test_any_does_not_wait_for_a_job_that_is_not_read():
    observer = Observer(barrier_of("AB", require="any"))
    verdict = evaluate(observer.barrier, observer.cursor, [Snapshot(), snapshot_at([run("B1", 1)], ord("B"), 2)])
    assert list(map(name_of, verdict.firing.completions)) == ["B1"]


@pytest.mark.parametrize(("order", "firing"), [("AB", ["A2", "B1"]), ("BA", ["B1", "A1"])])
def test_ties_go_by_configured_order(order, firing):
    observer = Observer(barrier_of(order))
    observer.read([run("A1", 1), run("A2", 5), run("B1", 5)], 9)
    assert observer.firings == [firing]


@pytest.mark.parametrize(
    ("jobs", "seen", "late", "firings"),
    [
        ("A", [run("A2", 5)], run("A1", 3), [["A2"], ["A1"]]),
        ("AB", [run("A1", 1), run("B1", 5)], run("A2", 3), [["A1", "B1"], ["A2", "B2"]]),
        ("AB", [run("A2", 4), run("B1", 5)], run("A1", 3), [["A2", "B1"]]),
    ],
    ids=["alone", "for the next firing", "unless a newer run fired in its place"],
)
def test_a_late_run_counts_once(jobs, seen, late, firings):
    observer = Observer(barrier_of(jobs))
    observer.read(seen, 12)
    for minutes in (12.5, 13, 30):
        observer.read([*seen, late, run("B2", 20)], minutes)
    assert observer.firings == firings


@pytest.mark.parametrize(("on_backlog", "first"), [("each", ["A2", "B1"]), ("latest", ["A3", "B2"])])
def test_a_window_includes_its_start_and_not_its_end(on_backlog, first):
    runs = [run("A1", 9), run("B1", 10), run("A2", 11), run("A3", 12), run("B2", 19), run("A4", 19.5), run("B3", 20)]
    observer = Observer(barrier_of("AB", Window(at(10), at(20)), on_backlog=on_backlog))
    observer.read(runs, 60)
    assert observer.firings[0] == first
    assert ["A4", "B3"] not in observer.firings


def test_a_window_closes_once_every_job_is_read_past_it():
    observer = Observer(barrier_of("AB", Window(at(0), at(20))))
    assert not observer.read([run("A1", 5)], [25, 19]).is_window_over
    assert observer.read([run("A1", 5)], [25, 20]).is_window_over


def test_a_cursor_older_than_the_history_is_an_error():
    with pytest.raises(HistoryError, match="60 d of history"):
        Observer(barrier_of("A")).read([], 61 * DAY)


def test_a_held_match_outlives_the_history():
    observer = Observer(barrier_of("AB"))
    observer.read([run("A1", 5)], 40 * DAY)
    observer.read([run("B1", 90 * DAY)], 91 * DAY)
    assert observer.firings == [["A1", "B1"]]


def test_a_later_date_fires_first_and_the_earlier_one_still_does():
    runs = [run("A1", 1, day="1st"), run("A2", 2, day="2nd"), run("B2", 3, day="2nd"), run("B1", 50, day="1st")]
    observer = Observer(barrier_of("AB", group_by="day"))
    assert observer.read(runs, 30).diagnosis.group == "1st"
    assert observer.firings == [["A2", "B2"]]
    observer.read(runs, 60)
    assert observer.firings == [["A2", "B2"], ["A1", "B1"]]


def test_latest_drops_only_firings_of_its_own_group():
    days = "xxyyxx"
    runs = [run(f"{'AB'[n % 2]}{n}", n + 1, day=day) for n, day in enumerate(days)]
    observer = Observer(barrier_of("AB", group_by="day", on_backlog="latest"))
    observer.read(runs, 99)
    assert observer.firings == [["A4", "B5"], ["A2", "B3"]]


def test_a_run_without_the_group_parameter_is_reported_once():
    observer = Observer(barrier_of("AB", group_by="day"))
    for minutes in (2, 3, 60):
        observer.read([run("A1", 1)], minutes)
    assert observer.notices == ["Run 650001 of job 65 on connection 'c' has no parameter 'day', and is ignored."]


@pytest.mark.parametrize("looks", [[32], [20, 30.5, 32]])
def test_an_open_group_expires_with_a_report(looks):
    observer = Observer(barrier_of("AB", group_by="day"))
    for days in looks:
        observer.read([run("A1", 1, day="mon"), run("B1", 31 * DAY, day="mon")], days * DAY)
    assert observer.firings == []
    [notice] = observer.notices
    assert "day=mon expired after 30 d without job 66" in notice


def test_the_limit_of_open_groups_is_reported_and_loses_no_open_group():
    days = range(MAX_OPEN_GROUPS + 1)
    observer = Observer(barrier_of("AB", group_by="day"))
    observer.read([run(f"A{day}", 1 + day, day=str(day)) for day in days], 2000)
    assert len(observer.cursor.groups) == MAX_OPEN_GROUPS > 366
    [notice] = observer.notices
    assert f"limit. Run it again for day={MAX_OPEN_GROUPS}" in notice
    observer.read([run("B0", 2001, day="0")], 2002)
    assert observer.firings == [["A0", "B0"]]


def test_reusable_jobs_alone_fire_only_on_something_new():
    observer = Observer(barrier_of([{"job": job, "reusable": True} for job in "AB"], max_age=60))
    observer.read([run("A1", -5), run("B1", -4), run("B2", 7)], 30)
    assert observer.firings == [["A1", "B2"]]


@pytest.mark.parametrize(
    ("change", "resets"),
    [
        ({"jobs": "BA"}, False),
        ({"poke_interval": 5, "lookback": 60, "on_backlog": "latest", "stuck_after": 9}, False),
        ({"if_status": " success ", "require": "all"}, False),
        ({"jobs": [{"job": job, "databricks_conn_id": "renamed"} for job in "AB"]}, False),
        ({"jobs": [{"job": job, "databricks_conn_id": "elsewhere"} for job in "AB"]}, True),
        ({"jobs": "ABC"}, True),
        ({"jobs": ["A", {"job": "B", "task_key": "load"}]}, True),
        ({"if_status": "DONE"}, True),
        ({"require": "any"}, True),
        ({"group_by": "day"}, True),
        ({"max_age": 5}, True),
    ],
)
def test_what_resets_progress(change, resets):
    workspaces = {"c": "1", "renamed": "1", "elsewhere": "2"}
    before, after = (keys.located(barrier_of(**{"jobs": "AB"} | given), workspaces) for given in ({}, change))
    assert (hashes.fingerprint(before) != hashes.fingerprint(after)) is resets


def test_a_group_by_that_differs_in_every_run_gets_one_notice():
    observer = Observer(barrier_of("AB", group_by="id"))
    observer.read([run(f"A{number}", 1 + number / 10, id=str(number)) for number in range(9999)], 2000)
    [notice] = observer.notices
    assert "group_by='id' looks wrong" in notice
    assert notice.endswith("The same goes for 8,998 more.")


def test_a_full_barrier_makes_room_as_its_groups_expire():
    observer = Observer(barrier_of("AB", group_by="day"))
    old = [run(f"A{day}", 1 + day, day=str(day)) for day in range(MAX_OPEN_GROUPS + 1)]
    observer.read([*old, run("A5000", 31 * DAY, day="new"), run("B1", 31 * DAY + 1, day="new")], 32 * DAY)
    assert observer.firings == [["A5000", "B1"]]
    assert (len(observer.notices), observer.notices[-1]) == (52, "950 more groups expired.")


@pytest.mark.parametrize("jobs", ["A", "AB"])
def test_a_value_too_long_for_a_group_is_reported_and_never_stored(jobs):
    observer = Observer(barrier_of(jobs, group_by="day"))
    observer.read([run("A1", 1, day="x" * 1_000_000)], 2)
    [notice] = observer.notices
    assert "has 1,000,000 characters in 'day', over the limit of 1,000, and is ignored" in notice
    assert (observer.firings, len(str(observer.cursor)) < 1000) == ([], True)
