"""Parses CoNLL and CoNLL-U: a line per token, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pipeline.common.errors import UserError
from pipeline.tasks.tagging.schemes import is_entity_tag

CONLLU_COLUMNS = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC".split()
_DOCUMENT_START = re.compile(r"-DOCSTART-|#\s*(newdoc|begin document)\b")
_METADATA = re.compile(r"#\s*(newpar\b|[\w.\[\]-]+ = )")
_MULTIWORD_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_HEADER_NAMES = {"token", "tokens", "word", "words", "form", "text"}


class ConllSentence(NamedTuple):
    line: int  # of its first token
    columns: list[list[str]]  # a value per token in each
    document: int  # the number of document markers above it


class ConllFile(NamedTuple):
    sentences: list[ConllSentence]
    column_names: list[str]
    token_index: int  # of the column
    tag_index: int  # equals `token_index` if there is only one column


def split_fields(line: str) -> list[str]:
    """Return the fields of `line`, which tabs separate if it has any, and else spaces."""
    line = line.rstrip("\r\n\t ")
    if "\t" in line:
        return [field.strip(" ") for field in line.split("\t")]
    return [field for field in line.split(" ") if field]


def is_token_line(line: str) -> bool:
    """Return whether `line` is neither blank, nor a document marker, nor possibly a comment."""
    return bool(line.strip()) and not line.startswith(("#", "-DOCSTART-"))


def parse_conll(lines: Sequence[str], file_name: str) -> ConllFile:
    """Return the sentences of a file, and which of its columns hold the tokens and the tags."""
    field_counts = Counter(len(split_fields(line)) for line in lines if is_token_line(line))
    if not field_counts:
        raise UserError(f"{file_name} has no tokens")
    ((column_count, _),) = field_counts.most_common(1)
    sentences = list(_generate_sentences(lines, column_count, file_name))
    has_ids = column_count > 1 and all(
        sentence.columns[0][0] in ("0", "1") and all(map(str.isdecimal, sentence.columns[0]))
        for sentence in sentences
    )
    if has_ids and column_count == len(CONLLU_COLUMNS):
        return ConllFile(sentences, CONLLU_COLUMNS, token_index=1, tag_index=3)

    token_index = int(has_ids)
    tag_index = column_count - 1
    if has_ids:  # such files may end in nested entities or notes
        indices = (i for i in range(2, column_count) if _has_entity_tags(sentences, i))
        tag_index = next(indices, tag_index)
    names = [f"column_{number}" for number in range(1, column_count + 1)]
    names[tag_index] = "tags"
    names[token_index] = "tokens"
    return ConllFile(sentences, names, token_index, tag_index)


def _has_entity_tags(sentences: Iterable[ConllSentence], index: int) -> bool:
    return all(
        map(is_entity_tag, {tag for sentence in sentences for tag in sentence.columns[index]})
    )


def _generate_sentences(
    lines: Sequence[str], column_count: int, file_name: str
) -> Iterator[ConllSentence]:
    rows: list[list[str]] = []
    first_line = document = 0
    for number, line in enumerate([*lines, ""], 1):
        fields = split_fields(line)
        is_document_start = bool(_DOCUMENT_START.match(line))
        if is_document_start or not line.strip():
            if rows:
                yield ConllSentence(first_line, list(map(list, zip(*rows, strict=True))), document)
            rows = []
            document += is_document_start
            continue
        is_ragged = len(fields) != column_count
        if not rows and line.startswith("#") and (is_ragged or _METADATA.match(line)):
            continue
        if is_ragged:
            raise UserError(
                f"{file_name}, line {number}: {len(fields)} field(s) where the other lines have "
                f"{column_count}: {line.strip()[:60]!r}"
            )
        is_header = number == 1 and _is_header(fields, lines)
        is_extra_node = column_count == len(CONLLU_COLUMNS) and _MULTIWORD_OR_EMPTY_NODE.fullmatch(
            fields[0]
        )
        if not is_header and not is_extra_node:
            first_line = first_line if rows else number
            rows.append(fields)


def _is_header(fields: list[str], lines: Sequence[str]) -> bool:
    """Return whether the first line, with `fields`, names a column of tokens and has no tag."""
    if fields[0].lower() not in _HEADER_NAMES or len(fields) == 1 or is_entity_tag(fields[-1]):
        return False
    return all(split_fields(line)[-1:] != fields[-1:] for line in lines[1:])
