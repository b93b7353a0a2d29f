"""Tokenizes, deduplicates and splits a raw dataset."""

import hashlib
import logging
import zlib

import numpy as np
from numpy import ndarray

from pipeline.common.errors import UserError
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import TEST, Dataset, DatasetMetadata, list_text_indices
from pipeline.data.deduplication import group_exact_duplicates, group_near_duplicates
from pipeline.data.raw_dataset import RawDataset
from pipeline.data.splits import EvaluationConfig, split_dataset
from pipeline.tasks import list_label_names, load_task_type

logger = logging.getLogger(__name__)


def prepare_dataset(
    name: str, source: RawDataset, evaluation: EvaluationConfig
) -> tuple[Dataset, Corpus]:
    """Return the dataset with the splits that `evaluation` asks for, and its texts."""
    corpus = Corpus([text for text, _, _ in source.rows], source.tokeniser)
    tokens, vocabulary = corpus.tokenized
    labels = [label for _, label, _ in source.rows]
    class_names = sorted(
        {name for label in labels for name in list_label_names(label)}, key=str.lower
    )
    task_type = load_task_type(source.task_type, class_names)
    targets = task_type.encode_targets(labels)
    text_indices = list_text_indices(task_type, corpus)
    given_roles = np.array([role for _, _, role in source.rows], np.int8)
    is_test = given_roles == TEST

    duplicate_ids = group_exact_duplicates(tokens)
    distinct_text_count = int(duplicate_ids.max()) + 1
    is_trained = ~is_test
    if source.is_user_dataset:
        first_rows = np.searchsorted(text_indices, range(len(labels)))
        training_strata = np.where(is_test, -1, task_type.get_strata(targets)[first_rows])
        duplicate_ids = group_near_duplicates(corpus.texts, duplicate_ids, training_strata)
        is_trained = ~np.isin(duplicate_ids, duplicate_ids[is_test])

    # A class without a training row is no output of a model, so those classes come last.
    class_counts = task_type.count_classes(targets[is_trained[text_indices]], len(class_names))
    if not class_counts.all():
        order = np.argsort(class_counts == 0, kind="stable")
        class_names = [class_names[index] for index in order]
        class_counts = class_counts[order]
        task_type = load_task_type(source.task_type, class_names)
        targets = task_type.encode_targets(labels)

    columns = source.split_columns
    metadata = DatasetMetadata(
        name=name,
        is_user_dataset=source.is_user_dataset,
        is_leaked=source.is_leaked,
        task_type=source.task_type,
        group_column=columns.group_column,
        time_column=columns.time_column,
        tokeniser=source.tokeniser,
        classes=class_names,
        class_counts=class_counts.tolist(),
        row_count=len(labels),
        vocabulary_size=len(vocabulary),
        mean_tokens=round(len(tokens.tokens) / len(labels), 1),
        duplicate_count=len(labels) - distinct_text_count,
        near_duplicate_count=max(0, distinct_text_count - len(np.unique(duplicate_ids))),
        test_row_count=0,
        run_count=0,
        seed=zlib.crc32(tokens.tokens.astype("<i4").data),
        checksum=hashlib.sha256(source.model_dump_json(include={"rows"}).encode()).hexdigest(),
        credit=source.credit,
        notes=source.notes,
    )
    true_labels = source.true_labels and source.true_labels + labels[len(source.true_labels) :]
    dataset = Dataset(
        metadata,
        tokens,
        targets,
        row_numbers=np.array(source.numbers or range(1, len(labels) + 1), np.int32)[text_indices],
        duplicate_ids=duplicate_ids[text_indices],
        group_ids=_assign_group_ids(duplicate_ids, columns.source_ids)[text_indices],
        roles=given_roles[None, text_indices],
        true_targets=task_type.encode_targets(true_labels),
        times=np.array(columns.times, float)[text_indices if columns.times else []],
    )
    splitter_name = "grouped" if metadata.keeps_groups else "stratified"
    if columns.is_time_ordered:
        splitter_name = "time_ordered"
    dataset = split_dataset(dataset, dataset.roles[0], splitter_name, evaluation)
    if np.count_nonzero(class_counts) < 2:
        raise UserError(f"{name}: without the duplicates of test texts, one class is left to train")

    dataset.metadata.notes = source.notes + _describe_unused_rows(
        int(np.sum(~is_trained & ~is_test))
    )
    dataset.metadata.split_notes = columns.notes + _describe_groups(dataset, is_test[text_indices])
    logger.info(dataset.metadata.format_summary())
    for note in dataset.metadata.notes:
        logger.warning(note)
    return dataset, corpus


def _assign_group_ids(duplicate_ids: ndarray, source_ids: list[int]) -> ndarray:
    """Return an id per source. Rows of an unknown source are grouped with their duplicates.

    Duplicates do not merge sources, since one common text, such as "thanks", would merge them all.
    """
    if not source_ids:
        return duplicate_ids
    sources = np.array(source_ids)
    return np.where(sources >= 0, sources, sources.max() + 1 + duplicate_ids)


def _describe_unused_rows(unused_count: int) -> list[str]:
    note = (
        f"{unused_count:,} training rows are left out of training because a test row has the "
        "same text, or nearly"
    )
    return [note] if unused_count else []


def _describe_groups(dataset: Dataset, is_test: ndarray) -> list[str]:
    column = dataset.metadata.group_column
    if not column:
        return []
    training_ids = np.unique(dataset.group_ids[~is_test])
    if not is_test.any():
        return [
            f"Rows with the same {column!r} share a fold ({len(training_ids):,} groups), so the "
            "score is for new ones; --no-group turns this off."
        ]
    note = f"Rows with the same {column!r} stay together in training or validation."
    if shared_count := dataset.count_texts(is_test & np.isin(dataset.group_ids, training_ids)):
        note += f" {shared_count:,} test rows share theirs with training rows, so the score may"
        note += " not hold for new ones."
    return [note]
