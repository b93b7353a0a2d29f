"""An ensemble of losses: the average of the runs with the best validation scores."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pipeline.training.backends import TrainingOutput
from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult, SelectedTrial

BLEND_SIZE = 6  # more runs dilute a loss that suits the data; docs/method.md has the measurement


class _Candidate(NamedTuple):
    selection: SelectedTrial
    scores: ndarray
    result: RunResult


class Blend:
    """Collects the runs of a search, and holds the scores of only the `BLEND_SIZE` best."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.cpu_seconds = 0.0
        self.candidates: list[_Candidate] = []

    def add_candidate(self, selection: SelectedTrial, output: TrainingOutput) -> None:
        """Keep the run `output` of `selection` if it is among the best so far."""
        if output.result is None or output.scores is None:
            return
        self.cpu_seconds += output.result.cpu_seconds
        self.candidates.append(_Candidate(selection, output.scores.copy(), output.result))
        self.candidates.sort(key=lambda run: (-run.result.best_dev, run.selection))
        del self.candidates[BLEND_SIZE:]

    def create_result(self) -> RunResult:
        """Average the runs' scores, each divided by its deviation on the validation rows."""
        validation_count = len(self.context.validation_rows)
        selections = []
        total_scores = np.zeros_like(self.candidates[0].scores)
        for selection, scores, _ in self.candidates:
            deviation = float(scores[:validation_count].std(axis=1).mean())
            weight = 1 / (len(self.candidates) * max(deviation, 1e-9))
            selections.append(selection._replace(weight=weight))
            total_scores += weight * scores
        best_result = self.candidates[0].result
        return self.context.create_result_from_scores(
            total_scores,
            chosen=selections,
            cpu_seconds=round(self.cpu_seconds, 3),
            best_epoch=best_result.best_epoch,
            machine=best_result.machine,
        )
