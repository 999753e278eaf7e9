"""The drivers. Each reads, asks `core` what follows, and writes. None knows of Airflow."""
