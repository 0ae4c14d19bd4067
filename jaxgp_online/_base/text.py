"""Users' text, kept as text on a terminal and in a picture."""

import re

# What moves the cursor, reorders the line or is forbidden in XML.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text with each control character spelt out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def drawable(value: object) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    parts = value if isinstance(value, tuple) else (value,)  # as a series of several keys has
    return printable(", ".join(map(str, parts))).replace("$", r"\$")
