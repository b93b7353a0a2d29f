"""Groups texts that share most of their information, in time linear in the number of tokens.

A token's information is its inverse document frequency, so a signature or a template's fixed
words count for little. Texts are given as `tokens` with `offsets`, as in `TokenSequences`.
"""

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import kernel

MAX_KEYS_PER_TEXT = 8
MAX_CANDIDATES_PER_KEY = 4  # bounds the time on repetitive corpora
# Shares of a text's information; `compute_required_information` has the rule.
CONTAINED_SHARE = 0.85
OVERLAP_SHARE = 0.7
LARGER_TEXT_SHARE = 0.6
ROOT_MATCH_FACTOR = 0.6  # two groups' first texts must nearly match too, so groups do not chain
TEXT_INDEX_BITS = 28
BIGRAM_FILTER_BITS = 22


@kernel
def _hash_bigram(text: ndarray, position: int) -> np.uint64:
    """Hash the tokens before and at `position`. The text's start and end count as token 0."""
    left = text[position - 1] if position > 0 else 0
    right = text[position] if position < len(text) else 0
    key = (np.uint64(left) << np.uint64(32) | np.uint64(right)) * np.uint64(0x9E3779B97F4A7C15)
    hashed: np.uint64 = (key ^ key >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return hashed


@kernel
def count_documents(tokens: ndarray, offsets: ndarray, vocabulary_size: int) -> ndarray:
    """Return, for each token id, how many texts contain it."""
    document_counts = np.zeros(vocabulary_size, np.int64)
    last_text = np.full(vocabulary_size, -1)
    for index in range(len(offsets) - 1):
        for token in tokens[offsets[index] : offsets[index + 1]]:
            if last_text[token] != index:
                last_text[token] = index
                document_counts[token] += 1
    return document_counts


@kernel
def _insert_sorted(values: ndarray, count: int, value: np.uint64) -> int:
    """Insert `value` into the ascending `values[:count]` unless it is there; return the count."""
    position = count
    while position > 0 and values[position - 1] > value:
        position -= 1
    if position > 0 and values[position - 1] == value:
        return count
    for shifted_position in range(count, position, -1):
        values[shifted_position] = values[shifted_position - 1]
    values[position] = value
    return count + 1


@kernel
def compute_blocking_keys(tokens: ndarray, offsets: ndarray) -> ndarray:
    """Return a key for each text's rarest bigrams among those that occur more than once.

    A key has the bigram's hash in its high bits and the text's index in its low bits.
    """
    text_count = len(offsets) - 1
    table_bits = int(np.log2(len(tokens) + text_count + 1)) + 3
    shift = np.uint64(64 - table_bits)
    bigram_counts = np.zeros(1 << table_bits, np.uint8)  # by hash; saturates
    for index in range(text_count):
        text = tokens[offsets[index] : offsets[index + 1]]
        for position in range(len(text) + 1):
            slot = _hash_bigram(text, position) >> shift
            bigram_counts[slot] = min(bigram_counts[slot] + 1, 255)

    keys = np.empty(text_count * MAX_KEYS_PER_TEXT, np.uint64)
    key_count = 0
    ranks = np.empty(MAX_KEYS_PER_TEXT + 1, np.uint64)  # ascending: the count, then the hash
    for index in range(text_count):
        text = tokens[offsets[index] : offsets[index + 1]]
        rank_count = 0
        for position in range(len(text) + 1):
            bigram = _hash_bigram(text, position)
            frequency = np.uint64(bigram_counts[bigram >> shift])
            if frequency > 1:
                rank = frequency << np.uint64(56) | bigram >> np.uint64(8)
                rank_count = min(_insert_sorted(ranks, rank_count, rank), MAX_KEYS_PER_TEXT)
        for rank in ranks[:rank_count]:
            keys[key_count] = rank << np.uint64(TEXT_INDEX_BITS) | np.uint64(index)
            key_count += 1
    return keys[:key_count]


@kernel
def compute_shared_information(
    first: ndarray, second: ndarray, idf: ndarray, bigram_filter: ndarray
) -> float:
    """Sum `idf` over the tokens of `first` that are in a bigram which `second` has too.

    `bigram_filter` is scratch space of 2**BIGRAM_FILTER_BITS booleans, all False before and after.
    """
    shift = np.uint64(64 - BIGRAM_FILTER_BITS)
    for position in range(len(second) + 1):
        bigram_filter[_hash_bigram(second, position) >> shift] = True
    information = 0.0
    is_left_shared = bigram_filter[_hash_bigram(first, 0) >> shift]
    for position in range(len(first)):
        is_right_shared = bigram_filter[_hash_bigram(first, position + 1) >> shift]
        if is_left_shared or is_right_shared:
            information += idf[first[position]]
        is_left_shared = is_right_shared
    for position in range(len(second) + 1):
        bigram_filter[_hash_bigram(second, position) >> shift] = False
    return information


@kernel
def compute_required_information(smaller: float, larger: float, chance_level: float) -> float:
    """Return how much information two texts with these totals must share to match.

    Either the smaller text is contained in the larger one, and is most of it or is too specific for
    chance; or they overlap in a passage that is twice as specific.
    """
    if_contained = max(CONTAINED_SHARE * smaller, min(LARGER_TEXT_SHARE * larger, chance_level))
    if_overlapping = max(OVERLAP_SHARE * smaller, 2 * chance_level)
    return min(if_contained, if_overlapping)


@kernel
def _find_root(parents: ndarray, index: int) -> int:
    """Return the root of `index` in the union-find forest `parents`, halving its path."""
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@kernel
def merge_candidates(
    tokens: ndarray, offsets: ndarray, sorted_keys: ndarray, idf: ndarray
) -> ndarray:
    """Return, for each text, the index of the first text in its group of near-duplicates.

    Only texts that share one of `sorted_keys`, from `compute_blocking_keys`, are compared. `idf` is
    indexed by token id.
    """
    text_count = len(offsets) - 1
    chance_level = 2 * np.log(text_count / 2)  # some of the pairs of texts share this much
    parents = np.arange(text_count)
    bigram_filter = np.zeros(1 << BIGRAM_FILTER_BITS, np.bool_)
    information = np.zeros(text_count)
    for index in range(text_count):
        for token in tokens[offsets[index] : offsets[index + 1]]:
            information[index] += idf[token]

    def is_match(first: int, second: int, factor: float) -> bool:
        if information[first] > information[second]:
            first, second = second, first
        required = factor * compute_required_information(
            information[first], information[second], chance_level
        )
        if information[first] < required or required <= 0:
            return False
        smaller = tokens[offsets[first] : offsets[first + 1]]
        larger = tokens[offsets[second] : offsets[second + 1]]
        return bool(compute_shared_information(smaller, larger, idf, bigram_filter) >= required)

    index_bits = np.uint64(TEXT_INDEX_BITS)
    index_mask = np.uint64(2**TEXT_INDEX_BITS - 1)
    for position in range(len(sorted_keys)):
        key = sorted_keys[position]
        for earlier_key in sorted_keys[max(position - MAX_CANDIDATES_PER_KEY, 0) : position]:
            if earlier_key >> index_bits != key >> index_bits:
                continue
            first = int(np.int64(earlier_key & index_mask))
            second = int(np.int64(key & index_mask))
            first_root = _find_root(parents, first)
            second_root = _find_root(parents, second)
            if first_root == second_root or not is_match(first, second, 1.0):
                continue
            if is_match(first_root, second_root, ROOT_MATCH_FACTOR):
                parents[max(first_root, second_root)] = min(first_root, second_root)
    for index in range(text_count):
        parents[index] = _find_root(parents, index)
    return parents
