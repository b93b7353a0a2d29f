"""A scikit-learn estimator that tunes, selects and calibrates as `compare` does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from pipeline.common.errors import UserError
from pipeline.common.progress import show_progress
from pipeline.comparison.config import build_comparison_config, convert_options
from pipeline.comparison.fit import fit_classifier
from pipeline.comparison.user_data import UserDataset
from pipeline.data.dataset import TRAIN
from pipeline.data.raw_dataset import RawDataset, SplitColumns
from pipeline.io.raw_table import convert_to_text
from pipeline.io.split_columns import number_sources


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Classifies raw texts with the loss that validation scores select. It writes no files.

    Args:
        metric: "auto", "accuracy", "macro_f1" or "balanced_accuracy".
        encoder: A model on the Hugging Face hub, or a directory.
        settings: Other parameters, each as "key=value", such as "grid.models=[ngrams]".
        n_jobs: The number of workers; None or -1 for one per core.
        verbose: Whether to show progress.

    Attributes:
        classes_: The sorted labels, in the order of `predict_proba`'s columns.
        predictor_: The fitted `Predictor`, whose labels are indices into `classes_`.
        table_: Every objective's scores, as in `compare`'s result.
    """

    def __init__(
        self,
        metric: str = "auto",
        encoder: str | Path | None = None,
        settings: Sequence[str] = (),
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.metric = metric
        self.encoder = encoder
        self.settings = settings
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Search, select, refit and calibrate.

        Args:
            X: The texts (text), or several text columns (text, column) to join.
            y: A label per text.
            groups: Equal for rows that must share a fold of the search.
        """
        texts = _join_columns(X)
        if np.ndim(y) == 2 and np.shape(y)[1] > 1:
            raise ValueError(
                f"y must be a 1d array, got shape {np.shape(y)}; for several labels per text, "
                "use pipeline.compare"
            )
        labels = column_or_1d(y, warn=True)
        check_consistent_length(texts, labels, groups)
        check_classification_targets(labels)
        self.classes_, targets = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y needs at least 2 classes, got {len(self.classes_)} class")
        # Padded, so that the names sort as the indices do.
        names = [f"{index:04}" for index in range(len(self.classes_))]
        columns = SplitColumns()
        if groups is not None:
            columns = SplitColumns(
                group_column="groups", source_ids=number_sources(_join_columns(groups)).tolist()
            )
        rows = [(text, names[target], TRAIN) for text, target in zip(texts, targets, strict=True)]
        raw = RawDataset(
            rows=rows, tokeniser="unicode", credit="X", is_user_dataset=True, split_columns=columns
        )
        data = UserDataset("X", raw, "text", {name: index for index, name in enumerate(names)})
        job_count = None if self.n_jobs == -1 else self.n_jobs
        try:
            changes = convert_options(self.settings, self.metric, self.encoder, job_count)
            config, _ = build_comparison_config(data.name, changes, texts)
            with show_progress(self.verbose):
                fitted = fit_classifier(data, config, embedding_cache="memory")
        except UserError as error:
            raise ValueError(str(error)) from error
        self.predictor_ = fitted.predictor
        self.table_ = fitted.analysis.score_table
        return self

    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return calibrated probabilities (text, class). A blank text gets the class priors."""
        check_is_fitted(self)
        _, probabilities = self.predictor_.predict(_join_columns(X))
        normalized: ndarray = probabilities / probabilities.sum(axis=1, keepdims=True, dtype=float)
        return normalized

    def predict(self, X: ArrayLike) -> ndarray:
        """Return the most probable label of each text."""
        indices = self.predict_proba(X).argmax(axis=1)
        labels: ndarray = self.classes_[indices]
        return labels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        return tags


def _join_columns(values: ArrayLike) -> list[str]:
    """Return a text per row of `values`, of shape (row) or (row, column)."""
    cells = np.asarray(values, object)
    if cells.ndim not in (1, 2):
        raise ValueError(f"expected a list or column of texts, got a {type(values).__name__}")
    rows = cells[:, None] if cells.ndim == 1 else cells
    return [" ".join(filter(str.strip, map(convert_to_text, row))) for row in rows]
