"""Shared feeds of runs, and barriers that wait on them. asyncio, but no Airflow."""
