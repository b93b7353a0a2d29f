"""Concatenates a batch's texts, and reindexes their tokens by the batch's distinct words."""

import numpy as np
from numpy import ndarray

from pipeline.kernels.compilation import kernel


@kernel
def pack_batch(
    tokens: ndarray,
    offsets: ndarray,
    counts: ndarray,
    rows: ndarray,
    gap: int,
    slot_by_word: ndarray,
) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray]:
    """Pack the texts `rows` into one sequence.

    Args:
        tokens: The token ids of all texts, as in `TokenSequences`.
        offsets: The texts' boundaries in `tokens`.
        counts: A count per token for bags of words; otherwise empty.
        rows: The indices of the batch's texts.
        gap: The number of padding slots before each text and after the last.
        slot_by_word: Scratch space with an element per token id, all 0 before and after.

    Returns:
        `words`, the distinct token ids in ascending order; `slots`, the packed tokens as indices
        into `words`, with `len(words)` for padding; each text's start and exclusive end in `slots`;
        and the count of each slot, which is empty if `counts` is.
    """
    lengths = offsets[rows + 1] - offsets[rows]
    ends = np.cumsum(lengths + gap)
    starts = ends - lengths
    for row in rows:
        for word in tokens[offsets[row] : offsets[row + 1]]:
            slot_by_word[word] = 1
    words = np.empty(min(lengths.sum(), len(slot_by_word)) + 1, np.int64)
    word_count = 0
    for word in range(len(slot_by_word)):
        words[word_count] = word
        word_count += slot_by_word[word]
    words = words[:word_count]
    for slot in range(word_count):
        slot_by_word[words[slot]] = slot
    slots = np.full(ends[-1] + gap, word_count, np.uint32)
    packed_counts = np.zeros(len(slots) if len(counts) else 0, np.float32)
    for text, row in enumerate(rows):
        for position in range(lengths[text]):
            slots[starts[text] + position] = slot_by_word[tokens[offsets[row] + position]]
            if len(counts):
                packed_counts[starts[text] + position] = counts[offsets[row] + position]
    slot_by_word[words] = 0
    return words, slots, starts, ends, packed_counts
