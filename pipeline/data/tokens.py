"""Tokenisers, by the names that datasets and saved models refer to."""

import re
import unicodedata
from collections.abc import Callable

import regex

_KIM_EXCLUDED_CHARACTER = re.compile(r"[^A-Za-z0-9(),!?'`]")
_KIM_CLITIC = re.compile(r"'s|'ve|n't|'re|'d|'ll")
_PUNCTUATION = re.compile(r"[(),!?]")
_WORD = re.compile(r"\b\w\w+\b")

_UNSPACED_SCRIPT = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\p{Javanese}\p{Balinese}\p{Tai_Tham}\p{New_Tai_Lue}\p{Tai_Le}\p{Yi}]"
)
_LETTERS = rf"[\w--{_UNSPACED_SCRIPT}]+"
_UNICODE_TOKEN = regex.compile(rf"(?V1){_LETTERS}(?:'{_LETTERS})*|(?![\s\p{{Cc}}\p{{Cf}}])\X")
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|[!-~]")


def _tokenize_kim_cased(text: str) -> list[str]:
    """Split off clitics and punctuation as Kim (2014) does, keeping letter case."""
    text = _KIM_CLITIC.sub(r" \g<0>", _KIM_EXCLUDED_CHARACTER.sub(" ", text))
    return _PUNCTUATION.sub(r" \g<0> ", text).split()


def _tokenize_unicode(text: str) -> list[str]:
    """Return case-folded words, and single graphemes for symbols and scripts without spaces."""
    if text.isascii():  # the same tokens, three times faster
        return _ASCII_TOKEN.findall(text.lower())
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return list(_UNICODE_TOKEN.findall(text))


TOKENISERS: dict[str, Callable[[str], list[str]]] = {
    "kim": lambda text: [token.lower() for token in _tokenize_kim_cased(text)],
    "kim_cased": _tokenize_kim_cased,
    "kim_sst": lambda text: _KIM_EXCLUDED_CHARACTER.sub(" ", text).lower().split(),
    "words": lambda text: _WORD.findall(text.lower()),  # as scikit-learn's CountVectorizer
    "unicode": _tokenize_unicode,
    "spaces": lambda text: text.split(" "),  # for texts that `join_tokens` made
}
