"""What a fault in the middle of a wait does."""

from asyncio import sleep
from itertools import pairwise

import pytest

from airflow_provider_xws.testing import Fault, Quirks
from tests.simulation.cluster import Cluster
from tests.simulation.stage import HOUR, MINUTE, Stage

LASTING = [Fault.FORBIDDEN, Fault.UNAUTHORIZED, Fault.LOGIN_REDIRECT]
NOT_MISSING = [Fault.GATEWAY_HTML_404, Fault.GATEWAY_JSON_404, Fault.LOCKED, Fault.TRY_AGAIN]


@pytest.mark.parametrize("fault", [fault for fault in Fault if fault not in LASTING], ids=lambda fault: fault.name)
def test_a_passing_fault_never_ends_a_wait(fault):
    stage = Stage(poke_interval=120)

    async def script():
        stage.workspace.inject(fault, times=None)
        run = stage.jobs[0].complete()
        await sleep(HOUR)
        assert "workspace unreachable since" in stage.cluster.log.texts("info")[-1]
        stage.workspace.heal()
        await sleep(3 * MINUTE)
        assert (stage.launched, stage.times_of("failure")) == ([[run.run_id]], [])

    stage.play("sensor", script)


@pytest.mark.parametrize("fault", LASTING, ids=lambda fault: fault.name)
def test_a_refusal_fails_the_sensor_after_fifteen_minutes_and_consumes_nothing(fault):
    stage = Stage()

    async def script():
        stage.workspace.inject(fault, times=None)
        run = stage.jobs[0].complete()
        await sleep(15 * MINUTE)
        assert not stage.times_of("failure")
        await sleep(1.5 * MINUTE)
        assert "This has lasted 15 min" in stage.complaints
        stage.workspace.heal()
        await sleep(2 * MINUTE)
        assert stage.launched == [[run.run_id]]

    stage.play("sensor", script)


def test_the_grace_starts_again_after_a_good_read():
    stage = Stage()

    async def script():
        for _ in range(2):
            stage.workspace.inject(Fault.FORBIDDEN, times=None)
            await sleep(12 * MINUTE)
            stage.workspace.heal()
            await sleep(2 * MINUTE)
        assert not stage.times_of("failure")

    stage.play("sensor", script)


def test_a_watcher_reports_a_refusal_and_keeps_trying():
    stage = Stage(poke_interval=120)

    async def script():
        stage.workspace.inject(Fault.FORBIDDEN, times=None)
        run = stage.jobs[0].complete()
        await sleep(HOUR)
        assert "forbidden" in stage.cluster.log.texts("warning")[-1]
        stage.workspace.heal()
        await sleep(3 * MINUTE)
        assert stage.launched == [[run.run_id]]

    stage.play("asset", script)


@pytest.mark.parametrize("form", ["sensor", "asset"])
@pytest.mark.parametrize("sweep", ["never", "always"])
def test_a_rotated_credential_is_taken_from_the_connection(form, sweep):
    stage = Stage(settings={"sweep": sweep})

    async def script():
        stage.workspace.admin.rotate()
        run = stage.jobs[0].complete()
        await sleep(5 * MINUTE)
        stage.world.connections["eu"] = stage.workspace, stage.workspace.token
        await sleep(2 * MINUTE)
        assert (stage.launched, stage.times_of("failure")) == ([[run.run_id]], [])

    stage.play(form, script)


@pytest.mark.parametrize("sweep", ["never", "always"])
def test_a_listing_that_breaks_half_way_advances_nothing(sweep):
    stage = Stage(settings={"sweep": sweep})

    async def script():
        stage.cluster.kill_triggerer()
        await sleep(45)  # the next poll is 15 s away
        on_second_page = stage.jobs[0].complete()
        await sleep(0.1)
        stage.bury(stage.jobs[0])
        await sleep(0.1)
        on_first_page = stage.jobs[0].complete()
        stage.workspace.inject(Fault.SERVER_ERROR, times=None, path="runs/list", after=1)
        await sleep(20 * MINUTE)
        assert "page_token" in next(request for request in stage.workspace.requests if request.status == 500).query
        assert stage.launched == []
        stage.workspace.heal()
        await sleep(3 * MINUTE)
        assert stage.launched == [[on_second_page.run_id], [on_first_page.run_id]]

    stage.play("sensor", script)


def test_one_request_that_hangs_costs_less_than_a_minute():
    stage = Stage()

    async def script():
        stage.workspace.inject(Fault.HANG, hang_seconds=HOUR)
        run = stage.jobs[0].complete()
        await sleep(MINUTE)
        assert stage.launched == [[run.run_id]]

    stage.play("sensor", script)


