"""The BARRIER argument of the verbs that take several barriers at once."""

from airflow_provider_xws.airflow_io.database.entries import NAME_HELP

PATTERN_HELP = f"{NAME_HELP}; or a pattern in quotes, such as 'close_*'"
