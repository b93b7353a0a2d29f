"""Tables with a 0/1 column per label."""

from collections.abc import Sequence

from pipeline.io.labels import normalize_label

_VALUE_BY_KEY = dict.fromkeys(("1", "1,0", "true", "yes", "y", "x", "wahr", "vrai"), True)
_VALUE_BY_KEY |= dict.fromkeys(("0", "0,0", "false", "no", "n", "", "falsch", "faux"), False)
MAX_STRAY_VALUE_COUNT = 2  # distinct, in under half of a column; such a cell then gets an error


def parse_indicator(cell: str) -> bool | None:
    """Return whether `cell` says that its column's label applies, or None if it says neither."""
    return _VALUE_BY_KEY.get(normalize_label(cell))


def find_indicator_columns(rows: Sequence[Sequence[str]], indices: Sequence[int]) -> list[int]:
    """Return those of the columns `indices` that hold 0 or 1, or none if fewer than two do.

    Empty columns are then included, since a rare label may first occur after `rows`.
    """
    indicator_indices = []
    empty_indices = []
    for index in indices:
        cells = [row[index] for row in rows if index < len(row) and row[index].strip()]
        stray_cells = [cell for cell in cells if parse_indicator(cell) is None]
        if not cells:
            empty_indices.append(index)
        elif 2 * len(stray_cells) < len(cells) and len(set(stray_cells)) <= MAX_STRAY_VALUE_COUNT:
            indicator_indices.append(index)
    return sorted(indicator_indices + empty_indices) if len(indicator_indices) > 1 else []
