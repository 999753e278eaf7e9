"""What a launch tells OpenLineage. Only its provider's listener calls this, so its packages are imported then."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import NAMESPACE_URL, uuid5

log = logging.getLogger(__name__)

_IDS = ("workspace_id", "job_id", "run_id")
_DETAILS = ("task_key", "termination_code", "completion_time", "period")


def lineage_of(completions: Sequence[Mapping[str, Any]], launched: Mapping[str, str] | None) -> Any:
    """Names the runs in the standard `jobDependencies` facet. A later barrier names `launched` in the same way."""
    from airflow.providers.openlineage.extractors.base import OperatorLineage

    try:
        from openlineage.client.generated import job_dependencies_run as facet
    except ImportError:
        log.info("This openlineage-python has no jobDependencies facet. Upgrade it to record the upstream runs.")
        return OperatorLineage()

    def dependency(completion: Mapping[str, Any]) -> Any:
        workspace_id, job_id, run_id = (completion[name] for name in _IDS)
        namespace = f"databricks://{workspace_id}"
        return facet.JobDependency(
            job=facet.JobIdentifier(namespace=namespace, name=str(job_id)),
            # OpenLineage wants a UUID, so Databricks' own ids go beside it.
            run=facet.RunIdentifier(runId=str(uuid5(NAMESPACE_URL, f"{namespace}/jobs/{job_id}/runs/{run_id}"))),
            dependency_type="IMPLICIT_DEPENDENCY",
        ).with_additional_properties(
            databricks={name: str(completion[name]) for name in (*_IDS, *_DETAILS) if name in completion}
        )

    # The list may come from a user's task, which can put anything in it.
    upstream = [dependency(completion) for completion in completions if all(map(completion.get, _IDS))]
    downstream = [dependency(launched)] if launched else []
    if not (upstream or downstream):
        return OperatorLineage()
    dependencies = facet.JobDependenciesRunFacet(upstream=upstream, downstream=downstream)
    return OperatorLineage(run_facets={"jobDependencies": dependencies})
