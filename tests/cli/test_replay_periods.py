"""`xws replay` of a barrier with `period`."""

from datetime import UTC, date, datetime, time, timedelta

import pytest

from airflow_provider_xws.cli.replay.deadlines import due_met_by
from airflow_provider_xws.core.calendar.periods import local_ms, period_on
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.model.barrier import PeriodRules
from tests.cli.scene import HOSTILE

TODAY = datetime.combine(datetime.now(UTC), time(), UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def barrier(scene, us="{}", options="due='D+1 07:00'"):
    jobs = f"[JOBS[0] | {{'date_from': 'day'}}, JOBS[1] | {{'date_offset': timedelta(days=-1)}} | {us}]"
    return scene.dag_file(f"jobs={jobs}, period='day', timezone='UTC', {options}")


def nights(scene, hours):
    """Up to three days ago. The US job ends at these hours of the morning after, or not at all."""
    days = [TODAY - back * DAY for back in range(len(hours) + 2, 2, -1)]
    for day, hour in zip(days, hours, strict=True):
        scene.eu_sales.complete(end=day + 23 * HOUR, parameters={"day": f"{day:%F}"})
        if hour:
            scene.us_sales.complete(end=day + DAY + hour * HOUR)
    return days, ("--since", days[0] + 8 * HOUR, "--until", days[-1] + DAY + 12 * HOUR)


def test_each_period_has_its_close_its_margin_and_its_last_job(xws, scene):
    scene.us_sales.name = HOSTILE
    days, span = nights(scene, [5, 9, 7, *[3] * 16, 8.5])
    path = barrier(scene)
    [replayed] = xws("replay", path, *span, "--json").json
    *closed, still_open = replayed["periods"]

    assert (
        [each["period"] for each in closed] == [f["period"] for f in replayed["firings"]] == [f"{d:%F}" for d in days]
    )
    assert [each["margin_seconds"] / 3600 for each in closed[:4]] == [2, -2, 0, 4]
    assert {each["last"]["job_id"] for each in closed} == {"22"}
    assert (still_open["closed_at"], still_open["on_time"], len(still_open["lacking"])) == (None, None, 2)
    assert (replayed["share_on_time"], replayed["due_met_by_95_percent"]) == (0.9, "D+1 08:30")

    code, shown, _ = xws("replay", path, *span)
    assert code == 0
    assert shown.startswith("close/wait would have fired for 20 of 21 expected days.")
    assert f"{days[1]:%F} {days[2]:%F} 09:00 UTC 2 h late" in " ".join(shown.split())
    assert shown.endswith('On time: 18 of 20 (90%).\n95% would have met due="D+1 08:30".\n\n')
    assert "\x1b" not in shown
    assert scene.methods() == {"GET"}


def test_a_period_that_never_closed_is_late_and_a_day_off_is_left_out(xws, scene):
    days, span = nights(scene, [5, None, None, 5])
    shown = xws("replay", barrier(scene, options=f"due='D+1 07:00', holidays='{days[2]:%F}'"), *span).out
    assert f"{days[1]:%F} still open late It lacks us_sales (job 22)." in " ".join(shown.split())
    assert "On time: 2 of 3 (66%).\nNo due would have been met by 95%: 1 of 3 still lack a run." in shown


def test_each_period_has_the_alerts_that_would_have_gone(xws, scene):
    days, span = nights(scene, [5, 9, None, 5])
    scene.us_sales.complete("DRIVER_ERROR", end=days[2] + 2 * HOUR)
    scene.eu_sales.complete(end=days[2], parameters={"day": f"{days[0]:%F}"})
    [replayed] = xws("replay", barrier(scene), *span, "--json").json

    alerts = [[f"{each['kind']} {each['at'][11:16]}" for each in period["alerts"]] for period in replayed["periods"]]
    assert alerts == [["outdated 00:00"], ["at_risk 02:00", "late 07:00"], ["late 07:00", "stuck 07:00"], [], []]
    shown = " ".join(xws("replay", barrier(scene), *span).out.split())
    assert f"at_risk at {days[2]:%F} 02:00 UTC, late at {days[2]:%F} 07:00 UTC" in shown


def test_an_optional_job_holds_a_period_until_due_and_does_not_move_the_suggestion(xws, scene):
    _, span = nights(scene, [5, None, 9])
    [replayed] = xws("replay", barrier(scene, "{'optional': True}"), *span, "--json").json
    shown = [(each["closed_at"][11:16], len(each["missing"]), each["outdated"]) for each in replayed["periods"][:3]]
    assert shown == [("05:00", 0, False), ("07:00", 1, False), ("07:00", 1, True)]
    assert (replayed["share_on_time"], replayed["due_met_by_95_percent"]) == (1, "D+0 23:00")


def test_a_refire_is_whole_and_leaves_the_first_close_as_it_was(xws, scene):
    days, span = nights(scene, [5, 5])
    again = scene.eu_sales.complete(end=days[1] + 10 * HOUR, parameters={"day": f"{days[0]:%F}"})
    [replayed] = xws("replay", barrier(scene, options="on_rerun='refire'"), *span, "--json").json

    runs = [int(entry["run_id"]) for entry in replayed["firings"][1]["upstream_completions"]]
    assert runs == [again.run_id, scene.us_sales.runs[0].run_id]
    assert [(each["closed_at"][11:16], each["refires"]) for each in replayed["periods"][:2]] == [
        ("05:00", 1),
        ("05:00", 0),
    ]
    assert (replayed["share_on_time"], replayed["due_met_by_95_percent"]) == (None, "D+1 05:00")


def test_it_reaches_back_as_far_as_databricks_does_and_says_so(xws, scene):
    nights(scene, [5] * 70)
    path = barrier(scene)
    [replayed] = xws("replay", path, "--days", 90, "--json").json
    first = replayed["periods"][0]

    assert first["period"] in (f"{TODAY - 59 * DAY:%F}", f"{TODAY - 58 * DAY:%F}")
    assert all(each["on_time"] for each in replayed["periods"][:56])
    assert replayed["notices"] == [f"Databricks keeps 60 days of runs, so the replay starts with {first['period']}."]
    assert xws("replay", path, "--days", 30, "--json").json[0]["notices"] == []
    assert "keeps 60 days" in xws("replay", path, "--since", "2020-01-01", "--until", "2020-02-01").err


@pytest.mark.parametrize(
    ("due", "complete", "met"),
    [
        ("B+3 12:00", "2026-11-03 09:14:30", "B+2 09:15"),
        ("B+3 12:00", "2026-11-01 09:00", "B+1 00:00"),
        ("D+5 12:00", "2026-11-01 09:00", "D+1 09:00"),
        (None, "2026-10-20 09:00", "D+0 00:00"),
        (3600.0, "2026-11-01 02:00", 7200),
    ],
)
def test_the_due_that_was_met_has_the_form_of_the_barriers_own(due, complete, met):
    rules = PeriodRules("month", "Europe/Berlin", Workdays("MON,TUE,WED,THU,FRI"), due, False)
    moment, october = datetime.fromisoformat(complete), period_on(rules.zone, "month", date(2026, 10, 1))
    assert due_met_by(95, rules, {october: local_ms(rules.zone, moment.date(), moment.time())}) == met
