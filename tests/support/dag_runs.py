"""Run a DAG through `dag.test()`, and report what happened.

`dag.test()` only runs DAGs from the DAG folder, returns no errors, sits out retry delays and cannot resume a
run. The patches here make up for that. They touch Airflow's test loop alone, never the provider.
"""

import runpy
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pytest
from airflow import DAG
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance, clear_task_instances
from airflow.utils.session import create_session
from airflow.utils.state import DagRunState
from sqlalchemy import select

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from tests.support.log_capture import captured_log

if AIRFLOW >= (3, 0):
    from tests.support import airflow3 as internals
else:
    from tests.support import airflow2 as internals

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
EXAMPLE_DAGS = Path(__file__).parents[2] / "example_dags"


def load_example(name):
    """The one DAG of `example_dags/<name>.py`, parsed afresh."""
    [dag] = load_dags(EXAMPLE_DAGS / f"{name.removesuffix('.py')}.py").values()
    return dag


def load_dags(path):
    """By their ids."""
    context = internals.DagContext
    with patch.multiple(context, current_autoregister_module_name=__name__, autoregistered_dags=set()):
        names = runpy.run_path(str(path))
        named = [each for each in names.values() if isinstance(each, DAG)]
        return {dag.dag_id: dag for dag in [*named, *(dag for dag, _module in context.autoregistered_dags)]}


def run_dag(dag, *, on_defer=None, **test_arguments):
    """Run a DAG, or the example of that name, to its end. Other keywords go to `dag.test()`.

    `on_defer(trigger)` is called each time a task has deferred, just before its trigger runs.
    """
    dag = load_example(dag) if isinstance(dag, str) else dag
    _register(dag)
    return DagResult(dag, on_defer, test_arguments)


class DagResult:
    """A finished DAG run. Tasks are named by id, and mapped ones as `id[index]`.

    `log`, `errors` and `triggers` cover this pass alone, and not the one before a `clear`.
    """

    def __init__(self, dag, on_defer, test_arguments):
        self.dag = dag
        self._errors = defaultdict(list)
        self._triggers = defaultdict(list)
        with captured_log() as log, self._observed(on_defer):
            run = internals.run(dag, **test_arguments)
        self.log = log.getvalue()
        self.run_id = run.run_id
        self.state = str(run.state)
        with create_session() as session:
            instances = session.scalars(self._rows(TaskInstance)).unique().all()
            self.states = {_name(ti): ti.state and str(ti.state) for ti in instances}
            self._tries = {_name(ti): ti.try_number for ti in instances}
            self._xcoms = {(_name(x), x.key): x.value for x in session.scalars(self._rows(internals.XComRow))}

    def __repr__(self):
        return f"<{self.state} run: {self.states}, errors: {dict(self._errors)}>"

    def xcom(self, task_id, key="return_value"):
        """The value, or None if the task pushed none."""
        return internals.deserialize(self._xcoms.get((self._known(task_id), key)))

    def errors(self, task_id):
        """The exception of each try that raised one, in the task or in its trigger."""
        return self._errors.get(self._known(task_id), [])

    def error(self, task_id):
        """The last exception, or None."""
        return next(reversed(self.errors(task_id)), None)

    def tries(self, task_id):
        return self._tries[task_id]

    def triggers(self, task_id):
        """The trigger of each deferral, rebuilt from its serialised form."""
        return self._triggers.get(self._known(task_id), [])

    def clear(self, *task_ids, dag=None, on_defer=None):
        """Clear these tasks (all, if none is named), run them again in this DAG run and return the result.

        `dag` is a changed version of the DAG to run them with.
        """
        dag = dag or self.dag
        _register(dag)
        names = [self._known(name) for name in task_ids or self.states]
        with create_session() as session:
            cleared = [ti for ti in session.scalars(self._rows(TaskInstance)) if _name(ti) in names]
            clear_task_instances(cleared, session, dag_run_state=DagRunState.RUNNING)
            if AIRFLOW >= (3, 4):  # as its UI and REST API do
                from airflow.api_fastapi.core_api.services.public.task_instances import _discard_task_state_store

                _discard_task_state_store(cleared, session, event="Discarded task state on clear")

        def same_run(*, dag, session, **_):
            run = session.scalars(self._rows(DagRun)).one()
            run.dag = dag
            return run

        with patch(internals.GET_DAG_RUN, same_run):
            return DagResult(dag, on_defer, {})

    def _known(self, task_id):
        if task_id not in self.states:
            raise KeyError(f"No task {task_id!r} among {sorted(self.states)}")
        return task_id

    def _rows(self, model):
        return select(model).where(model.dag_id == self.dag.dag_id, model.run_id == self.run_id)

    def _observed(self, on_defer):
        def on_error(ti, error):
            if isinstance(error, pytest.fail.Exception):  # The test's own time-out: never retry it.
                raise error
            self._errors[_name(ti)].append(error)

        @contextmanager
        def around_trigger(ti, trigger):
            self._triggers[_name(ti)].append(trigger)
            if on_defer:
                try:
                    on_defer(trigger)
                except Exception as error:  # Airflow would take it for a failure of the task.
                    pytest.fail(f"on_defer raised {error!r}")
            try:
                yield
            except Exception as error:
                on_error(ti, error)
                raise

        patches = ExitStack()
        patches.enter_context(patch.object(TaskInstance, "next_retry_datetime", lambda *_, **__: LONG_AGO))
        for replacement in internals.patches(on_error, around_trigger):
            patches.enter_context(replacement)
        return patches


def _register(dag):
    with create_session() as session:
        internals.register(dag, session)


def _name(row):
    return row.task_id if row.map_index < 0 else f"{row.task_id}[{row.map_index}]"
