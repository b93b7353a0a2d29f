"""A generated corpus and word vectors, for the demo and the tests."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pipeline.data.dataset import TEST, TRAIN
from pipeline.data.raw_dataset import RawRow

TOPICS = ("food", "sport", "travel")
WORDS_PER_TOPIC = 60  # the number of words per topic, and of filler words


def generate_corpus(row_count: int, test_row_count: int = 0) -> Iterator[RawRow]:
    """Yield `row_count` labelled texts, of which the first `test_row_count` are test rows.

    A text is mostly filler words, with some words of its topic and fewer of a random topic.
    """
    generator = np.random.default_rng(row_count)
    for row in range(row_count):
        topic = TOPICS[row % len(TOPICS)]
        stems = generator.choice(
            [topic, *TOPICS, "word"], generator.integers(3, 20), p=[0.25, 0.05, 0.05, 0.05, 0.6]
        )
        text = " ".join(f"{stem}{generator.integers(WORDS_PER_TOPIC)}" for stem in stems)
        yield text, topic, TEST if row < test_row_count else TRAIN


def generate_vectors() -> dict[str, ndarray]:
    """Return a 32-dimensional vector per word, clustered by topic."""
    generator = np.random.default_rng(0)
    centres = {stem: generator.uniform(-0.3, 0.3, 32) for stem in (*TOPICS, "word")}
    return {
        f"{stem}{number}": centre + generator.uniform(-0.3, 0.3, 32)
        for stem, centre in centres.items()
        for number in range(WORDS_PER_TOPIC)
    }
