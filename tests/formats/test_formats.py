"""What earlier releases stored still opens whole and means what it meant, and no hash has changed.

releases/ holds what each release wrote. A recorded case never changes; record.py adds the next release.
"""

import json
import re
from datetime import timedelta
from pkgutil import resolve_name

import pytest
from airflow.models.variable import Variable
from airflow.utils.session import create_session

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from tests.formats import internals
from tests.formats import scene as stage
from tests.formats.scene import CENTURY_SECONDS, FIRST_RUN, SECOND_RUN, closing, first_event, xcoms

RECORDED = stage.recordings("stored.json")
NEEDS_WATCHERS = pytest.mark.needs_airflow("3.1", reason="asset watchers")
NEEDS_STATE_STORES = pytest.mark.needs_airflow("3.3", reason="only there does Airflow delete state")
# 0.1.0 left `task_key` out of firing ids, so two tasks of one run could share one. Its claims keep their ids.
CORRECTED_IDS = {"0.1.0": ["sensor task_key", "asset task_key"]}


def each(key=None, *, cases=None, releases=RECORDED):
    """Runs the test on each recorded case that has this key."""
    found = [
        pytest.param(
            {"release": release, "case": case, **values},
            id=f"{release} {case}",
            marks=NEEDS_WATCHERS if case.startswith("asset") else (),
        )
        for release, recording in RECORDED.items()
        for case, values in recording.items()
        if (key is None or key in values) and (cases is None or case in cases) and release in releases
    ]
    assert found
    return pytest.mark.parametrize("old", found)


@pytest.fixture
def scene(databricks_emulator):
    """The world as it was when the state was recorded. Its downstream workspace knows no token."""
    scene = stage.Scene(databricks_emulator)
    scene.fire()
    scene.half_fill()
    return scene


def restore(variables, kind="xws."):
    with create_session() as session:
        session.add_all(Variable(key=key, val=json.dumps(value)) for key, value in variables.items() if kind in key)


def records(old):
    """Each record of the recording, with its kind."""
    for key, value in (old.get("variables", {}) | old.get("launch_variables", {})).items():
        kind = re.search(r"\.(?:xws_)?([a-z]+)(?:[_.]\d+)?$", key)[1]
        if kind == "ledger":
            yield from (("launch", attempt) for attempt in value["finished"].values())
        else:
            yield kind, value
    if "report" in old:
        yield "report", old["report"]
    for carrier in (old.get("trigger", [{}])[-1], old.get("event", {})):
        if "resume" in carrier:
            yield "wait", json.loads(carrier["resume"])


def without_new_keys(new, old):
    """Records and trigger arguments may gain keys, at any depth and inside JSON text too.

    A record that is an array gains them at its end, where an old one has nothing to put.
    """
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_keys(value, old[key]) for key, value in new.items() if key in old} | (
            {"format": old["format"]} if "format" in old else {}
        )
    if isinstance(new, list | tuple) and isinstance(old, list) and not any(new[len(old) :]):
        return [without_new_keys(*pair) for pair in zip(new, old, strict=False)]
    if isinstance(new, str) and isinstance(old, str) and old.startswith('{"'):
        return old if without_new_keys(json.loads(new), json.loads(old)) == json.loads(old) else new
    return new


def assert_whole(new, old):
    assert without_new_keys(new, old) == old


def woken_by(event):
    """A sensor whose trigger yielded this event before the upgrade."""

    class Woken(JobCompletionSensor):
        def execute(self, context):
            return self.execute_complete(context, event)

    return Woken


def assert_as_recorded(found, old, *keys):
    """`found` has these values of the recorded event, which is that of a firing nobody had claimed."""
    if old["case"] in CORRECTED_IDS.get(old["release"], ()):
        keys = [key for key in keys if key != "firing_id"]
    assert {key: found.get(key) for key in keys} == {key: old["event"].get(key) for key in keys}


@pytest.mark.parametrize(
    ("new", "is_whole"),
    [
        ({"a": [1, {"b": 2, "new": 0}], "text": '{"c": 3, "new": 0}', "new": 0}, True),
        ({"a": [1, {}], "text": '{"c":3}'}, False),
        ({"a": [1, {"b": 2}, 0], "text": '{"c":3}'}, True),
        ({"a": [1, {"b": 2}, 4], "text": '{"c":3}'}, False),
        ({"a": [1], "text": '{"c":3}'}, False),
        ({"a": [1, {"b": 2}], "text": '{"c":4}'}, False),
    ],
)
def test_what_counts_as_whole(new, is_whole):
    old = {"a": [1, {"b": 2}], "text": '{"c":3}'}
    assert (without_new_keys(new, old) == old) == is_whole


