"""`cancel_on_kill` on a real Airflow, where a clear is a signal to the worker, or the end of a trigger."""

from airflow_provider_xws.airflow_io.compat import AIRFLOW

DAG_FILE = """
from airflow import DAG
from airflow_provider_xws import LaunchJobOperator

options = dict(databricks_conn_id="finance", poke_interval=1, cancel_on_kill=True, retry_cancelled=False)
with DAG("close", schedule=None):
    LaunchJobOperator(task_id="on_worker", job_id=98, deferrable=False, **options)
    LaunchJobOperator(task_id="deferred", job_id=99, **options)
"""


def test_clearing_a_task_in_mid_run_cancels_its_run_and_starts_one_more(databricks_emulator, start_airflow, tmp_path):
    finance = databricks_emulator.workspace()
    on_worker, deferred = finance.job(98), finance.job(99)
    (tmp_path / "close.py").write_text(DAG_FILE)
    api = start_airflow(tmp_path, connections={"finance": finance.connection()}).api
    api.unpause("close")
    run = api.trigger("close")

    def wait_for_reads(job):
        def reads():
            run_ids = {str(launched.run_id) for launched in job.launched}
            return sum(request.query.get("run_id") in run_ids for request in list(finance.requests))

        enough = reads() + 3
        api.wait_until(lambda: reads() >= enough, "the task to follow its run")

    for job in (on_worker, deferred):
        wait_for_reads(job)
        job.run_duration = 0
    api.clear("close", run, ["on_worker", "deferred"])
    if AIRFLOW < (3, 4):  # the trigger cannot tell, so the next try attaches
        api.wait_until(lambda: api.task_instance("close", run, "deferred")["try_number"] == 2, "the second try")
        wait_for_reads(deferred)
        deferred.launched[0].finish()

    assert api.wait_for_run("close", run) == "success"
    assert [launched.code for launched in on_worker.launched] == ["USER_CANCELED", "SUCCESS"]
    assert [launched.code for launched in deferred.launched] == ["USER_CANCELED"] * (AIRFLOW >= (3, 4)) + ["SUCCESS"]
