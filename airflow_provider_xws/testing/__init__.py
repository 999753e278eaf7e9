"""An emulator of the Databricks Jobs API, for testing DAGs without a workspace."""

from .emulator import Emulator
from .faults import Fault
from .identities import Identity
from .jobs import Job
from .messages import Reply, Request
from .quirks import Quirks
from .runs import Run
from .workspace import Workspace

__all__ = ["Emulator", "Fault", "Identity", "Job", "Quirks", "Reply", "Request", "Run", "Workspace"]
