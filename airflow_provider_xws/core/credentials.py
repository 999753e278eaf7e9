"""Takes what is shaped like a credential out of other people's text, and leaves the words around it.

Each repeat in a pattern is bounded, or ends its match, so the time grows only with the length of the text.
"""

import re
from functools import lru_cache

MASK = "***"
MAX_CHARACTERS = 4000  # more than is ever shown
_LONGEST_HALF = 256  # of a credential that cannot be told without its end, as in a URL

_PASSWORD = r"pass(?:word|wd|phrase)|pwd|_pass"
_OTHER_SECRET = (
    r"secret|token|credentials?|signature|\bsig|(?:api|access|account|private|secret|subscription)[_.-]?key"
    r"|(?:account\.key|client\.secret)\.[\w.]{1,100}"  # Spark's settings for Azure end in the account's host
    r"|\*\*\*(?==)"  # a name that an earlier masker took for a secret
)
_QUOTE = r"""\\?["']"""  # escaped, in JSON that is quoted in JSON
_ASSIGNED = rf"(?:{_QUOTE})? {{0,3}}(?:=>?|->|:)\s{{0,3}}"
# One whose closing mark is missing runs to the end of the text.
_ENCLOSED = r"""\\".*?(?:\\"|\Z)|"(?:\\.|[^"])*"?|'(?:\\.|''|[^'])*'?|\{(?:\}\}|[^}])*\}?"""
# As in .option("sfPassword", "..."), or ['--token', '...'].
_NAMED_ARGUMENT = rf"(?:\({_QUOTE}|{_QUOTE}--)[\w.-]{{0,60}}?(?:{_PASSWORD}|{_OTHER_SECRET}){_QUOTE}, ?"
# A password may hold ; & or a comma, so those end it only before the next setting.
_BARE = r"(?:(?![;&,][\w.-]{1,40}=)\S)+"
# As in "Invalid token: expired".
_PROSE = r"(?<=:\s)(?-i:[A-Z]?[a-z]{1,14}|[A-Z]{1,14})[.,;:)]{0,2}(?!\S)"

# The first group is what leads up to the secret, and stays.
_SHAPES = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"()-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z)",
        r"(://[^\s/:]{0,128}:)(?!\d{1,5}[/;?,])\S{1,256}(?=@)",  # user:password@host, and not host:port/a@b
        r"(jdbc:oracle:\w{1,8}:[^\s/@]{1,128}/)\S{1,256}(?=@)",
        r"(<password>)[^<]{1,256}",
        r"(hooks\.slack\.com/services/)[\w/]+",
        rf"(authorization{_ASSIGNED}(?:{_QUOTE})?(?:bearer|basic|token) )[\w.~+/=-]+",
        r"(\b(?:bearer|basic) )[\w.~+/=-]{16,}",
        rf"((?:{_PASSWORD}){_ASSIGNED})(?:{_ENCLOSED}|{_BARE})",
        rf"((?:{_OTHER_SECRET}){_ASSIGNED})(?!{_PROSE})(?:{_ENCLOSED}|{_BARE})",
        rf"(--[a-z-]{{0,20}}(?:{_PASSWORD}|secret|token|api-key) )(?:{_ENCLOSED}|\S+)",
        rf"""((?:\bpassword|identified by) )(?=["'])(?:{_ENCLOSED})""",  # SQL
        rf"({_NAMED_ARGUMENT})(?={_QUOTE})(?:{_ENCLOSED})",
    )
]
# Tokens that their issuers mark.
_TOKENS = re.compile(
    r"\b(?:d(?:api|ose|kea)[0-9a-f]{16}"  # Databricks
    r"|eyJ[\w.-]{8}"  # JSON Web Tokens
    r"|A[KS]IA[0-9A-Z]{16}"  # AWS
    r"|[\w.~]{3}\dQ~[\w.~-]{30}"  # Entra ID
    r"|AIza[\w-]{30}|ya29\.[\w-]{20}"  # Google
    r"|gh[opsur]_\w{30}|github_pat_\w{20}|glpat-[\w-]{20}"  # GitHub and GitLab
    r"|xox[abprs]-[\w-]{10}"  # Slack
    r"|sk[-_](?:live_|proj-|ant-|\w{20})"  # Stripe, and the makers of language models
    r")(?:\.?[\w~-])*"
)


def without_credentials(text: str) -> str:
    """Call it before the text is shortened: half a credential has no shape."""
    if len(text) > MAX_CHARACTERS:
        # The cut may halve one too, so what stands just before it is dropped afterwards.
        return _masked(text[:MAX_CHARACTERS])[:-_LONGEST_HALF] + "..."
    return _masked(text)


@lru_cache(maxsize=1024)  # a failed run is listed again at every poll
def _masked(text: str) -> str:
    for shape in _SHAPES:
        text = shape.sub(rf"\1{MASK}", text)
    return _TOKENS.sub(MASK, text)
