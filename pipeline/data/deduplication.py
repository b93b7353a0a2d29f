"""Groups exact and near-duplicate texts, which would leak if they were in different splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, pairwise

import numpy as np
from numpy import ndarray
lazy import pandas as pd

from pipeline.data.token_sequences import TokenSequences, encode_tokens
from pipeline.data.tokens import TOKENISERS
lazy from pipeline.kernels import near_duplicates

_LINK_OR_MENTION = re.compile(
    r"(?:https?://|www\.|pic\.twitter\.com/)[!-~]+|(?<![\w.+-])[\w.+-]{0,64}@\w[\w.-]*", re.I
)
# A group is a class's template with this many distinct texts, and over this share of the class.
TEMPLATE_THRESHOLDS = ((5, 0.5), (10, 0.2))
# It is also a template if it has this many, and under this share of them have its majority label.
MIN_MIXED_TEMPLATE_SIZE = 10
MIN_COPY_AGREEMENT = 0.8
WORD, NUMBER, PUNCTUATION = range(3)  # token types, from most to least informative


def _assign_group_ids(keys: Iterable[bytes]) -> ndarray:
    """Return an id per key, equal for equal keys, from 0 in order of first occurrence."""
    id_by_key: dict[bytes, int] = defaultdict(count().__next__)
    return np.fromiter(map(id_by_key.__getitem__, keys), np.int64)


def group_exact_duplicates(texts: TokenSequences) -> ndarray:
    """Return a group id per text, equal for texts with the same tokens."""
    data = texts.tokens.tobytes()
    item_bytes = texts.tokens.itemsize
    byte_offsets = (item_bytes * texts.offsets).tolist()
    return _assign_group_ids(data[start:end] for start, end in pairwise(byte_offsets))


def group_near_duplicates(texts: Sequence[str], exact_ids: ndarray, labels: ndarray) -> ndarray:
    """Return a group id per text: equal for copies of one text, but not for a template's instances.

    Args:
        texts: The raw texts.
        exact_ids: Equal for texts with the same tokens.
        labels: The class index of each text, or -1 where it must not be used, as for a test row.
    """
    normalized_texts = _normalize_texts(texts)
    group_ids = _group_by_shared_information(normalized_texts)
    # Within a template its fixed words carry no information, so only real copies match again.
    template_rows = np.flatnonzero(_find_template_rows(group_ids, exact_ids, labels))
    tokenize = TOKENISERS["unicode"]
    for rows in pd.Series(template_rows).groupby(group_ids[template_rows]).agg(list):
        instances, _ = encode_tokens(tokenize(texts[row]) for row in rows)
        group_ids[rows] = np.array(rows)[_group_by_shared_information(instances)]
    is_template = _find_template_rows(group_ids, exact_ids, labels)
    return np.where(is_template, len(texts) + exact_ids, group_ids)


def _group_by_shared_information(texts: TokenSequences) -> ndarray:
    """Return, for each text, the index of the first text in its group."""
    exact_ids = group_exact_duplicates(texts)
    first_rows = np.unique(exact_ids, return_index=True)[1]
    is_first = np.zeros(len(exact_ids), bool)
    is_first[first_rows] = True
    tokens = texts.tokens[np.repeat(is_first, texts.lengths)]
    offsets = np.append(0, texts.lengths[is_first].cumsum())

    document_counts = near_duplicates.count_documents(tokens, offsets, tokens.max(initial=0) + 1)
    idf = np.log(len(first_rows) / document_counts.clip(min=1))
    keys = np.sort(near_duplicates.compute_blocking_keys(tokens, offsets))
    roots = near_duplicates.merge_candidates(tokens, offsets, keys, idf)
    group_ids: ndarray = first_rows[roots[exact_ids]]
    return group_ids


def _find_template_rows(group_ids: ndarray, exact_ids: ndarray, labels: ndarray) -> ndarray:
    """Return a mask of the rows whose group is a template, which new data would repeat too."""
    rows = pd.DataFrame({"group": group_ids, "text": exact_ids, "label": labels})
    distinct = rows[labels >= 0].drop_duplicates("text")
    counts = distinct.groupby(["group", "label"]).size()
    class_shares = counts / counts.groupby("label").transform("sum")
    group_sizes = counts.groupby("group").transform("sum")
    agreement = counts.groupby("group").transform("max") / group_sizes
    is_template = (group_sizes >= MIN_MIXED_TEMPLATE_SIZE) & (agreement < MIN_COPY_AGREEMENT)
    for min_count, min_share in TEMPLATE_THRESHOLDS:
        is_template |= (counts >= min_count) & (class_shares > min_share)
    return np.isin(group_ids, counts.index[is_template].get_level_values("group"))


def _normalize_texts(texts: Sequence[str]) -> TokenSequences:
    """Tokenize `texts` without links, mentions, numbers and punctuation.

    Numbers stay if a text has at least as many as words; anything stays if it has nothing else.
    """
    tokenize = TOKENISERS["unicode"]
    encoded, words = encode_tokens(
        tokenize(_remove_links_and_mentions(text)) or tokenize(text) for text in texts
    )
    token_types = np.array([WORD, *map(_classify_token, words)], np.int8)[encoded.tokens]

    def count_per_text(token_mask: ndarray) -> ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(token_mask), encoded.offsets))

    word_counts = count_per_text(token_types == WORD)
    number_counts = count_per_text(token_types == NUMBER)
    max_token_types = np.select(
        [word_counts > number_counts, number_counts > 0], [WORD, NUMBER], PUNCTUATION
    )
    is_kept = token_types <= np.repeat(max_token_types.astype(np.int8), encoded.lengths)
    return TokenSequences(encoded.tokens[is_kept], np.append(0, count_per_text(is_kept).cumsum()))


def _remove_links_and_mentions(text: str) -> str:
    may_match = "@" in text or "/" in text or "ww." in text
    return _LINK_OR_MENTION.sub(" ", text) if may_match else text


def _classify_token(token: str) -> int:
    """Return `WORD`, `NUMBER` or `PUNCTUATION`. An emoji is a word."""
    if token.isdigit():
        return NUMBER
    is_ascii_or_punctuation = token.isascii() or unicodedata.category(token[0]).startswith("P")
    return (
        PUNCTUATION if len(token) == 1 and is_ascii_or_punctuation and not token.isalpha() else WORD
    )
