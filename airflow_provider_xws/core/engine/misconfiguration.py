"""Whether what was read is what the DAG asked for: that workspace, identity, metastore, job and task."""

from collections.abc import Iterator, Mapping, Sequence

from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.text import nearest


def misconfigurations(
    barrier: Barrier, snapshots: Sequence[Snapshot], user_names: Mapping[str, str], metastores: Mapping[str, str]
) -> Iterator[tuple[int, str]]:
    """The positions at which what was read is not what was asked for, and why. The mappings are by connection."""
    first: dict[object, Target] = {}
    for position, (target, snapshot) in enumerate(zip(barrier.targets, snapshots, strict=True)):
        if not snapshot.workspace_id:
            continue
        job = snapshot.job
        runs = snapshot.workspace_id, job.job_id if job else target.job, target.task_key, target.filter.selection
        twin = first.setdefault(runs, target)
        if fault := _wrong_login(barrier, target, snapshot.workspace_id, user_names[target.conn_id], metastores):
            yield position, fault
        elif twin is not target:
            yield position, f"it is the same as {twin.label}. List it once, or give each its own match_parameters."
        elif job and target.task_key and target.task_key not in job.max_retries:
            hint = f" The nearest is {nearest(target.task_key, job.max_retries)!r}." if job.max_retries else ""
            yield position, f"the job has no such task. Correct task_key.{hint}"


def _wrong_login(
    barrier: Barrier, target: Target, workspace_id: str, user_name: str, metastores: Mapping[str, str]
) -> str | None:
    if target.workspace_id not in (None, workspace_id):
        return (
            f"the connection leads to workspace {workspace_id}, not {target.workspace_id}. "
            "Correct its host, or the workspace id."
        )
    if barrier.run_as and not user_name:
        return (
            "the workspace does not say who the connection logs in as, which run_as needs. "
            "Add the scope 'scim' to its secret and to its `scopes`, or drop run_as."
        )
    if barrier.run_as and barrier.run_as.casefold() != user_name.casefold():
        return (
            f"the connection logs in as {user_name!r}, but run_as is {barrier.run_as!r}. "
            "Give it that identity's credential."
        )
    if len(set(metastores.values())) > 1:
        listed = ", ".join(f"{conn_id!r} has {metastore!r}" for conn_id, metastore in metastores.items())
        return f"the workspaces have different metastores: {listed}. Drop require_same_metastore to allow that."
    return None
