"""Bounds the memory of prediction."""

from collections.abc import Callable, Iterable, Iterator

MAX_CHUNK_SIZE = 1_000_000  # characters, plus four per output value


def split_into_chunks[Row](
    rows: Iterable[Row], count_characters: Callable[[Row], int], output_column_count: int
) -> Iterator[list[Row]]:
    """Yield lists of consecutive rows, of bounded size whatever the texts' lengths."""
    chunk = []
    size = 0
    for row in rows:
        chunk.append(row)
        size += count_characters(row) + 4 * output_column_count
        if size > MAX_CHUNK_SIZE:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk
