"""Detects a file's character encoding and decodes it."""

import codecs
import io
from pathlib import Path
from typing import TextIO

import chardet

from pipeline.common.errors import UserError

MIN_CONFIDENCE = 0.2  # of chardet, in any legacy encoding except cp1252


def open_text(
    data: bytes, path: Path, requested_encoding: str | None, min_confidence: float = MIN_CONFIDENCE
) -> tuple[TextIO, list[str]]:
    """Open `data` as text, after checking that all of it decodes.

    Args:
        data: The file's content.
        path: For messages.
        requested_encoding: The value of `--encoding`, or None to detect the encoding.
        min_confidence: Below it, a detected legacy encoding is refused.

    Returns:
        The text stream, and a list with a note if a legacy encoding was detected.
    """
    if requested_encoding:
        encoding_name, confidence = requested_encoding, 1.0
    else:
        encoding_name, confidence = _detect_encoding(data)
    notes = []
    try:
        encoding = codecs.lookup(encoding_name).name
        is_guess = not (requested_encoding or encoding.startswith("utf") or data.isascii())
        if is_guess:
            _reject_mixed_encodings(data, encoding, path)
            if encoding != "cp1252" and confidence < min_confidence:
                raise UserError(
                    f"{path} is not UTF-8, and has too little text to identify its encoding; name "
                    "it, as in --encoding cp1252 for Western Windows, or save the file as UTF-8"
                )
            notes.append(
                f"{path.name} is read as {encoding}; if that is wrong, give its --encoding"
            )
        data.decode(encoding)
    except LookupError as error:
        raise UserError(f"--encoding: {error}") from error
    except UnicodeDecodeError as error:
        line_number = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise UserError(
            f"{path}, line {line_number}: not {encoding} text; the file may be damaged, "
            "mix encodings, or need another --encoding"
        ) from error
    if encoding == "utf-8":
        encoding = "utf-8-sig"  # drops a byte-order mark
    return io.TextIOWrapper(io.BytesIO(data), encoding, newline=""), notes


def _detect_encoding(data: bytes) -> tuple[str, float]:
    """Return the most probable encoding of `data`, and chardet's confidence from 0 to 1."""
    # UTF-7 and HZ consist of ASCII, so a single unusual text in an ASCII file would match them.
    detection = chardet.detect(
        data, exclude_encodings=["utf-7", "hz"], prefer_superset=True, max_bytes=len(data) + 1
    )
    return detection["encoding"] or "utf-8", detection["confidence"]


def _reject_mixed_encodings(data: bytes, encoding: str, path: Path) -> None:
    """Raise if `data` mixes UTF-8 lines with others, which would split a label into two classes."""
    utf8_lines = {}
    legacy_lines = {}
    for line_number, line in enumerate(data.splitlines(), 1):
        if not line.isascii():
            try:
                utf8_lines[line_number] = line.decode()
            except UnicodeDecodeError:
                legacy_lines[line_number] = line.decode(encoding, "replace")
    if not legacy_lines:
        return
    # A short line can be valid UTF-8 by chance, but it then has letters that no other line has.
    shared_characters = set("".join(utf8_lines.values())) & set("".join(legacy_lines.values()))
    if len(utf8_lines) > len(legacy_lines) / 4 or not "".join(shared_characters).isascii():
        raise UserError(
            f"{path} mixes encodings: line {min(legacy_lines)} is not UTF-8, "
            f"but line {min(utf8_lines)} is; save it all as UTF-8"
        )
