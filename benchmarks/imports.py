"""What an import adds to the parsing of a DAG file, each time in a new interpreter."""

import os
import subprocess
import sys
import tempfile
from statistics import median

STATEMENTS = {
    "xws": "from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator",
    "official": "from airflow.providers.databricks.operators.databricks import DatabricksRunNowOperator",
}
# The first import is one that every DAG file with a task pays for.
SCRIPT = """
import time
from airflow.sdk import DAG, BaseOperator
began = time.process_time()
{}
print(time.process_time() - began)
"""


def imports() -> dict:
    """The median CPU seconds of five tries."""
    with tempfile.TemporaryDirectory() as home:
        env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        env |= {"AIRFLOW_HOME": home, "PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode

        def seconds(statement: str) -> float:
            output = subprocess.check_output([sys.executable, "-c", SCRIPT.format(statement)], env=env, text=True)
            return float(output.split()[-1])

        return {name: median(seconds(statement) for _ in range(5)) for name, statement in STATEMENTS.items()}