@pytest.mark.parametrize("fault", [Fault.THROTTLED, Fault.UNAVAILABLE], ids=lambda fault: fault.name)
def test_retry_after_is_obeyed(fault):
    stage = Stage(3)

    async def script():
        stage.workspace.requests.clear()
        stage.workspace.inject(fault, times=None, path="runs/list")  # each reply asks for one second
        await sleep(2 * MINUTE)
        times = [request.time.timestamp() for request in stage.workspace.requests if request.status != 200]
        assert len(times) > 10
        assert min(later - earlier for earlier, later in pairwise(times)) >= 1

    stage.play("sensor", script)


def test_jobs_are_read_one_by_one_while_sweeps_keep_failing(monkeypatch):
    stage = Stage(12, settings={"probes_per_second": 0.0001})
    handle = stage.workspace.handle

    def too_big_to_list(request):
        if request.path.endswith("runs/list") and "job_id" not in request.query:
            stage.workspace.inject(Fault.SERVER_ERROR)
        return handle(request)

    async def script():
        monkeypatch.setattr(stage.workspace, "handle", too_big_to_list)
        runs = [job.complete() for job in stage.jobs]
        await sleep(4 * MINUTE)
        assert stage.launched == [[run.run_id for run in runs]]

    stage.play("asset", script)


def test_jobs_that_are_watched_for_a_task_cause_no_sweep():
    stage = Stage(12)
    jobs = [stage.workspace.job(tasks=["load"]) for _ in stage.jobs]
    upstreams = [{"databricks_conn_id": "eu", "job_id": job.job_id, "task_key": "load"} for job in jobs]
    stage.cluster = Cluster(stage.world, {"jobs": upstreams})
    stage.play("asset", lambda: sleep(2 * MINUTE))
    listings = [entry.query for entry in stage.workspace.requests if entry.path.endswith("runs/list")]
    assert listings
    assert all("job_id" in query for query in listings)


@pytest.mark.parametrize("path", ["Me", "jobs/get", "runs/list", "metastore"])
@pytest.mark.parametrize("fault", NOT_MISSING, ids=lambda fault: fault.name)
def test_a_400_or_404_that_passes_does_not_fail_the_first_check(fault, path):
    stage = Stage(require_same_metastore=True)
    stage.workspace.inject(fault, times=3, path=path)

    async def script():
        run = stage.jobs[0].complete()
        await sleep(MINUTE)
        assert (stage.launched, stage.times_of("failure")) == ([[run.run_id]], [])

    stage.play("sensor", script)


@pytest.mark.parametrize("sweep", ["never", "always"])
@pytest.mark.parametrize("fault", NOT_MISSING, ids=lambda fault: fault.name)
def test_a_long_run_is_still_followed_after_a_400_or_404_that_passes(fault, sweep):
    stage = Stage(settings={"sweep": sweep})

    async def script():
        run = stage.jobs[0].start()
        await sleep(MINUTE)
        stage.bury(stage.jobs[0])
        await sleep(HOUR)
        stage.workspace.inject(fault, times=None, path="runs/get")
        run.finish()
        await sleep(2 * MINUTE)
        stage.workspace.heal()
        await sleep(2 * MINUTE)
        assert (stage.launched, stage.times_of("failure")) == ([[run.run_id]], [])

    stage.play("sensor", script)


@pytest.mark.parametrize("fault", NOT_MISSING, ids=lambda fault: fault.name)
def test_a_400_or_404_that_passes_starts_no_second_run(fault):
    stage = Stage()
    stage.downstream.run_duration = 10 * MINUTE

    async def script():
        run = stage.jobs[0].complete()
        await sleep(2 * MINUTE)
        stage.downstream.workspace.inject(fault, times=None, path="runs/get")
        await sleep(2 * MINUTE)
        stage.downstream.workspace.heal()
        await sleep(10 * MINUTE)
        assert (stage.launched, stage.times_of("failure")) == ([[run.run_id]], [])

    stage.play("sensor", script)


@pytest.mark.parametrize("numeric", [False, True], ids=["named code", "numeric code"])
@pytest.mark.parametrize("is_404", [False, True], ids=["400", "404"])
def test_a_launched_run_that_was_deleted_is_started_again(is_404, numeric):
    stage = Stage()
    stage.downstream.run_duration = None
    stage.downstream.workspace.quirks = Quirks(missing_is_404=is_404, numeric_error_codes=numeric)

    async def script():
        run = stage.jobs[0].complete()
        await sleep(2 * MINUTE)
        stage.downstream.launched[0].delete()
        await sleep(2 * MINUTE)
        assert "was deleted" in stage.complaints
        assert stage.launched == [[run.run_id]] * 2

    stage.play("sensor", script)


def test_a_gateway_with_no_route_to_scim_does_not_stop_a_barrier():
    stage = Stage()
    stage.workspace.inject(Fault.GATEWAY_HTML_404, times=None, path="Me")

    async def script():
        run = stage.jobs[0].complete()
        await sleep(2 * MINUTE)
        assert stage.launched == [[run.run_id]]

    stage.play("sensor", script)
