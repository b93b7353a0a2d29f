"""The evaluation protocol, and each row's role in each run."""

import math
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from pydantic import Field, NonNegativeInt

from pipeline.common.errors import UserError
from pipeline.common.settings import Settings
from pipeline.data.dataset import TEST, TRAIN, UNUSED, VALIDATION, Dataset
from pipeline.splitters import RowAttributes, Splitter, create_splitter
from pipeline.splitters.predefined import PredefinedSplitter

TARGET_TEST_ROW_COUNT = 10_000  # over all rounds, under `repeats: auto`
MAX_ROUND_COUNT, MAX_SEED_COUNT = 8, 10
MAX_SIZE_FOR_SECOND_ROUND = 500_000  # rows times classes; past this, a round takes over a minute


class EvaluationConfig(Settings):
    """The `protocol` section of the parameters."""

    folds: Annotated[int, Field(ge=2, le=100)] = 10
    seeds: Annotated[int, Field(ge=1, le=100)] = 4
    dev_parts: Annotated[int, Field(ge=2)] = 10
    seed: NonNegativeInt = 0
    metric: str = "accuracy"
    validation_labels: Literal["noisy", "clean"] = "noisy"
    repeats: Annotated[int, Field(ge=1, le=100)] | Literal["auto"] = 1

    def count_rounds(self, test_row_count: int, row_count: int, class_count: int) -> int:
        """Return how often to repeat the folds or, if `test_row_count` is not 0, the seeds.

        A round reduces the variance from training but not that from sampling the rows, so the
        gain soon diminishes.
        """
        if self.repeats != "auto":
            return self.repeats
        if test_row_count:
            round_count = math.ceil(TARGET_TEST_ROW_COUNT / (test_row_count * self.seeds))
            return min(round_count, math.ceil(MAX_SEED_COUNT / self.seeds))
        # One round's few runs say little about their variance, so a second narrows intervals most.
        min_round_count = 2 if row_count * class_count <= MAX_SIZE_FOR_SECOND_ROUND else 1
        round_count = max(math.ceil(TARGET_TEST_ROW_COUNT / row_count), min_round_count)
        return min(round_count, MAX_ROUND_COUNT)


def split_dataset(
    dataset: Dataset, given_roles: ndarray, splitter_name: str, evaluation: EvaluationConfig
) -> Dataset:
    """Return `dataset` with a run per round and fold, or per seed if it has test rows.

    Args:
        dataset: Its roles are replaced.
        given_roles: Its own roles (row). Any test, validation or unused rows are kept.
        splitter_name: Holds out the folds and the validation sets.
        evaluation: Gives their numbers.
    """
    metadata = dataset.metadata
    is_test = given_roles == TEST
    test_splitter: Splitter = create_splitter(splitter_name, evaluation.folds)
    round_count = evaluation.count_rounds(int(is_test.sum()), len(is_test), len(metadata.classes))
    if is_test.any():
        test_splitter = PredefinedSplitter(evaluation.seeds, is_test[given_roles != UNUSED])
    elif splitter_name == "time_ordered" and evaluation.repeats == "auto":
        round_count = 1  # every round would have the same folds
    rng = np.random.default_rng([evaluation.seed, metadata.seed])
    attributes = dataset.row_attributes
    rows = np.flatnonzero(given_roles != UNUSED)

    roles = []
    for _ in range(round_count):
        for mask in test_splitter.generate_splits(attributes.take_rows(rows), rng):
            roles.append(hold_out_rows(dataset, given_roles, test_splitter, rows[mask], TEST))
    if not (given_roles == VALIDATION).any():
        splitter = create_splitter(splitter_name, evaluation.dev_parts)
        roles = [_add_validation_set(dataset, run_roles, splitter, rng) for run_roles in roles]
    changes = {
        "splitter": splitter_name,
        "test_row_count": dataset.count_texts(is_test),
        "run_count": len(roles),
        "round_count": round_count,
    }
    dataset = replace(
        dataset, metadata=metadata.model_copy(update=changes), roles=np.array(roles, np.int8)
    )
    _validate_roles(dataset, test_splitter.split_count)
    return dataset


def hold_out_rows(
    dataset: Dataset, roles: ndarray, splitter: Splitter, rows: ndarray, role: int
) -> ndarray:
    """Return a copy of `roles` in which `rows` have `role`, and no training row reveals them."""
    attributes = dataset.row_attributes
    is_held_out = np.zeros(len(roles), bool)
    is_held_out[rows] = True
    is_excluded = splitter.find_excluded_rows(attributes, is_held_out)
    if dataset.metadata.is_user_dataset:
        is_excluded |= np.isin(dataset.duplicate_ids, dataset.duplicate_ids[rows])
    new_roles: ndarray = np.where(is_excluded & (roles == TRAIN), UNUSED, roles)
    new_roles[rows] = role
    return new_roles


def _add_validation_set(
    dataset: Dataset, roles: ndarray, splitter: Splitter, rng: Generator
) -> ndarray:
    attributes = dataset.row_attributes
    rows = _list_validation_candidates(roles, attributes)
    if len(rows) == 0:
        return roles
    mask = splitter.select_validation_rows(attributes.take_rows(rows), rng)
    return hold_out_rows(dataset, roles, splitter, rows[mask], VALIDATION)


def _list_validation_candidates(roles: ndarray, attributes: RowAttributes) -> ndarray:
    """Return the training rows, except each group that is the only one of a stratum."""
    strata, group_ids, _ = attributes
    rows = np.flatnonzero(roles == TRAIN)
    distinct_pairs = np.unique(strata[rows] << 32 | group_ids[rows])
    group_counts = np.bincount(distinct_pairs >> 32)
    only_groups = group_ids[rows[group_counts[strata[rows]] == 1]]
    return rows[~np.isin(group_ids[rows], only_groups)]


def _validate_roles(dataset: Dataset, split_count: int) -> None:
    """Raise a UserError unless every run has rows in every role."""
    metadata = dataset.metadata
    if metadata.test_row_count and np.isin(dataset.roles, (TEST, UNUSED)).all():
        raise UserError(
            f"{metadata.name}: the test file holds every training text, so none is left"
        )
    if all((dataset.roles == role).any(axis=1).all() for role in (TRAIN, VALIDATION, TEST)):
        return
    units = (
        f"groups in column {metadata.group_column!r}" if metadata.group_column else "distinct texts"
    )
    order = f" in the order of {metadata.time_column!r}" if metadata.is_time_ordered else ""
    raise UserError(
        f"{metadata.name} has too few {units} for {split_count} training, validation and test "
        f"splits{order}; duplicates and near-duplicates of a text count as one"
    )


def cross_validate_training_rows(dataset: Dataset, evaluation: EvaluationConfig) -> Dataset:
    """Return `dataset` with one round of folds over its training rows, in place of its test set."""
    given_roles = np.full(len(dataset.targets), UNUSED)
    given_roles[dataset.list_final_training_rows()] = TRAIN
    evaluation = evaluation.model_copy(update={"repeats": 1})
    return split_dataset(dataset, given_roles, dataset.metadata.splitter, evaluation)