def test_the_current_format_has_been_recorded():
    recordings = [old for recording in RECORDED.values() for old in recording.values()]
    assert internals.FORMAT in {value["format"] for old in recordings for _, value in records(old)}


@each("variables")
def test_records_open_and_are_written_back_whole(old):
    found = list(records(old))
    assert found
    for kind, value in found:
        assert_whole(internals.encode(internals.decode_unmigrated(kind, value)), value)


@each("hashes")
def test_hashes_are_the_same(old):
    assert internals.hashes(stage.hashed_arguments(old["case"]), stage.WORKSPACE_IDS) == old["hashes"]


@pytest.mark.needs_airflow("3.1", reason="assets that are only inlets")
@each("inlets")
def test_state_is_kept_under_the_same_asset(old):
    assert stage.inlets(closing(old["case"])) == old["inlets"]


@NEEDS_WATCHERS
@each("watcher")
def test_a_watcher_is_the_same_watcher(old):
    path, arguments = old["watcher"]
    [watcher] = stage.asset_of(old["case"]).watchers
    assert_whole(watcher.trigger.serialize(), old["watcher"])
    assert_whole(resolve_name(path)(**arguments).serialize(), old["watcher"])


@pytest.mark.usefixtures("run_dag")
@each("trigger")
def test_a_deferred_trigger_goes_on(scene, old):
    path, arguments = old["trigger"]
    assert_whole(resolve_name(path)(**arguments).serialize(), old["trigger"])
    scene.fill()
    event = first_event(path, arguments)
    assert event.keys() >= {key for key, value in old["event"].items() if value is not None}
    assert_as_recorded(event, old, "status", "upstream_completions", "firing_id", "group")


@pytest.mark.usefixtures("run_dag")
@each(cases=["sensor group_by"])
def test_a_deferred_launch_trigger_goes_on(scene, old):
    scene.close.complete(run_id=old["launch_xcoms"]["run_id"])
    assert_whole(first_event(*old["launch_trigger"]), old["launch_event"])


@each(cases=["sensor group_by", "sensor window", "sensor task_key"])
def test_a_half_filled_sensor_goes_on(run_dag, scene, old):
    restore(old["variables"])
    dag = closing(old["case"], launch=False, timeout=CENTURY_SECONDS)
    result = run_dag(dag, on_defer=lambda _: scene.fill(), **SECOND_RUN)
    assert_as_recorded(xcoms(result, "take"), old, "upstream_completions", "firing_id", "group")
    assert_whole(result.xcom("take", "xws_barrier"), old["rendered"])
    told = {key for key, value in old["report"]["report"].items() if value} - {"ending"}  # that one had timed out
    assert result.xcom("take", "xws_report")["report"].keys() >= told


@each("rendered")
def test_a_sensor_takes_the_firing_that_an_old_trigger_found(run_dag, scene, old):
    restore(old["variables"])
    scene.fill()
    result = run_dag(closing(old["case"], launch=False, sensor=woken_by(old["event"])), **SECOND_RUN)
    assert_as_recorded(xcoms(result, "take"), old, "upstream_completions", "firing_id", "group")


@each(cases=["timed-out sensor"])
def test_a_sensor_keeps_the_progress_of_an_old_trigger_that_timed_out(run_dag, databricks_emulator, old):
    scene = stage.Scene(databricks_emulator)  # without the first job's runs, which only the event knows of
    restore(old["variables"])
    woken = run_dag(closing("sensor all_of", launch=False, sensor=woken_by(old["event"])), **FIRST_RUN)
    assert str(woken.error("take")) == old["event"]["message"]
    assert_fires_with_the_held_run(run_dag, scene, closing("sensor all_of", launch=False))


@each(cases=["rescheduled sensor"])
def test_a_rescheduled_sensor_goes_on(run_dag, databricks_emulator, old):
    scene = stage.Scene(databricks_emulator)  # without the first job's runs, which only the record knows of
    restore(old["variables"])
    assert_fires_with_the_held_run(run_dag, scene, stage.rescheduled())


def assert_fires_with_the_held_run(run_dag, scene, dag):
    scene.advance(hours=3)
    scene.fill()
    result = run_dag(dag, **SECOND_RUN)
    assert [completion["run_id"] for completion in result.xcom("take") or ()] == ["103", "202"], result


