"""Selects the reader for a file by its suffix and content."""

import gzip
import zlib
from pathlib import Path

from pipeline.common.errors import UserError
from pipeline.io.column_selection import ColumnSelection
from pipeline.io.encoding import MIN_CONFIDENCE, open_text
from pipeline.io.raw_table import MAX_BYTES, RawTable, check_size
from pipeline.io.readers import conll, delimited, json_rows, lines, parquet, workbook

FORMATS = "CSV, TSV, JSON, JSON Lines, fastText, CoNLL, Parquet, xlsx, xls or ods, plain or gzipped"
_UNSUPPORTED_SUFFIXES = (".numbers", ".zip", ".tar", ".bz2", ".xz", ".zst", ".pdf", ".docx", ".pkl")


def read_raw_table(
    path: Path,
    encoding: str | None,
    selection: ColumnSelection,
    min_confidence: float = MIN_CONFIDENCE,
) -> RawTable:
    """Open the file at `path`, which may be gzipped, with the reader for its format.

    Args:
        path: A file in one of `FORMATS`.
        encoding: The encoding of a text format, or None to detect it.
        selection: The requested columns, which help to detect the separator and the sheet.
        min_confidence: Below it, a detected legacy encoding is refused.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.is_file():
        raise UserError(f"{path}: {'not a regular' if path.exists() else 'no such'} file")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise UserError(f"{path}: cannot read {suffix}; use {FORMATS}")
    data = _read_decompressed_bytes(path)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return workbook.read_workbook(data, path, selection)
    if selection.sheet is not None:
        raise UserError(f"{path} is not a workbook, so it has no sheet {selection.sheet!r}")
    if suffix in (".parquet", ".pq"):
        return parquet.read_parquet(data, path)

    file, notes = open_text(data, path, encoding, min_confidence)
    prefix = "".join(file.read(1000).split())
    file.seek(0)
    if "\0" in prefix[:4]:
        raise UserError(f"{path} is binary, not text; use {FORMATS}")
    if suffix in (".jsonl", ".ndjson", ".json") or prefix.startswith(('{"', '[{"')):
        raw_table = json_rows.read_json(file, path, selection)
    elif conll.is_conll(file, suffix, selection):
        raw_table = conll.read_conll(file, path)
    elif lines.is_fasttext(file, suffix, selection):
        raw_table = lines.read_fasttext(file)
    elif suffix == ".txt" and lines.is_plain_text(file, selection):
        raw_table = lines.read_texts(file)
    else:
        raw_table = delimited.read_delimited(file, path, suffix, selection)
    raw_table.notes += notes
    return raw_table


def _read_decompressed_bytes(path: Path) -> bytes:
    check_size(path.stat().st_size, path)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            check_size(file.seek(MAX_BYTES + 1), path)  # measured before it is loaded
            file.rewind()
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a gzip file, or is damaged") from error
