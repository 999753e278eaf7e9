"""The files of a folder that Airflow would parse."""

import sys
from importlib import import_module
from pathlib import Path

from airflow.configuration import conf

from airflow_provider_xws.airflow_io.compat import AIRFLOW


def dag_files_in(folder: Path) -> list[Path]:
    """It follows `.airflowignore`. Afterwards those files can import the folder's other modules."""
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    walker = import_module("airflow._shared.module_loading" if AIRFLOW >= (3, 2) else "airflow.utils.file")
    found = walker.find_path_from_directory(folder, ".airflowignore", conf.get("core", "dag_ignore_file_syntax"))
    return sorted(path for path in map(Path, found) if path.suffix == ".zip" or _may_have_dags(path))


def _may_have_dags(path: Path) -> bool:
    """Airflow's safe mode, so that a script which lies among the DAGs is not run."""
    if path.suffix != ".py":
        return False
    try:
        text = path.read_bytes().lower()
    except OSError:
        return True  # loading it says what is wrong
    is_likely = b"airflow" in text and (b"dag" in text or b"asset" in text)
    return is_likely or not conf.getboolean("core", "dag_discovery_safe_mode")
