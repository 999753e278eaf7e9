"""Text that goes into ids, and text that comes from outside."""

import difflib
import hashlib
import json
from collections.abc import Iterable, Sequence

_CLOSE = 0.7  # the share of their letters that two names have in common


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


def listed(names: Sequence[str], limit: int = 5) -> str:
    """Such as "a, b and c", or "a, b, c, d, e and 7 more"."""
    *first, last = [*names[:limit], f"{len(names) - limit:,} more"] if len(names) > limit else names
    return f"{', '.join(first)} and {last}" if first else last


def nearest(word: str, known: Iterable[str]) -> str:
    known = sorted(known)
    return difflib.get_close_matches(word, [k for k in known if word in k] or known, n=1, cutoff=0)[0]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with the name that is close to the word or else with all of them."""
    known = sorted(known)
    typed = word.strip().lower()
    containing = [name for name in known if len(typed) > 2 and typed in name.lower()]
    if close := difflib.get_close_matches(typed, containing or known, n=1, cutoff=0 if containing else _CLOSE):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {listed([repr(name) for name in known], 30)}."
