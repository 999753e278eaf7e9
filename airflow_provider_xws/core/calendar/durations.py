"""Durations as people write them where there is no timedelta, as in YAML."""

import re
from datetime import timedelta

FORMS = "a timedelta, seconds, or text such as '90m', '8h', '1d' or 'PT8H'"

_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_SECONDS_IN = (7 * 86400, 86400, 3600, 60, 1)
_SHORT = re.compile(
    "".join(
        f"(?:{_NUMBER}(?:{names}))?"
        for names in ("weeks?|w", "days?|d", "hours?|h", "minutes?|mins?|m", "seconds?|secs?|s")
    )
)
_ISO = re.compile(rf"p(?:{_NUMBER}w)?(?:{_NUMBER}d)?(?:t(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?")


def read_duration(value: object) -> object:
    """A timedelta for text such as "8h", "-1d", "1h 30m" or "PT8H". Anything else comes back as it is."""
    if not isinstance(value, str):
        return value
    text = "".join(value.split())
    if re.fullmatch(r"[+-]?P?\d+M", text):
        raise ValueError(f"{value!r} may be minutes or months; write minutes as '90m', and a month in days, as '31d'")
    sign, text = -1 if text.startswith("-") else 1, re.sub("^[+-]", "", text.lower())
    found = _SHORT.fullmatch(text) or _ISO.fullmatch(text)
    if found is None or not any(found.groups()):
        return value
    seconds = sum(float(count or 0) * each for count, each in zip(found.groups(), _SECONDS_IN, strict=True))
    return timedelta(seconds=sign * min(seconds, timedelta.max.days))  # each caller has a lower limit, and names it
