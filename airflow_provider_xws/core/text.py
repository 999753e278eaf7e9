"""Text that goes into ids, and text that comes from outside."""

import hashlib
import json


def digest(*parts: object) -> str:
    """A stable hash of JSON values. Stored ids rest on it, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def one_line(text: str, limit: int = 160) -> str:
    """Foreign text, made short and unable to forge a log line or drive a terminal."""
    line = text[: limit * 4]
    if not line.isprintable():
        line = "".join(c if c.isprintable() else " " for c in line)
    line = " ".join(line.split())
    return line if len(line) <= limit else line[: limit - 3] + "..."
