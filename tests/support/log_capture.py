"""Collect what Airflow logs, through structlog or the standard library, before secrets are masked."""

import io
import logging
from contextlib import contextmanager

import structlog


@contextmanager
def captured_log():
    """Yield a text buffer of lines like `WARNING the message key=value`."""
    buffer = io.StringIO()

    def record(_logger, level, event):
        fields = [f"{key}={value}" for key, value in event.items() if key != "event"]
        print(level.upper(), event.get("event"), *fields, file=buffer)
        return event

    handler = logging.StreamHandler(buffer)
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    # Loggers that already exist hold this very list, so it is changed in place.
    processors = structlog.get_config()["processors"]
    processors.insert(0, record)
    logging.root.addHandler(handler)
    try:
        yield buffer
    finally:
        logging.root.removeHandler(handler)
        processors.remove(record)
