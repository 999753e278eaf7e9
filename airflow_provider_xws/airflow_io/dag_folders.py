"""The files of a folder that Airflow would parse."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from airflow.configuration import conf
from airflow.utils.file import might_contain_dag

from airflow_provider_xws.airflow_io.compat import AIRFLOW


def dag_files_in(folder: Path) -> list[Path]:
    """It follows `.airflowignore`. Afterwards those files can import the folder's other modules."""
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    walker = import_module("airflow._shared.module_loading" if AIRFLOW >= (3, 2) else "airflow.utils.file")
    found = walker.find_path_from_directory(folder, ".airflowignore", conf.get("core", "dag_ignore_file_syntax"))
    is_safe = conf.getboolean("core", "dag_discovery_safe_mode")  # so that a script among the DAGs is not run
    paths = (path for path in map(Path, found) if path.suffix in (".py", ".zip"))
    settings: dict[str, Any] = {"conf": conf} if AIRFLOW >= (3, 4) else {}
    return sorted(path for path in paths if might_contain_dag(str(path), is_safe, **settings))
