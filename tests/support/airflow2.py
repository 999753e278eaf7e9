"""How `run_dag` reaches into the `dag.test()` of Airflow 2."""

from unittest.mock import patch

import airflow.providers.fab.auth_manager.models  # noqa: F401  deleting a DAG run needs the table of users
from airflow.exceptions import AirflowTaskTimeout, TaskDeferred
from airflow.models import dag as dag_module
from airflow.models.dag import DagContext
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XCom as XComRow
from airflow.utils.module_loading import import_string

__all__ = ["GET_DAG_RUN", "DagContext", "XComRow", "deserialize", "patches", "register", "run"]

GET_DAG_RUN = "airflow.models.dag._get_or_create_dagrun"


def deserialize(value):
    """Loading the row has done it."""
    return value


def register(dag, session):
    dag.sync_to_db(session=session)
    SerializedDagModel.write_dag(dag, session=session)


def run(dag, *, logical_date=None, run_after=None, **arguments):
    return dag.test(execution_date=logical_date or run_after, **arguments)


def patches(on_error, around_trigger):
    run_task, run_trigger = TaskInstance._run_raw_task, dag_module._run_inline_trigger
    running = []

    def observed_task(ti, **arguments):
        running[:] = [ti]
        try:
            return run_task(ti, **arguments)
        except TaskDeferred:
            raise
        except BaseException as error:
            on_error(ti, error)
            if isinstance(error, AirflowTaskTimeout):  # no Exception, so it would end dag.test() with the task
                raise RuntimeError(error) from error
            raise

    def observed_trigger(trigger):
        path, arguments = trigger.serialize()
        trigger = import_string(path)(**arguments)
        try:
            with around_trigger(running[0], trigger):
                return run_trigger(trigger)
        except Exception:
            running[0].set_state("failed")  # dag.test() would wait for it for ever
            raise

    return [
        patch.object(TaskInstance, "_run_raw_task", observed_task),
        patch.object(dag_module, "_run_inline_trigger", observed_trigger),
    ]
