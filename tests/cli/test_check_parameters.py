"""`xws check` on barriers that could never fire."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.scene import HOSTILE
from tests.cli.test_check import details

NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
DAYS = [NOON - timedelta(days=back) for back in (4, 3, 2, 1)]


def dated(job, timezone="UTC", **options):
    return f"jobs=[JOBS[0] | {job}], period='day', timezone={timezone!r}, **{options}"


@pytest.fixture
def sales(scene):
    scene.eu_sales.parameters = {"business_date": "", "mode": "final"}
    for day in DAYS:
        scene.eu_sales.complete(end=day, parameters={"business_date": f"{day:%Y-%m-%d}", "german": f"{day:%d.%m.%Y}"})
    return scene.eu_sales


@pytest.mark.parametrize(
    ("wait", "argument"),
    [
        ("jobs=JOBS[:1], group_by='busines_date'", "group_by"),
        ("jobs=JOBS[:1], match_parameters={'busines_date': '1'}", "match_parameters"),
        ("jobs=JOBS[:1], match_parameters={'busines_date': '{{ ds }}'}, since=60", "match_parameters"),
        (dated({"date_from": "busines_date"}), "date_from"),
    ],
)
def test_a_misspelt_parameter_fails_with_the_nearest_name(xws, scene, sales, wait, argument):
    outcome = xws("check", scene.dag_file(wait), "--json")
    [failure] = details(outcome, "failed")

    assert outcome.code == 1
    assert f"{argument}: the job declares no parameter 'busines_date'" in failure
    assert failure.endswith("The nearest is 'business_date'.")
    assert scene.methods() == {"GET"}


def test_a_job_that_has_not_run_is_judged_by_what_it_declares(xws, scene):
    scene.eu_sales.parameters = {"business_date": ""}
    outcome = xws("check", scene.dag_file("jobs=JOBS, group_by='busines_date'"), "--json")
    assert "The nearest is 'business_date'" in details(outcome, "failed")[0]
    assert "has not run yet" in details(outcome, "warning")[0]
    assert xws("check", scene.dag_file("jobs=JOBS, group_by='business_date'")).code == 0


def test_it_shows_the_slots_of_the_last_runs(xws, scene, sales):
    outcome = xws("check", scene.dag_file(dated({"date_offset": -86400}, "Asia/Kolkata")), "--json")
    assert {finding["result"] for finding in outcome.json} == {"ok"}
    assert f"are for {DAYS[2]:%F} (started {DAYS[3]:%F} 17:30 IST), {DAYS[1]:%F} (" in "".join(details(outcome, "ok"))


def test_dates_that_cannot_be_read_fail_until_they_have_a_format(xws, scene, sales):
    [failure] = details(xws("check", scene.dag_file(dated({"date_from": "german"})), "--json"), "failed")
    assert (
        f"none of its last 4 runs would count. Run {sales.runs[-1].run_id} has german='{DAYS[3]:%d.%m.%Y}'" in failure
    )

    sales.complete(parameters={"german": HOSTILE})
    code, shown, _ = xws("check", scene.dag_file(dated({"date_from": "german", "date_format": "%d.%m.%Y"})), "--all")
    assert code == 0
    assert "1 of its last 5 runs would be ignored" in shown
    assert "\x1b" not in shown


def test_a_value_that_no_run_has_is_a_warning(xws, scene, sales):
    outcome = xws("check", scene.dag_file("jobs=JOBS[:1], match_parameters={'mode': 'Final'}"), "--json")
    assert outcome.code == 0
    assert "none of its last 4 runs has mode='Final'. The nearest is 'final'." in details(outcome, "warning")[0]


def test_groups_that_are_spelled_differently_are_a_warning(xws, scene, sales):
    scene.us_sales.complete(parameters={"business_date": f"{DAYS[3]:%Y%m%d}"})
    path = scene.dag_file("jobs=JOBS, group_by='business_date'")
    [warning] = details(xws("check", path, "--json"), "warning")
    assert f"share no value, as with '{DAYS[3]:%F}' and '{DAYS[3]:%Y%m%d}'" in warning

    scene.us_sales.complete(parameters={"business_date": f"{DAYS[3]:%F}"})
    assert details(xws("check", path, "--json"), "warning") == []


def test_a_day_on_which_the_job_rests_is_a_warning_until_the_barrier_knows(xws, scene, sales):
    sales.runs[1].delete()
    [warning] = details(xws("check", scene.dag_file(dated({})), "--json"), "warning")
    assert f"it had none for {DAYS[1]:%F}. Check its every, days and holidays." in warning
    assert details(xws("check", scene.dag_file(dated({}, holidays=f"{DAYS[1]:%F}, XECB")), "--json"), "warning") == []


@pytest.mark.parametrize("default", ["2026-01-01", "{{job.start_time.iso_date}}"])
def test_a_date_that_is_a_fixed_default_fails(xws, scene, default):
    scene.eu_sales.parameters = {"business_date": default}
    for day in DAYS:
        scene.eu_sales.complete(end=day)
    failures = details(xws("check", scene.dag_file(dated({"date_from": "business_date"})), "--json"), "failed")
    assert ["has the fixed default business_date='2026-01-01'" in each for each in failures] == [True] * (
        default[0] == "2"
    )
