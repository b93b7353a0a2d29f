# /// script
# requires-python = "==3.13.*"
# dependencies = ["gensim==4.4.0"]
# ///
"""Convert a model that gensim or fastText saved. gensim has no build for lossbench's Python.

Usage: SCRIPT MODEL_FILE OUTPUT_FILE, with a JSON list of words on standard input. OUTPUT_FILE
gets the vectors of those words in word2vec's binary format.
"""

import json
import sys
from pathlib import Path

from gensim.models import KeyedVectors, fasttext
from gensim.utils import SaveLoad
from smart_open import open as open_decompressed

PICKLE_MAGIC = b"\x80"


def load_vectors(path: Path) -> KeyedVectors:
    """Return the word vectors of a gensim pickle or of fastText's `.bin` file."""
    with open_decompressed(path, "rb") as file:
        is_pickle = file.read(1) == PICKLE_MAGIC
    if not is_pickle:
        return fasttext.load_facebook_vectors(str(path))
    model = SaveLoad.load(str(path), mmap=None if path.suffix == ".gz" else "r")
    return getattr(model, "wv", model)


def export_vectors(model_path: Path, words: list[str], output_path: Path) -> None:
    """Write the vectors of `words`. fastText composes one for any word from its n-grams."""
    vectors = load_vectors(model_path)
    matched_words = [word for word in words if word in vectors]
    with output_path.open("wb") as file:
        file.write(b"%d %d\n" % (len(matched_words), vectors.vector_size))
        for word in matched_words:
            file.write(word.encode() + b" " + vectors[word].astype("<f4").tobytes())


if __name__ == "__main__":
    export_vectors(Path(sys.argv[1]), json.load(sys.stdin), Path(sys.argv[2]))
