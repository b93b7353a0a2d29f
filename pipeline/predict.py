"""Labels new texts with the model that `compare` keeps."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import regex
from numpy import ndarray

from pipeline.common.errors import UserError
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import list_text_indices
from pipeline.inference.abstention import PrecisionCurve
from pipeline.inference.calibration import Calibration
from pipeline.inference.chunking import split_into_chunks
from pipeline.inference.model import get_model_class, parse_model_config
from pipeline.inference.saved_model import MODEL_FILE, SavedModel
from pipeline.inference.scope import compute_familiarity
from pipeline.io.raw_table import convert_to_text
from pipeline.tasks import DEFAULT_TASK_TYPE, TaskType, load_task_type
from pipeline.tasks.tagging.tokenized_text import TokenizedText

type Label = str | int | float | bool
TOKEN_MEMORY_FACTOR = 10  # an encoder's states of a text's tokens take so much more than its vector
_VISIBLE_CHARACTER = regex.compile(r"[^\s\p{Cc}\p{Cf}]")


class Predictions(NamedTuple):
    """What `Predictor.predict_details` returns, a row per text."""

    labels: list[Any]  # as `Predictor.predict` describes them
    probabilities: ndarray  # (text or token, class), in the order of `classes`
    out_of_scope: ndarray  # True for a text that is blank, or unlike all training classes
    targets: ndarray  # the predictions in the task type's encoding, without abstention


class Predictor:
    """The model in a directory that `lossbench compare` or `lossbench export` wrote.

    Attributes:
        classes: The labels, in the order of the probabilities' columns.
        text_column: The name or number of the training file's text column, or a list of several.
        task_type: Says what a label is; its `name` is that of `--task`.
        objective: The loss or blend that trained the model.
        metadata: All that the saved model records besides its weights.
    """

    classes: list[Label]
    text_column: str | int | list[str | int]
    task_type: TaskType
    objective: str
    metadata: dict[str, Any]

    def __init__(self, directory: str | Path) -> None:
        saved_model = SavedModel.load(directory)
        try:
            self._restore(saved_model)
        except (KeyError, ValueError, TypeError, RuntimeError) as error:
            path = Path(directory, MODEL_FILE)
            raise UserError(f"{path} is damaged, or needs other code: {error}") from error

    @classmethod
    def from_saved_model(cls, saved_model: SavedModel) -> Self:
        """Return the predictor of a model that is in memory."""
        predictor = cls.__new__(cls)
        predictor._restore(saved_model)
        return predictor

    def _restore(self, saved_model: SavedModel) -> None:
        arrays, metadata = saved_model
        self.metadata = metadata
        self.classes = metadata["classes"]
        self.text_column = metadata["text_column"]
        self.objective = metadata.get("objective", "")
        self._tokeniser = metadata["tokeniser"]
        task_name = metadata.get("task_type", DEFAULT_TASK_TYPE)
        self.task_type = load_task_type(task_name, list(map(str, self.classes)))
        self._offsets = metadata.get("offsets")
        self._calibration = Calibration(**metadata.get("calibration", {}))
        self._network = parse_model_config(metadata["network"])
        self._model = get_model_class(metadata["network"]).restore(self._network, arrays, metadata)

    def save(self, directory: str | Path) -> None:
        """Write `model.safetensors` into `directory`."""
        arrays, _ = self._model.saved()
        SavedModel(arrays, self.metadata).save(directory)

    def find_threshold(self, min_precision: float) -> tuple[float, float]:
        """Return the top probability that ensures `min_precision`, and its expected coverage."""
        self.task_type.require_support("--min-precision")
        if "precision_curve" not in self.metadata:
            raise UserError(
                "min_precision needs a model from lossbench 0.3 or later; run `compare` again"
            )
        curve = PrecisionCurve(**self.metadata["precision_curve"])
        index = curve.find_point(min_precision)
        return curve.thresholds[index], curve.coverages[index]

    def predict(
        self, texts: Iterable[str | Sequence[str]], min_precision: float | None = None
    ) -> tuple[list[Any], ndarray]:
        """Return a label per text, and the probabilities (text, class) in the order of `classes`.

        A blank or missing text gets the label None, and the class priors as its probabilities. With
        `min_precision`, a text that is out of scope or too uncertain gets None too.

        A multi-label model gives a list of labels per text. A token labeller takes plain texts or
        lists of tokens, and gives a `TaggedText` for each, and probabilities (token, class).
        """
        predictions = self.predict_details(texts, min_precision)
        return predictions.labels, predictions.probabilities

    def predict_details(
        self, texts: Iterable[str | Sequence[str]], min_precision: float | None = None
    ) -> Predictions:
        """Return what `predict` does, and which texts are out of scope."""
        if isinstance(texts, str) or hasattr(texts, "columns"):
            raise TypeError(f"texts must be a list or a column, got a {type(texts).__name__}")
        threshold = None if min_precision is None else self.find_threshold(min_precision)[0]
        no_scores = np.zeros((0, len(self.classes)), np.float32)
        chunks = [
            Predictions(
                [], no_scores, np.zeros(0, bool), self.task_type.decode_predictions(no_scores)
            )
        ]
        for chunk in split_into_chunks(
            map(self._read_text, texts), self.count_characters, len(self.classes)
        ):
            chunks.append(self._predict_chunk(chunk, threshold))
        label_lists, *arrays = zip(*chunks, strict=True)
        return Predictions(
            [label for labels in label_lists for label in labels], *map(np.concatenate, arrays)
        )

    def count_characters(self, text: str) -> int:
        """Return what `text` counts toward the size of a chunk, which bounds memory."""
        return len(text) * (TOKEN_MEMORY_FACTOR if self.task_type.row_unit == "token" else 1)

    def _read_text(self, value: object) -> str:
        if self.task_type.row_unit == "token" and isinstance(value, list | tuple | ndarray):
            return TokenizedText.from_tokens(list(map(str, value)))
        return convert_to_text(value)

    def _predict_chunk(self, texts: list[str], threshold: float | None) -> Predictions:
        task_type = self.task_type
        corpus = Corpus(
            list(map(task_type.prepare_text, texts)), self._tokeniser, embedding_cache=None
        )
        features = self._model.featurise(self._network, corpus)
        scores = self._model.compute_scores(features)
        if self._offsets:
            scores += np.array(self._offsets, scores.dtype)
        coverage = self._model.compute_coverage(features)
        text_indices = list_text_indices(task_type, corpus)
        is_blank = np.array([not _VISIBLE_CHARACTER.search(text) for text in texts])
        coverage = np.where(is_blank[text_indices], 0, 1 if coverage is None else coverage)
        probabilities = self._calibration.compute_probabilities(task_type, scores, coverage)
        familiarity = compute_familiarity(
            self._model.compute_similarities(features), scores, coverage
        )
        is_in_scope = (coverage > 0) & (
            familiarity >= self.metadata.get("scope_threshold", -np.inf)
        )
        is_out_of_scope = np.bincount(text_indices, is_in_scope) == 0

        # Without any known feature the priors choose, and the scores only break their ties.
        fallback_scores = probabilities + 1e-7 * np.tanh(scores)
        if not task_type.has_exclusive_classes:
            fallback_scores -= np.where(is_blank, 2, 0.5)[:, None]
        scores = np.where(coverage[:, None] > 0, scores, fallback_scores)
        targets = task_type.decode_predictions(scores, np.diff(text_indices, prepend=-1) > 0)
        labels = task_type.format_predictions(texts, targets, probabilities, self.classes)
        if task_type.can_abstain:
            has_no_label = is_blank
            if threshold is not None:
                has_no_label = is_out_of_scope | (probabilities.max(axis=1) < threshold)
            for index in np.flatnonzero(has_no_label):
                labels[index] = None
        return Predictions(labels, probabilities, is_out_of_scope, targets)
