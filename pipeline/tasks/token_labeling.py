"""A tag per token. A row is a token, and its target is the index of its tag.

Entities are tagged in IOB2, and every sequence of targets or predictions is valid. So a text never
starts inside an entity, and counting entities needs no text boundaries.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, override

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pipeline.metrics import Metric
from pipeline.tasks import NoiseKind, ScoredRows
from pipeline.tasks.single_label import SingleLabelTask
from pipeline.tasks.tagging.schemes import BEGIN, INSIDE, OUTSIDE, is_entity_scheme, split_tag
from pipeline.tasks.tagging.tagged_text import TaggedText, build_tagged_text
from pipeline.tasks.tagging.tokenized_text import join_tokens, tokenize_text
lazy from pipeline.kernels.viterbi import decode_valid_sequence

# Times the log priors, scaled to the deviation of the scores, they are subtracted from the scores.
PRIOR_STRENGTHS = np.arange(-0.1, 0.65, 0.05)
# The next two were set on the validation sets of wnut17 and wikigold, with true and distant labels.
ENTITY_COST = 0.5  # in deviations of the scores; a head per token would break entities into pieces
# In points. New texts have more unseen entities than held-out ones, and labels tend to miss some,
# so the highest strength that is this close to the best is taken.
SCORE_TOLERANCE = 1.0


class TokenLabelingTask(SingleLabelTask):
    """Tags that are no IOB2 tags, such as parts of speech, are scored token by token."""

    name = "token_labeling"
    title = "token labelling"
    row_unit = "token"
    noise_kinds = ("uniform", "missing")
    supported_options = ()
    encoder_model = "token_hybrid"
    sparse_model = "token_features"
    audit_losses = ("ce",)  # a bounded loss may learn nothing but O

    def __init__(self, class_names: Sequence[str] = ()) -> None:
        super().__init__(class_names)
        self.has_entities = is_entity_scheme(class_names)
        parts = [split_tag(name) if self.has_entities else (BEGIN, name) for name in class_names]
        self._class_indices = {(p, t.lower()): index for index, (p, t) in enumerate(parts)}
        self._type_names = list(dict.fromkeys(t for prefix, t in parts if prefix == BEGIN))
        type_indices = {name.lower(): index for index, name in enumerate(self._type_names)}
        # Per class: the type of the entity that it begins, and the B- tag that it continues; or -1.
        self._begun_types = np.array(
            [type_indices[t.lower()] if prefix == BEGIN else -1 for prefix, t in parts], np.int64
        )
        self._continued_classes = np.array(
            [self._class_indices[BEGIN, t.lower()] if p == INSIDE else -1 for p, t in parts],
            np.int64,
        )

    @property
    @override
    def undefined_metrics(self) -> Sequence[str]:
        if self.has_entities:
            return "accuracy", "balanced_accuracy", "micro_f1"
        return super().undefined_metrics

    @property
    @override
    def outcome_names(self) -> Sequence[str]:
        return self._type_names

    @property
    @override
    def outcome_noun(self) -> str:
        return "span" if self.has_entities else "token"

    @override
    def select_metric(self, class_counts: Sequence[int]) -> str:
        return "span_f1" if self.has_entities else "accuracy"

    @override
    def prepare_text(self, text: str) -> str:
        return join_tokens(tokenize_text(text).tokens)

    @override
    def format_predictions[Label](
        self,
        texts: Sequence[str],
        predictions: ndarray,
        probabilities: ndarray,
        classes: Sequence[Label],
    ) -> list[Any]:
        tokenized_texts = list(map(tokenize_text, texts))
        tags = self.decode_labels(predictions, self.class_names)
        confidences = probabilities[np.arange(len(tags)), predictions].tolist()
        # A blank text has one row, for an empty token.
        starts = accumulate((max(len(text.spans), 1) for text in tokenized_texts), initial=0)
        tagged_texts: list[TaggedText] = []
        for text, start in zip(tokenized_texts, starts, strict=False):
            rows = slice(start, start + len(text.spans))
            tagged_texts.append(
                build_tagged_text(text, tags[rows], confidences[rows], self.has_entities)
            )
        return tagged_texts

    @override
    def get_strata(self, targets: ndarray) -> ndarray:
        return np.zeros(len(targets), np.int64)  # a text has many tags, so folds balance anyway

    @override
    def add_label_noise(
        self,
        targets: ndarray,
        order: ndarray,
        rate: float,
        kind: NoiseKind,
        class_count: int,
        rng: Generator,
        confused_classes: ndarray | None = None,
    ) -> ndarray:
        """Tag `rate` of the entities as O or, with "uniform", as any other type or O."""
        if not self.has_entities:
            return super().add_label_noise(targets, order, rate, "uniform", class_count, rng)
        starts = order[self._begun_types[targets[order]] >= 0]
        ends = self._find_entity_ends(targets)[starts]
        choices = rng.random(len(starts))
        tag_pairs = self._list_trained_tag_pairs(class_count) if kind == "uniform" else []
        outside = self._class_indices[OUTSIDE, ""]
        noisy_targets = targets.copy()
        for start, end, choice in zip(
            starts[: round(rate * len(starts))], ends, choices, strict=False
        ):
            alternatives = [pair for pair in tag_pairs if pair[0] != targets[start]]
            alternatives.append((outside, outside))
            begin, inside = alternatives[int(choice * len(alternatives))]
            noisy_targets[start] = begin
            noisy_targets[start + 1 : end] = inside
        return noisy_targets

    def _list_trained_tag_pairs(self, class_count: int) -> list[tuple[int, int]]:
        """Return the B- and I- class of each type that has both among the first classes."""
        begins = self._continued_classes[:class_count].tolist()
        return [(begin, inside) for inside, begin in enumerate(begins) if begin >= 0]

    @override
    def fit_offsets(self, rows: ScoredRows, metric: Metric, class_counts: ndarray) -> ndarray:
        """Return a cost per entity, and a multiple of the log priors, since most tokens are O."""
        deviation = rows.scores.std(axis=1).mean()
        rarity = -np.log(class_counts + 1.0)
        rarity -= rarity.mean()
        candidates = np.outer(PRIOR_STRENGTHS, deviation * rarity / max(rarity.std(), 1))
        if self.has_entities:
            candidates -= ENTITY_COST * deviation * (self._begun_types[: len(rarity)] >= 0)
        candidates = candidates.astype(np.float32)
        scores = [
            self.compute_score(
                metric,
                rows.targets,
                self.decode_predictions(rows.scores + offsets, rows.is_text_start),
            )
            for offsets in candidates
        ]
        smoothed = np.convolve(np.pad(scores, 1, "edge"), [0.25, 0.5, 0.25], "valid")
        is_near_best = smoothed >= smoothed.max() - (SCORE_TOLERANCE if self.has_entities else 0)
        index = np.flatnonzero(is_near_best)[-1]
        if not self.has_entities or smoothed.max() > 100 - SCORE_TOLERANCE:  # nothing is missed
            index = np.where(is_near_best, abs(PRIOR_STRENGTHS), np.inf).argmin()
        offsets: ndarray = candidates[index]
        return offsets

    @override
    def decode_predictions(self, scores: ndarray, is_text_start: ndarray | None = None) -> ndarray:
        """Return the valid sequence with the highest total score. By default it is of one text."""
        if not self.has_entities:
            return super().decode_predictions(scores)
        if is_text_start is None:
            is_text_start = np.arange(len(scores)) == 0
        scores = np.ascontiguousarray(scores, np.float32)
        predictions: ndarray = decode_valid_sequence(scores, is_text_start, self._continued_classes)
        return predictions

    @override
    def _list_outcomes(self, targets: ndarray, predictions: ndarray) -> list[ndarray]:
        """Count each entity at its first token. It is right if its type and both its ends are."""
        labelled = self._begun_types[targets]
        predicted = self._begun_types[predictions]
        has_same_end = self._find_entity_ends(targets) == self._find_entity_ends(predictions)
        return [labelled, predicted, np.where((labelled == predicted) & has_same_end, labelled, -1)]

    def _find_entity_ends(self, targets: ndarray) -> ndarray:
        """Return, per row, the index of the next row without an I- tag."""
        is_boundary = np.append(self._continued_classes[targets] < 0, True)
        ends: ndarray = np.flatnonzero(is_boundary)[is_boundary[:-1].cumsum()]
        return ends
