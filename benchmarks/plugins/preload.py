"""LocalExecutor's tasks are forks of the scheduler, so they start with what it has imported."""

import sys

if "scheduler" in sys.argv:
    import databricks.sdk  # noqa: F401
