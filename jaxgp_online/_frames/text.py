"""What one cell's text means, be it in a file or in a frame."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import datetime, time, timedelta
from functools import lru_cache

UNKNOWN, NUMBER, CATEGORY, DATE, DURATION = "unknown", "number", "category", "date", "duration"
TRUTH = "truth"  # a number among inputs, but a class as a target
TRUTHS = {"false": False, "true": True}
CURRENCY = re.compile(r"[$¢-¥\u20a0-\u20bf]")

_NO_CATEGORY = re.compile(
    r"|\?|<?na>?|n/a|n\.a\.|nan|null|#(n/a|name\?|getting_data|(?-i:[A-Z/0]+)!|#{4,})"
    r"|#(div/0|value|ref|num|null)!",
    re.IGNORECASE,
)
# These say that a number is missing, but among categories `none` and `-` are two more.
MISSING = re.compile(
    _NO_CATEGORY.pattern + r"|[-\u2013\u2014?.]+|nat|none|missing|[+-]?(nan|inf|infinity|∞)",
    re.IGNORECASE,
)
# By decimal mark. The other mark, a space or an apostrophe may group thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d?\d?([{other} '\u2019\xa0\u202f]\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
UNIT = re.compile(rf"\s?({CURRENCY.pattern}(?=\s?[-(.\d]|\)?$)|%(?=\)?$))\s?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE = re.compile(
    r"(?P<day>\d{4}[-/]\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?|(\d\d?[-/.]\d\d?[-/.]|\d\d/)\d{4}"
    r"|\d\d?[/.]\d\d?[/.]\d\d|(\d\d?[- ][a-z]{3,9}[- ]|[a-z]{3,9}-)\d\d(\d\d)?"
    r"|[a-z]{3,9} (\d\d?,? )?\d{4})((T|,? +)(?P<hour>\d\d?)(?P<rest>:[\d:.,]+)"
    r"\s?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|[+-][\d:]+)?)?",
    re.IGNORECASE,
)
_DAY_FORMATS = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y", "%b %y")
_SECONDS = {"week": 604_800, "day": 86_400, "hour|hr|(?-i:h)": 3600, "minute|min": 60}
_SECONDS["second|sec"] = 1
_DURATION = re.compile(
    "".join(rf"(?:(-?\d{{1,9}}(?:\.\d+)?) ?(?:{unit})s?,? ?)?" for unit in _SECONDS)
    + r"(\+?(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(:(?P<seconds>[0-5]\d([.,]\d+)?))?"
    r"\s?(?P<half>[AP]M)?)?",
    re.IGNORECASE,
)
LAST_YEAR = datetime.now().year + 10  # that two digits can mean; they mostly mean the past


@lru_cache(maxsize=256)
def kind_of(text: str) -> str:
    """What the text is under any convention. It is UNKNOWN if it says that a value is missing."""
    if _NUMBER["."].fullmatch(text):
        return NUMBER
    if moment(text, "dmy") or moment(text, "mdy"):
        return DATE
    if MISSING.fullmatch(text) or text.lower() in TRUTHS:
        return TRUTH if text.lower() in TRUTHS else UNKNOWN
    if number(text, ",") is not None or number(text, ".") is not None:
        return NUMBER
    return CATEGORY if duration(text) is None else DURATION


def number(text: str, mark: str) -> float | None:
    """With `mark` as the decimal mark. 12% is 0.12, and $5 is 5."""
    bare = UNIT.sub("", text, count=1).replace("\u2212", "-")
    if bare.startswith("(") and bare.endswith(")"):
        bare = "-" + bare[1:-1]
    elif bare.endswith("-"):
        bare = "-" + bare[:-1]
    if not _NUMBER[mark].fullmatch(bare):
        return TRUTHS.get(text.lower())
    return float(re.sub(rf"[^-+\deE{mark}]", "", bare).replace(",", ".")) / 100 ** ("%" in text)


def moment(text: str, order: str, last_year: int = LAST_YEAR) -> datetime | None:
    """With day and month in the `order` "dmy" or "mdy", where the text leaves that open."""
    with suppress(ValueError):
        if _ISO_DATE.match(text):
            return datetime.fromisoformat(text)
    with suppress(ValueError):
        if (match := _DATE.fullmatch(text)) and (day := _day(match["day"], order, last_year)):
            zone = (match["zone"] or "").upper().replace("UTC", "Z")
            clock = f"{_hour(match['hour'], match['half']):02}{match['rest'] or ''}{zone}"
            return datetime.combine(day, time.fromisoformat(clock))
    return None


def duration(text: str) -> float | None:
    """In seconds. A time of day counts from midnight."""
    if not (text and (match := _DURATION.fullmatch(text))):
        return None
    counts = zip(match.groups("0"), _SECONDS.values(), strict=False)
    seconds = math.fsum(float(count) * unit for count, unit in counts)
    clock = timedelta(
        hours=_hour(match["hours"], match["half"]),
        minutes=int(match["minutes"] or 0),
        seconds=float((match["seconds"] or "0").replace(",", ".")),
    )
    return round(seconds + clock.total_seconds(), 6)


def category(text: str) -> str | None:
    return None if _NO_CATEGORY.fullmatch(text) else composed(text)


def composed(text: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def _hour(text: str | None, half: str | None) -> int:
    hour = int(text or 0)
    return hour % 12 + 12 * (half.upper() == "PM") if half else hour


@lru_cache(maxsize=4096)
def _day(text: str, order: str, last_year: int) -> datetime | None:
    text = re.sub(r"[-/., ]+", " ", text)
    lead = "%d %m" if order == "dmy" else "%m %d"
    month = "%B" if re.search(r"[^\d ]{4}", text) else "%b"
    for form in (*_DAY_FORMATS, f"{lead} %Y", f"{lead} %y"):
        with suppress(ValueError):
            day = datetime.strptime(text, form.replace("%b", month))
            return day.replace(last_year - (last_year - day.year) % 100) if "y" in form else day
    return None
