"""Encodes each word of texts that are already tokenized, as the mean of its pieces' states."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pipeline.common.errors import UserError
from pipeline.data.corpus import Corpus
from pipeline.data.token_sequences import TokenSequences
from pipeline.features.encoder.batching import BatchEncoder, EncodedBatch
from pipeline.features.encoder.config import PinnedEncoder
from pipeline.features.encoder.frozen import encode_through_cache

MAX_PIECES_PER_WORD = 8  # the rest of a link or a long number says little
MAX_WINDOW_PIECES = 256  # attention's cost grows quadratically
_MAX_FLOAT16 = float(np.finfo(np.float16).max)


class Window(NamedTuple):
    """Words of one text that are encoded together. All but the `kept` ones are context."""

    text_index: int
    words: range
    kept: range


def encode_words(encoder: PinnedEncoder, depths: Sequence[float], corpus: Corpus) -> ndarray:
    """Return float16 states (word, dimension) of all texts' words, with the layers side by side."""
    generate = partial(_generate_states, depths=depths)
    entries = encode_through_cache(encoder, corpus, generate, f" words {list(depths)}", "<f2")
    word_count = len(corpus.tokenized[0].tokens)
    return np.concatenate([entry.vector for entry in entries]).reshape(word_count, -1)


def _generate_states(
    encoder: BatchEncoder, texts: Sequence[str], show_progress: bool, depths: Sequence[float]
) -> Iterator[EncodedBatch]:
    """Yield the flattened states of texts, as soon as all their windows are encoded."""
    if encoder.is_bag_of_tokens:
        raise UserError("token labelling needs a transformer as --encoder, not static embeddings")
    words_by_text = [text.split(" ") for text in texts]
    head, pieces_by_word, tail = _split_into_pieces(encoder, list(set(chain(*words_by_text))))
    capacity = int(min(encoder.max_token_count, MAX_WINDOW_PIECES)) - len(head) - len(tail)
    pieces = [[pieces_by_word[word] for word in words] for words in words_by_text]
    windows = [
        Window(index, words, kept)
        for index, text_pieces in enumerate(pieces)
        for words, kept in split_into_windows(list(map(len, text_pieces)), capacity)
    ]
    tokens = TokenSequences.from_token_ids(
        chain(head, *pieces[index][words.start : words.stop], tail) for index, words, _ in windows
    )
    remaining_counts = np.bincount([window.text_index for window in windows])
    parts: dict[int, dict[int, ndarray]] = {}  # by text, and by first kept word
    compute = partial(encoder.compute_hidden_states, depths=depths)
    title = f"encoding the tokens of {len(texts):,} texts" if show_progress else None
    for window_indices, batch_states in encoder.run_batches(tokens, compute, title):
        finished = []
        for window_index, states in zip(window_indices, batch_states, strict=True):
            index, words, kept = windows[window_index]
            lengths = np.array([len(pieces[index][word]) for word in words])
            sums = np.add.reduceat(states[len(head) :][: lengths.sum()], lengths.cumsum() - lengths)
            means = (sums / lengths[:, None])[kept.start - words.start :][: len(kept)]
            parts.setdefault(index, {})[kept.start] = means.clip(-_MAX_FLOAT16, _MAX_FLOAT16)
            remaining_counts[index] -= 1
            if remaining_counts[index] == 0:
                finished.append(index)
        vectors = [
            np.concatenate(
                [part for _, part in sorted(parts.pop(index).items())], None, dtype="<f2"
            )
            for index in finished
        ]
        yield EncodedBatch(finished, vectors, [False] * len(finished))


def _split_into_pieces(
    encoder: BatchEncoder, words: list[str]
) -> tuple[list[int], dict[str, list[int]], list[int]]:
    """Return the ids that start every text, each word's ids, and the ids that end every text."""
    once, twice = encoder.tokenize_plain([" a", " a a"], 99)
    word_end = next((i for i, token_id in enumerate(once) if token_id != twice[i]), len(once))
    word_start = word_end - (len(twice) - len(once))
    head, placeholder, tail = once[:word_start], once[word_start:word_end], once[word_end:]
    texts = [" " + word[:100].encode(errors="replace").decode() for word in words]
    all_ids = encoder.tokenize_plain(texts, len(head) + MAX_PIECES_PER_WORD + len(tail))
    # The tokenizer drops some words, such as a control character.
    pieces = (ids[len(head) : len(ids) - len(tail)] or placeholder for ids in all_ids)
    return head, dict(zip(words, pieces, strict=True)), tail


def split_into_windows(lengths: Sequence[int], capacity: int) -> Iterator[tuple[range, range]]:
    """Yield ranges of words with at most `capacity` pieces, and the part of each to keep.

    The kept parts cover every word once, and have an eighth of a window as context on each side.

    Args:
        lengths: The number of pieces of each word.
        capacity: At least the largest of `lengths`.
    """
    offsets = np.append(0, np.cumsum(lengths))
    margin = min(capacity // 8, capacity - max(lengths))
    kept_start = 0
    while kept_start < len(lengths):
        start = int(np.searchsorted(offsets, offsets[kept_start] - margin))
        end = int(np.searchsorted(offsets, offsets[start] + capacity, "right")) - 1
        kept_end = end
        if end < len(lengths):
            kept_end = int(np.searchsorted(offsets, offsets[end] - margin, "right")) - 1
            kept_end = max(kept_end, kept_start + 1)
        yield range(start, end), range(kept_start, kept_end)
        kept_start = kept_end
