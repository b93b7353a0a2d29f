"""Parsers for the public corpora. An archive and its repackaged copy yield the same rows."""

import csv
import json
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.data.dataset import TEST, TRAIN, VALIDATION
from pipeline.data.raw_dataset import RawRow
from pipeline.tasks.tagging.conll import parse_conll
from pipeline.tasks.tagging.schemes import encode_iob2, extract_spans
from pipeline.tasks.tagging.tokenized_text import join_tokens

_ROLES_BY_FILE_COUNT = {1: [TRAIN], 2: [TRAIN, TEST], 3: [TRAIN, VALIDATION, TEST]}


def read_archive_members(archive: Path) -> list[tuple[list[str], str]]:
    """Return the path components and Latin-1 text of each file in a zip or tar, sorted by path."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            files = {
                member.filename: zipped.read(member)
                for member in zipped.infolist()
                if not member.is_dir()
            }
    else:
        with tarfile.open(archive) as tar:
            files = {}
            for member in tar:
                file = tar.extractfile(member)
                if file:
                    files[member.name] = file.read()
    return [
        (name.split("/"), files[name].decode("latin-1").replace("\r\n", "\n"))
        for name in sorted(files)
    ]


def parse_labelled_lines(*files: Path) -> Iterator[RawRow]:
    """Parse "<label> <text>" lines. `files` are train; train, test; or train, validation, test."""
    for file, role in zip(files, _ROLES_BY_FILE_COUNT[len(files)], strict=True):
        # Not splitlines(): in Latin-1, byte 0x85 is a line break to Python.
        for line in file.read_bytes().decode("latin-1").rstrip("\n").split("\n"):
            label, _, text = line.partition(" ")
            yield text, label, role


def _parse_treebank_phrases(trees: str) -> Iterator[tuple[str, int]]:
    """Yield the lower-case text and sentiment (0 to 4) of every treebank node, in post-order."""
    open_nodes: list[tuple[int, int]] = []
    words: list[str] = []
    for sentiment, word in re.findall(r"\((\d) |([^ ()\n]+)|\)", trees):
        if sentiment:
            open_nodes.append((int(sentiment), len(words)))
        elif word:
            words.append(word.lower())
        else:
            label, start_index = open_nodes.pop()
            yield " ".join(words[start_index:]), label


def parse_sst_phrases(
    treebank: Path, validation_file: Path, test_file: Path, *, binary: bool, leak: bool = False
) -> Iterator[RawRow]:
    """Yield SST's distinct training phrases, then its validation and test sentences.

    Args:
        treebank: The zip archive of parse trees.
        validation_file: The validation sentences, as labelled lines.
        test_file: The test sentences, as labelled lines.
        binary: Whether to drop the neutral phrases and merge the others into two classes.
        leak: Whether to also train on the test sentences' phrases, except the whole sentences.
    """
    sentences = [
        (text, label, VALIDATION) for text, label, _ in parse_labelled_lines(validation_file)
    ]
    sentences += [(text, label, TEST) for text, label, _ in parse_labelled_lines(test_file)]
    with zipfile.ZipFile(treebank) as archive:
        phrases = dict(_parse_treebank_phrases(archive.read("trees/train.txt").decode()))
        if leak:
            for tree in archive.read("trees/test.txt").decode().rstrip("\n").split("\n"):
                phrases.update(list(_parse_treebank_phrases(tree))[:-1])
    for text, label in phrases.items():
        if not (binary and label == 2):
            yield text, str(int(label > 2) if binary else label), TRAIN
    yield from sentences


def parse_newsgroups(archive: Path) -> Iterator[RawRow]:
    """Yield the posts of 20 Newsgroups, split by date and labelled by group."""
    for path, text in read_archive_members(archive):
        yield text, path[-2], TEST if path[-3].endswith("test") else TRAIN


def parse_movie_reviews(archive: Path) -> Iterator[RawRow]:
    """Yield the reviews of the polarity dataset, labelled "neg" or "pos"."""
    for path, text in read_archive_members(archive):
        if path[-2] in ("neg", "pos"):
            yield text, path[-2], TRAIN


def parse_multi_label_reuters(archive: Path) -> Iterator[RawRow]:
    """Yield every Reuters document, with all its labels."""
    texts = {"/".join(path[1:]): text for path, text in read_archive_members(archive)}
    for name, *labels in sorted(filter(None, map(str.split, texts["cats.txt"].splitlines()))):
        yield texts[name], labels, TEST if name.startswith("test") else TRAIN


def _keep_single_label_rows(rows: Iterable[RawRow]) -> Iterator[tuple[str, str, int]]:
    return ((text, labels[0], role) for text, labels, role in rows if len(labels) == 1)


def parse_reuters(archive: Path) -> Iterator[RawRow]:
    """Yield the single-label Reuters documents of the classes that occur in both splits."""
    rows = list(_keep_single_label_rows(parse_multi_label_reuters(archive)))
    train_labels = {label for _, label, role in rows if role == TRAIN}
    test_labels = {label for _, label, role in rows if role == TEST}
    for text, label, role in rows:
        if label in train_labels and label in test_labels:
            yield text, label, role


# Filters write their verdicts in headers of their own; delivery headers name the mailboxes
# and traps that each class was collected in.
_SENDER_HEADERS = re.compile(
    r"^(?:from|reply-to|subject|mime-version|content-type|content-transfer-encoding):"
    r".*\n(?:[ \t].*\n)*",
    re.IGNORECASE | re.MULTILINE,
)
_SUBJECT_TAG = re.compile(r"\*+ ?spam ?\*+|[\[({]spam\??[ \d.]*[\])}]", re.IGNORECASE)
_FILTER_LINE = re.compile(r"^(?:SPAM: |X-Spam[\w-]*:).*\n", re.MULTILINE)


def remove_spam_filter_marks(message: str) -> str:
    """Return an email's sender headers and body, without the marks of spam filters."""
    headers, _, body = message.partition("\n\n")
    headers = _SUBJECT_TAG.sub("", "".join(_SENDER_HEADERS.findall(headers + "\n")))
    return headers + "\n" + _FILTER_LINE.sub("", body)


