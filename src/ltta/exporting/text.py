"""Comparing names, and fitting text into XML."""

import re

from ltta.utils.text import normalize_unicode

_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def fold_text(text: str) -> str:
    """Return a key that ignores case and the Unicode normal form, as some file systems and photo managers do."""
    return normalize_unicode(text).casefold()


def convert_to_xml_text(text: str) -> str:
    """Replace the characters that XML cannot represent, such as control characters, by U+FFFD."""
    return _INVALID_XML_CHARACTERS.sub("\ufffd", text)
