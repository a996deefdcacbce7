"""The words of a title, in any script."""

import unicodedata
from itertools import pairwise

import regex

# Chinese, Japanese and Thai put no spaces between words, and Korean joins its endings to them.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=Complex_Context}\u30fc]"
_UNSPACED_RUN = regex.compile(rf"(?:{_UNSPACED}\p{{M}}*)+")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]+")  # the vowels of Indic scripts are marks
_IDEOGRAPH = regex.compile(r"\p{Han}")  # it has a meaning by itself
_LETTER = regex.compile(r".\p{M}*")


def words_of(text: str) -> list[str]:
    """Return the words in lower case. Where no spaces part them, pairs of letters stand in."""
    text = unicodedata.normalize("NFKC", text).casefold()
    words = _WORD.findall(_UNSPACED_RUN.sub(" ", text)) + _IDEOGRAPH.findall(text)
    for run in _UNSPACED_RUN.findall(text):
        words += ["".join(pair) for pair in pairwise(_LETTER.findall(run))] or [run]
    return words