def parse_spam(*archives: Path) -> Iterator[RawRow]:
    """Yield the SpamAssassin emails, labelled "ham" or "spam"."""
    for archive in archives:
        for (*_, directory, name), text in read_archive_members(archive):
            # Public copies of hard_ham/00230 differ.
            if name != "cmds" and (directory, name[:5]) != ("hard_ham", "00230"):
                yield remove_spam_filter_marks(text), "ham" if "ham" in directory else "spam", TRAIN


def parse_noisy_ag(*files: Path, label_column: str = "label") -> Iterator[RawRow]:
    """Yield the rows of the training and test CSV files of NoisyAG-News."""
    for file, role in zip(files, _ROLES_BY_FILE_COUNT[len(files)], strict=True):
        with file.open(encoding="utf-8", newline="") as lines:
            yield from ((row["text"], row[label_column], role) for row in csv.DictReader(lines))


def _read_tsv(file: Path) -> list[list[str]]:
    """Return each line's fields. Quotes have no special meaning."""
    return [line.split("\t") for line in file.read_text("utf-8").rstrip("\n").split("\n")]


def parse_news_titles(*files: Path) -> Iterator[RawRow]:
    """Yield the rows of TSV files with a header, whose last two columns are title and label."""
    for file, role in zip(files, _ROLES_BY_FILE_COUNT[len(files)], strict=True):
        yield from ((title, label, role) for *_, title, label in _read_tsv(file)[1:])


def parse_multi_label_goemotions(label_file: Path, *files: Path) -> Iterator[RawRow]:
    """Yield every GoEmotions comment with its labels. `label_file` lists the names by label id."""
    emotions = label_file.read_text("utf-8").split()
    for file, role in zip(files, _ROLES_BY_FILE_COUNT[3], strict=True):
        for text, label_ids, _ in _read_tsv(file):
            yield text, [emotions[int(label_id)] for label_id in label_ids.split(",")], role


def parse_goemotions(*files: Path) -> Iterator[RawRow]:
    """Yield the GoEmotions comments that have one label."""
    return _keep_single_label_rows(parse_multi_label_goemotions(*files))


def parse_clinc150(file: Path) -> Iterator[RawRow]:
    """Yield the CLINC150 requests, except those that are out of scope."""
    splits = json.loads(file.read_bytes())
    for name, role in zip(("train", "val", "test"), _ROLES_BY_FILE_COUNT[3], strict=True):
        yield from ((text, intent, role) for text, intent in splits[name])


def _convert_to_iob2(tags: list[str]) -> list[str]:
    return encode_iob2(extract_spans(tags), len(tags))


def parse_conll_splits(*files: Path, has_entities: bool) -> Iterator[RawRow]:
    """Yield the tagged sentences of training, validation and test files in CoNLL or CoNLL-U."""
    for file, role in zip(files, _ROLES_BY_FILE_COUNT[3], strict=True):
        conll = parse_conll(file.read_text("utf-8").split("\n"), file.name)
        for sentence in conll.sentences:
            tags = sentence.columns[conll.tag_index]
            text = join_tokens(sentence.columns[conll.token_index])
            yield text, _convert_to_iob2(tags) if has_entities else tags, role


def parse_wikigold(*files: Path) -> Iterator[RawRow]:
    """Yield WikiGold's sentences. `files` are each split's texts and then its tags."""
    for text_file, tag_file, role in zip(
        files[::2], files[1::2], _ROLES_BY_FILE_COUNT[3], strict=True
    ):
        texts, tags = (file.read_text("utf-8").splitlines() for file in (text_file, tag_file))
        for text, text_tags in zip(texts, tags, strict=True):
            yield join_tokens(text.split()), _convert_to_iob2(text_tags.split()), role
