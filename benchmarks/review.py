"""Simulates a user's review through `compare` and `review`: python -m benchmarks.review [PART]...

The true labels answer each review. Scores are the kept model's macro-F1 on the test set.
"""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from pandas import DataFrame, Series
from sklearn.metrics import f1_score

from benchmarks.corpora import load_frames, load_true_labels
from benchmarks.harness import measure_command, print_row, select_parts
from pipeline import compare, predict, review
from pipeline.common.machine import describe_machine
from pipeline.comparison.result import Comparison
from pipeline.data.corpus import Corpus

NOISY_DATASETS = ("hausa", "yoruba", "noisy_ag")
DRAW_COUNT = 5
COVERAGE_DRAW_COUNT = 34  # per dataset
SMALL_ROW_COUNT = 2500  # of training rows, in the parts other than `gain`
FIXED_ENCODER = ["grid.models=[hybrid]", "train.encoder_weight=1"]  # there too, to save time


class Simulation:
    """A first comparison on one dataset, and any number of independent reviews of it."""

    def __init__(
        self, name: str, directory: Path, row_count: int, is_clean: bool = False, **options: Any
    ) -> None:
        train, test = load_frames(name)
        assert test is not None
        true_labels = load_true_labels(name) if name in NOISY_DATASETS else train.label
        rows = train.sample(min(row_count, len(train)), random_state=0).index.sort_values()
        self.true_labels: Series = true_labels[rows].reset_index(drop=True)
        self.train = train.loc[rows].reset_index(drop=True)
        if is_clean:
            self.train["label"] = self.true_labels
        self.test = test
        self.directory = directory
        self.options = options
        self.first = self.run_comparison(self.train, out=directory)
        self.first_audit = (directory / "audit.csv").read_bytes()

    def run_comparison(self, train: DataFrame, **options: Any) -> Comparison:
        """Run `compare` without its progress lines."""
        with contextlib.redirect_stderr(io.StringIO()):
            return compare(train, metric="macro_f1", **self.options, **options)

    def compute_score(self, comparison: Comparison) -> float:
        """Return the kept model's macro-F1 on the test set."""
        with patch.object(
            predict, "Corpus", lambda texts, tokeniser, **_: Corpus(texts, tokeniser)
        ):
            labels, _ = comparison.model.predict(self.test.text)  # with cached embeddings
        return 100 * float(f1_score(self.test.label, labels, average="macro"))

    def run_review(
        self, seed: int, round_sizes: tuple[int, ...] = (50, 50), error_rate: float = 0
    ) -> Comparison:
        """Answer each round, wrongly for `error_rate` of all rows, and compare again."""
        path = self.directory / "review.csv"
        path.unlink(missing_ok=True)
        (self.directory / "audit.csv").write_bytes(self.first_audit)
        rng = np.random.default_rng(seed)
        wrong_indices = rng.permutation(sum(round_sizes))[: round(error_rate * sum(round_sizes))]
        for size in round_sizes:
            review(self.directory, size, seed)
            table = pd.read_csv(path, dtype={"label": str, "verified_label": str})
            for index in table.index[table.verified_label.isna()]:
                label = self.true_labels[table.row[index] - 1]
                if index in wrong_indices:
                    label = rng.choice(sorted(set(self.true_labels) - {label}))
                table.loc[index, "verified_label"] = label
            table.to_csv(path, index=False)
        return self.run_comparison(self.train, out=self.directory, verified=path)

    def score_reviews(self, **options: Any) -> list[float]:
        """Return the score after each of `DRAW_COUNT` reviews."""
        return [self.compute_score(self.run_review(seed, **options)) for seed in range(DRAW_COUNT)]


