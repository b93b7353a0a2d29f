"""Reads word vectors in one pass, keeping only the words that are needed."""

import glob
import gzip
import re
import zipfile
from collections.abc import Container, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import numpy as np
from numpy import ndarray

from pipeline.common.errors import UserError
lazy from pipeline.data.gensim_process import convert_with_gensim

_BLOCK_BYTES = 1 << 20
_FASTTEXT_MAGIC = b"\xba\x16\x4f\x2f"
_PICKLE_MAGIC = b"\x80"
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def list_spellings(word: str) -> tuple[str, ...]:
    """Return the spellings under which `word` is looked up, in order of preference."""
    return word, word.capitalize(), word.upper()


def read_vectors(path: Path, requested_words: set[str]) -> dict[str, ndarray]:
    """Return the vector of each of `requested_words` that the file at `path` has.

    The file is word2vec (binary or text), GloVe or fastText .vec, each plain, .gz or alone in a
    .zip; or a model that gensim or fastText saved.
    """
    # Compared as bytes, since word2vec files have words cut inside a UTF-8 character.
    encoded_words = {word.encode() for word in requested_words}
    vectors: dict[str, ndarray] = {}
    try:
        with _open_decompressed(path) as file:
            is_saved_model = file.read(4).startswith((_FASTTEXT_MAGIC, _PICKLE_MAGIC))
            file.seek(0)
            if is_saved_model:
                entries = _read_saved_model(path, requested_words)
            else:
                entries = _read_entries(file, encoded_words)
            for word, vector in entries:
                if not np.isfinite(vector).all():
                    raise ValueError(f"the vector of {word!r} is not finite")
                vectors.setdefault(word.decode(), vector)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise UserError(f"vectors.source: cannot read {path} as word vectors: {error}") from error
    return vectors


def _open_decompressed(path: Path) -> IO[bytes]:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            files = [member for member in archive.infolist() if member.file_size > 0]
            if len(files) != 1:
                raise ValueError(f"it holds {len(files)} files, not 1; unpack the one to use")
            return archive.open(files[0])
    if path.suffix == ".gz":
        return cast(IO[bytes], gzip.open(path))
    return path.open("rb")


def list_vector_files(path: Path) -> list[Path]:
    """Return `path`, if it is a file, and the arrays that gensim saves beside a large model."""
    if not path.is_file():
        return []
    return [path, *sorted(path.parent.glob(f"{glob.escape(path.name)}.*.np[yz]"))]


def _read_saved_model(path: Path, words: set[str]) -> Iterator[tuple[bytes, ndarray]]:
    """Yield (word, vector) from a gensim or fastText model, converted in a subprocess."""
    with TemporaryDirectory() as directory:
        converted_path = Path(directory, "vectors.bin")
        convert_with_gensim(path, words, converted_path)
        with converted_path.open("rb") as file:
            word_count, dimension_count = map(int, file.readline().split())
            yield from _read_binary_entries(
                file, dimension_count, {word.encode() for word in words}, word_count
            )


def _read_entries(
    file: IO[bytes], requested_words: Container[bytes]
) -> Iterator[tuple[bytes, ndarray]]:
    """Detect the format of `file`, and iterate over (word, vector) of the requested words."""
    first_line = file.readline(_BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf")
    fields = first_line.split()
    if len(fields) != 2 or not all(field.isdigit() for field in fields):  # GloVe: no header
        return _read_text_entries(chain([first_line], file), len(fields) - 1, requested_words, None)
    word_count, dimension_count = map(int, fields)
    is_binary = _CONTROL_BYTE.search(file.read(4096)) is not None
    file.seek(0)
    file.readline()
    if is_binary:
        return _read_binary_entries(file, dimension_count, requested_words, word_count)
    return _read_text_entries(file, dimension_count, requested_words, word_count)


def _read_text_entries(
    lines: Iterator[bytes],
    dimension_count: int,
    requested_words: Container[bytes],
    expected_count: int | None,
) -> Iterator[tuple[bytes, ndarray]]:
    """Parse "<word> <values>" lines. `expected_count` is the word count of the header, if any."""
    entry_count = 0
    for entry_count, line in enumerate(lines, 1):
        word, _, rest = line.partition(b" ")
        if word in requested_words:
            values = rest.split()
            if len(values) < dimension_count:
                raise ValueError(
                    f"entry {entry_count} has {len(values)} values, not {dimension_count}"
                )
            if len(values) == dimension_count:  # more: a GloVe word with spaces in it
                yield word, np.array(values, np.float32)
    if expected_count and entry_count < expected_count:
        raise ValueError(f"it ends after {entry_count} of {expected_count} words")


def _read_binary_entries(
    file: IO[bytes], dimension_count: int, requested_words: Container[bytes], expected_count: int
) -> Iterator[tuple[bytes, ndarray]]:
    """Parse `expected_count` entries, each a word, a space and little-endian float32 values."""
    vector_bytes = 4 * dimension_count
    block = b""
    start = 0
    for entry_count in range(expected_count):
        space_index = block.find(b" ", start)
        while space_index < 0 or space_index + 1 + vector_bytes > len(block):
            next_block = file.read(_BLOCK_BYTES)
            if not next_block:
                raise ValueError(f"it ends after {entry_count} of {expected_count} words")
            block = block[start:] + next_block
            start = 0
            space_index = block.find(b" ")
        word = block[start:space_index].lstrip(b"\n")
        start = space_index + 1 + vector_bytes
        if word in requested_words:
            yield word, np.frombuffer(block, "<f4", dimension_count, space_index + 1).copy()


def build_embedding_matrix(
    words: list[str], vectors: dict[str, ndarray], scale: float
) -> tuple[ndarray, ndarray]:
    """Return the embedding of each token id, and a mask of the ids that have a pretrained vector.

    Row n of the matrix is `scale` times the vector of `words[n - 1]`, or uniform in ±0.25 if
    `vectors` has no spelling of that word. Row 0 is zero.
    """
    dimension_count = len(next(iter(vectors.values())))
    matrix = (
        np.random.default_rng(0).random((len(words) + 1, dimension_count), np.float32) / 2 - 0.25
    )
    matrix[0] = 0
    is_pretrained = np.zeros(len(matrix), bool)
    for token_id, word in enumerate(words, 1):
        spelling = next((form for form in list_spellings(word) if form in vectors), None)
        if spelling:
            matrix[token_id] = scale * vectors[spelling]
            is_pretrained[token_id] = True
    return matrix, is_pretrained