@each(cases=["asset group_by", "asset task_key"])
def test_an_unclaimed_firing_of_an_asset_rings_and_is_claimed(run_dag, scene, old, monkeypatch):
    internals.store_in_variables(monkeypatch)
    restore(old["variables"])
    scene.fill()
    event = stage.ring(run_dag, old["case"])
    assert_as_recorded(event, old, "firing_id", "run_ids")
    claimed = xcoms(run_dag(closing(old["case"], launch=False), **SECOND_RUN), "take")
    run_ids = [completion["run_id"] for completion in claimed["upstream_completions"]]
    assert (claimed["firing_id"], run_ids) == (event["firing_id"], event["run_ids"])


def assert_replays_with_no_second_run(result, scene, old):
    assert (xcoms(result, "take"), xcoms(result, "launch")) == (old["take_xcoms"], old["launch_xcoms"]), result
    run_id = old["launch_xcoms"]["run_id"]
    assert (result.xcom("take"), result.xcom("launch")) == (old["take_xcoms"]["upstream_completions"], run_id)
    assert result.xcom("launch", "run_page_url").endswith(f"/run/{run_id}")
    assert scene.close.launched == []


@each("launch_xcoms")
def test_a_claimed_and_launched_firing_starts_no_second_run(run_dag, scene, old):
    restore(old["variables"])
    scene.close.complete(run_id=old["launch_xcoms"]["run_id"])
    assert_replays_with_no_second_run(run_dag(closing(old["case"]), **FIRST_RUN), scene, old)


@each(cases=["sensor window", "sensor task_key"])
def test_a_launch_in_mid_run_attaches_to_its_run(run_dag, scene, old):
    restore(old["variables"], "xws.barrier.")
    restore(old["launch_variables"])
    run = scene.close.start(run_id=old["launch_xcoms"]["run_id"])
    result = run_dag(closing(old["case"]), on_defer=lambda _: run.finish(), **FIRST_RUN)
    assert_replays_with_no_second_run(result, scene, old)


@pytest.mark.needs_airflow("3.3", reason="state stores")
@each(cases=["sensor task_key", "asset task_key"])
def test_the_same_records_in_the_state_stores_start_no_second_run(run_dag, scene, old):
    from airflow.sdk import Asset

    def store_barrier(context):
        [[name, *_]] = old["inlets"]
        for key, value in old["variables"].items():
            if key.startswith("xws.barrier."):
                context["asset_state_store"][Asset.ref(name=name)].set(key.rpartition(".")[2], value)

    def store_launch(context):
        [attempt] = [value for key, value in old["launch_variables"].items() if key.endswith(".xws_launch")]
        context["task_state_store"].set("xws_launch", attempt)

    scene.close.complete(run_id=old["launch_xcoms"]["run_id"])
    result = run_dag(closing(old["case"], before=(store_barrier, store_launch)), **FIRST_RUN)
    assert_replays_with_no_second_run(result, scene, old)


def died_before_recording(context):
    if context["ti"].try_number == 1:
        raise OSError("the worker died")


@each(cases=["sensor window"], releases=RECORDED.keys() - {"0.1.0"})  # that one handed nothing to its trigger
def test_a_windows_launch_that_was_deferred_with_no_run_sends_the_same_token(run_dag, scene, old):
    wait = json.loads(old["launch_trigger"][1]["resume"])
    wait["attempt"]["run_id"] = None

    class Resumed(LaunchJobOperator):
        def execute(self, context):
            return self.execute_complete(context, {"resume": json.dumps(wait)})

    run_dag(closing(old["case"], launch=Resumed), **FIRST_RUN)
    assert scene.tokens() == old["tokens"]


# Later releases record a request before they send it.
@each("job_parameters", cases=["sensor window", "sensor task_key"], releases=["0.1.0", "0.2.0"])
def test_a_launch_whose_try_left_no_record_sends_the_same_request(run_dag, scene, old):
    restore(old["variables"], "xws.barrier.")
    run_dag(closing(old["case"], before=(None, died_before_recording)), **FIRST_RUN)
    assert (scene.tokens(), [run.parameters for run in scene.close.launched]) == (
        old["tokens"],
        [old["job_parameters"]],
    )


@each(cases=["retried launch"])
def test_each_attempt_of_a_launch_with_no_firing_has_the_same_token(run_dag, scene, old):
    scene.close.run_outcome = "RUN_EXECUTION_ERROR"
    run_dag(stage.retried_launch(), **FIRST_RUN)
    assert scene.tokens() == old["tokens"]