@contextlib.contextmanager
def open_simulation(name: str, row_count: int = 10_000, **options: Any) -> Iterator[Simulation]:
    """Yield a simulation in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        yield Simulation(name, Path(directory), row_count, **options)


def format_scores(scores: list[float]) -> str:
    """Return the mean of `scores`, with their range."""
    return f"{np.mean(scores):.1f} ({min(scores):.1f} to {max(scores):.1f})"


def measure_gain() -> None:
    """Print the scores with no review, with the audit's top rows corrected, and with a review."""
    print_row("Data", "No review", "Audit's top 100 corrected", "100 verified in two rounds")
    for name in NOISY_DATASETS:
        with open_simulation(name) as simulation:
            corrected = simulation.train.copy()
            top_rows = simulation.first.audit.index[:100]
            corrected.loc[top_rows, "label"] = simulation.true_labels[top_rows]
            controls = simulation.first, simulation.run_comparison(corrected)
            cells = (f"{simulation.compute_score(control):.1f}" for control in controls)
            print_row(name, *cells, format_scores(simulation.score_reviews()))


def measure_safety() -> None:
    """Print the scores where a review could do harm."""
    print_row("Data", "No review", "Only 10 verified", "100, of which 5 wrongly")
    for name in NOISY_DATASETS:
        with open_simulation(name, SMALL_ROW_COUNT, settings=FIXED_ENCODER) as simulation:
            cases = (
                simulation.score_reviews(round_sizes=(10,)),
                simulation.score_reviews(error_rate=0.05),
            )
            print_row(
                name,
                f"{simulation.compute_score(simulation.first):.1f}",
                *map(format_scores, cases),
            )
    print_row("Clean data", "No review", "100 verified")
    for name in NOISY_DATASETS:
        with open_simulation(
            name, SMALL_ROW_COUNT, is_clean=True, settings=FIXED_ENCODER
        ) as simulation:
            print_row(
                name,
                f"{simulation.compute_score(simulation.first):.1f}",
                format_scores(simulation.score_reviews()),
            )


def measure_coverage() -> None:
    """Print how often the 95% intervals hold the test score, and the share of wrong labels."""
    print_row(
        "Data", "Reviews", "True score covered", "Mean error", "Mean margin", "Wrong share covered"
    )
    for name in NOISY_DATASETS:
        settings = [*FIXED_ENCODER, "grid.objectives=[logit_adjusted]"]
        with open_simulation(name, SMALL_ROW_COUNT, settings=settings) as simulation:
            wrong_share = 100 * np.mean(simulation.train.label != simulation.true_labels)
            rows = []
            for seed in range(COVERAGE_DRAW_COUNT):
                comparison = simulation.run_review(seed)
                summary = comparison.verification
                assert summary and summary.true_score and summary.wrong_share
                error = summary.true_score.mean - simulation.compute_score(comparison)
                margin = summary.true_score.compute_margin()
                is_share_covered = (
                    abs(summary.wrong_share.mean - wrong_share)
                    <= summary.wrong_share.compute_margin()
                )
                rows.append([abs(error) <= margin, error, margin, is_share_covered])
            covered, error, margin, shares_covered = np.mean(rows, axis=0)
            print_row(
                name,
                len(rows),
                f"{covered:.0%}",
                f"{error:+.1f}",
                f"{margin:.1f}",
                f"{shares_covered:.0%}",
            )


def measure_speed() -> None:
    """Print the cost of each command, starting with an empty cache of embeddings."""
    print_row(
        "Data",
        "First compare",
        "The same, with embeddings cached",
        "Second review",
        "compare --verified",
    )
    for name in ("yoruba", "hausa"):
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            load_frames(name)[0].to_csv(directory / "data.csv", index=False)
            measure = partial(
                measure_command,
                directory,
                environment={"LOSSBENCH_CACHE": str(directory / "cache")},
            )
            usages = [measure(f"compare data.csv --out {out}") for out in ("first", "out")]
            for _ in range(2):
                review_usage = measure("review out")
                table = pd.read_csv(directory / "out/review.csv")
                table["verified_label"] = load_true_labels(name)[table.row - 1].to_numpy()
                table.to_csv(directory / "out/review.csv", index=False)
            print_row(
                name,
                *usages,
                review_usage,
                measure("compare data.csv --out out --verified out/review.csv"),
            )


PARTS = {
    "gain": measure_gain,
    "safety": measure_safety,
    "coverage": measure_coverage,
    "speed": measure_speed,
}

if __name__ == "__main__":
    print(describe_machine())
    logging.disable()
    for part in select_parts(PARTS):
        PARTS[part]()
