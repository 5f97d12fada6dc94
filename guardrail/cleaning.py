"""Reduces text to what a person would read, so that markup and disguises hide nothing from a judge."""

import html
import re
import unicodedata

# Format characters, fillers, variation selectors and controls: a regex class, without its brackets.
INVISIBLE = (
    "\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u2800\u3164\ud800-\udfff\ufdd0-\ufdef\ufe00-\ufe0f\ufeff\uffa0\ufff0-\uffff\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_UNSEEN = re.compile(f"\x1b\\[[0-9;]*m|[{INVISIBLE}]")  # terminal colours too
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_ENTITY = re.compile(r"&#?\w{1,32};")
_LINK_TARGET = re.compile(r"\[([^\[\]]*)\]\(([^()]*)\)")
_TAG = re.compile(
    r"</?(?:(a|b|i|u|s|em|strong|span|font|code|mark|del|sub|sup|wbr)|p|br|li|[uo]l|div|t[dhr]|h\d|img|blockquote)"
    r"(\s[^<>]*=[^<>]*|\s?/?)>",
    re.I,
)
_INLINE_MARKUP = re.compile(r"[*~`]+|<!--\s?-->")
_BLOCK_MARKUP = re.compile(r"^(?:[\s#>+•-]|\d{1,3}[.)](?=\s))+|[_|\\]+|\n[ >]+")
_SPELLED_OUT = re.compile(r"(?<![\w'])[A-Za-z]([ .-])(?:[A-Za-z]\1){2,}[A-Za-z](?![\w'])")
_WORD = re.compile(r"\w+")
_LATIN = re.compile("[A-Za-z]")
_QUOTES = str.maketrans("‘’“”", "''\"\"")
_LOOKALIKES = str.maketrans(
    "аеорсухіјѕԁһАВЕКМНОРСТХІοαενιρυΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "aeopcyxijsdhABEKMHOPCTXIoaevipuABEZHIKMNOPTYX"
)


def clean(text: str) -> str:
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    text = _UNSEEN.sub("", _ENTITY.sub(lambda found: html.unescape(found[0]), text))
    if "](" in text or "<" in text:
        text = _move_targets_to_end(text)
    if not text.isascii():
        text = _WORD.sub(_undisguise, unicodedata.normalize("NFKC", text).translate(_QUOTES))
    text = _BLOCK_MARKUP.sub(" ", _INLINE_MARKUP.sub("", text))
    text = _SPELLED_OUT.sub(lambda found: found[0][::2], text)
    return " ".join(text.split())


def _move_targets_to_end(text: str) -> str:
    """Link targets and attributes would part the words around them. They are still judged: some apps show them."""
    moved = []

    def link(found: re.Match[str]) -> str:
        moved.append(found[2])
        return found[1]

    def tag(found: re.Match[str]) -> str:
        moved.append(found[2].strip(" /"))
        return "" if found[1] else " "

    return " ".join([_TAG.sub(tag, _LINK_TARGET.sub(link, text)), *moved])


def _undisguise(found: re.Match[str]) -> str:
    """A word that mixes alphabets is Latin in disguise; a wholly Cyrillic or Greek one is left alone."""
    word = found[0]
    return word.translate(_LOOKALIKES) if not word.isascii() and _LATIN.search(word) else word
