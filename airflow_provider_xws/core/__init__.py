"""The barrier's rules. Nothing here does I/O, reads a clock or knows Airflow."""
