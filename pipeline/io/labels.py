"""Normalizes labels, and detects those that stand for no class or for several classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

_INVISIBLE_CHARACTER = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_INTEGRAL_FLOAT = re.compile(r"([+-]?\d+)\.0+")
_LABEL_SEPARATOR = re.compile(r"[,;|#+\n]")
LABEL_QUOTES = " []{}'\""  # around the parts of a cell that joins labels
_PLACEHOLDER_LABELS = {"-1", "-100", "?", "n/a", "#n/a", "nan", "null", "unlabeled", "unlabelled"}


def _clean_label(label: str) -> str:
    """Remove invisible characters, redundant whitespace and an integer's trailing ".0"."""
    label = unicodedata.normalize("NFC", label)
    label = " ".join(_INVISIBLE_CHARACTER.sub("", label).split())
    match = _INTEGRAL_FLOAT.fullmatch(label)
    return match[1] if match else label


@lru_cache(4096)
def normalize_label(label: str) -> str:
    """Return the class key of `label`, which ignores case, extra spaces and a trailing ".0"."""
    return _clean_label(label).lower()


def get_display_label(spellings: Counter[str]) -> str:
    """Return a class's name: its label as typed, or the most frequent of its merged spellings."""
    most_frequent = spellings.most_common(1)[0][0]
    return _clean_label(most_frequent) if len(spellings) > 1 else most_frequent.strip()


def find_placeholder_labels(class_keys: Iterable[str]) -> list[str]:
    """Return the keys that often mean "no label", such as "-1" and "n/a"."""
    return [key for key in class_keys if key in _PLACEHOLDER_LABELS]


def find_compound_labels(class_keys: Iterable[str]) -> list[str]:
    """Return the keys that join labels, as "a#b" does beside "a" and "b", unlike "Food, Drink"."""
    parts_by_key = {key: _split_label(key) for key in class_keys}
    indices_by_part = defaultdict(set)
    for parts in parts_by_key.values():
        for index, part in enumerate(parts):
            indices_by_part[part].add(index)
    standalone_labels = {parts[0] for parts in parts_by_key.values() if len(parts) == 1}
    # A level of a hierarchy, as in "billing|refund", always has the same index, so is no label.
    reordered_parts = {part for part, indices in indices_by_part.items() if len(indices) > 1}
    labels = standalone_labels | reordered_parts
    return [
        key
        for key, parts in parts_by_key.items()
        if len(labels.intersection(parts)) > 1
        or (" " in key and standalone_labels.issuperset(key.split()))
    ]


def _split_label(label: str) -> list[str]:
    """Return the non-empty parts between separators, without brackets and quotes."""
    parts = (part.strip(LABEL_QUOTES) for part in _LABEL_SEPARATOR.split(label))
    return [part for part in parts if part]