@each(cases=["dated close"])
def test_a_close_keeps_its_periods_orders_and_receipts(run_dag, databricks_emulator, xws, old):
    scene = stage.Scene(databricks_emulator)
    scene.complete(scene.sales, 101, hour=1)
    scene.advance(hours=2)
    restore(old["variables"])
    stage.run_sales_for_the_next_day(scene)

    firings = [xcoms(run_dag(stage.dated_closing()), "take") for _ in range(2)]

    assert firings == old["next_firings"]
    assert [firing["period"] for firing in firings] == ["2026-01-01", "2026-01-02"]
    assert xws("history", "close/take").out.count("Zürich is down") >= 4


def periods_fired(run_dag, count):
    """The run ids of what that many further DAG runs fire, by period."""
    firings = [xcoms(run_dag(stage.daily_closing()), "take") for _ in range(count)]
    return [
        (each["period"], [run["run_id"] for run in each["upstream_completions"]])
        for each in firings
        if "period" in each
    ]


def run_the_second_day(scene):
    scene.advance(hours=24)
    stage.run_at_night(scene, scene.sales, 103, day=2)
    stage.run_at_night(scene, scene.rates, 202, day=2)


@each(cases=["unclaimed period"])
def test_a_period_that_an_old_trigger_found_fires_once(run_dag, databricks_emulator, old):
    scene = stage.Scene(databricks_emulator)
    stage.complete_the_first_day(scene)
    restore(old["variables"])
    assert xcoms(run_dag(stage.daily_closing(sensor=woken_by(old["event"])), **FIRST_RUN), "take") == old["take"]
    run_the_second_day(scene)
    assert periods_fired(run_dag, 2) == [("2026-01-02", ["103", "202"])]


@NEEDS_STATE_STORES
@each(cases=["deleted period"])
def test_periods_go_on_from_an_old_marker(run_dag, databricks_emulator, old):
    scene = stage.Scene(databricks_emulator)
    stage.complete_the_first_day(scene)
    run_the_second_day(scene)
    restore(old["markers"])
    assert periods_fired(run_dag, 2) == [("2026-01-02", ["103", "202"])]


@NEEDS_STATE_STORES
@each(cases=["deleted state"])
def test_a_cursor_goes_on_from_an_old_marker(run_dag, scene, old):
    restore(old["markers"])
    scene.fill()
    result = run_dag(closing("sensor all_of", launch=False), **SECOND_RUN)
    assert [completion["run_id"] for completion in result.xcom("take") or ()] == ["103", "202"], result


@each(cases=["morning rerun"])
def test_a_run_that_was_filed_under_one_date_counts_for_no_other(run_dag, databricks_emulator, old):
    scene = stage.Scene(databricks_emulator)
    stage.rerun_in_the_morning(scene)
    restore(old["variables"])
    scene.advance(hours=15)
    stage.run_at_night(scene, scene.rates, 202, day=2)
    now = dict(periods_fired(run_dag, 2))
    before = [run["run_id"] for run in old["take"].get("upstream_completions", ())]
    assert [*before, *(run_id for run_ids in now.values() for run_id in run_ids)].count("102") == 1
    assert list(now) == {"0.2.0": ["2026-01-02"]}.get(old["release"], [])


@each(cases=["sensor all_of"])
def test_a_filter_may_gain_an_option_in_the_deployment_that_upgrades(run_dag, scene, old):
    restore(old["variables"])
    scene.fill()
    result = run_dag(closing(old["case"], launch=False, ignore_codes=["USER_CANCELED"]))
    assert [completion["run_id"] for completion in result.xcom("take") or ()] == ["103", "202"], result


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_run_that_was_held_under_a_reference_moves_to_its_own_group(run_dag, databricks_emulator, is_deferred):
    """Release 0.1.0 took the default `{{job.start_time.iso_date}}` for the name of a group."""
    reference, old = "{{job.start_time.iso_date}}", RECORDED["0.1.0"]["sensor group_by"]
    scene = stage.Scene(databricks_emulator)
    scene.advance(hours=3)
    scene.sales.parameters = {"date": reference}
    scene.sales.complete(end=stage.START + timedelta(minutes=179), run_id=103)

    def with_reference(value):
        return json.loads(
            json.dumps(value).replace('"2026-01-01\\"', f'"{reference}\\"').replace('"2026-01-01"', f'"{reference}"')
        )

    restore(with_reference(old["variables"]))
    scene.fill()
    sensor = woken_by(first_event(*with_reference(old["trigger"]))) if is_deferred else JobCompletionSensor
    result = run_dag(closing("sensor group_by", launch=False, sensor=sensor))
    assert [completion["run_id"] for completion in result.xcom("take") or ()] == ["103", "202"], result
    assert result.xcom("take", "group") == "2026-01-01"
