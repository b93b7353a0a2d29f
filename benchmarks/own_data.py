"""`compare` and `predict` against common alternatives.

Usage: python -m benchmarks.own_data [quality] [speed]

`quality` needs cleanlab, which the extra `benchmarks` installs.
"""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from pandas import DataFrame
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
lazy from cleanlab.rank import get_label_quality_scores

from benchmarks.corpora import load_frames, load_true_labels
from benchmarks.harness import measure_command, print_row, select_parts
from pipeline import compare
from pipeline.common.machine import describe_machine
from pipeline.data.corpus import Corpus
from pipeline.features.encoder.config import EncoderConfig
from pipeline.features.encoder.frozen import encode_texts
from pipeline.features.encoder.revisions import pin_encoder
from pipeline.predict import Predictor
from pipeline.training.calibration import compute_calibration_error, compute_reliability_bins

ROOT = Path(__file__).resolve().parent.parent
NOISY_DATASETS = ("noisy_ag", "yoruba", "hausa")
SMALL_SAMPLE_SIZE = 200


def load_split(name: str) -> tuple[DataFrame, DataFrame]:
    """Return the training and test rows. Without a test set, a fifth of the rows is held out."""
    train, test = load_frames(name)
    if test is not None:
        return train, test
    test = train.sample(frac=0.2, random_state=0)
    return train.drop(test.index), test


def load_small_split(name: str) -> tuple[DataFrame, DataFrame]:
    """Return `SMALL_SAMPLE_SIZE` training rows, and the test set or else all other rows."""
    train, test = load_frames(name, SMALL_SAMPLE_SIZE)
    if test is not None:
        return train, test
    all_rows, _ = load_frames(name)
    return train, all_rows[~all_rows.text.isin(train.text)]


def generate_cases() -> Iterator[tuple[str, DataFrame, DataFrame]]:
    """Yield the title, training rows and test rows of each row of the quality table."""
    for name in ("mr", "trec", "cr", *NOISY_DATASETS, "goemotions", "clinc150"):
        yield name, *load_split(name)
    for name in ("mr", "trec"):
        yield f"{name}, {SMALL_SAMPLE_SIZE} rows", *load_small_split(name)
    yield "movie_reviews", *load_split("movie_reviews")


def measure_calibration_error(model: Predictor, test: DataFrame) -> float:
    """Return the expected calibration error of `model` on `test`, in points."""
    _, probabilities = model.predict(test.text)
    targets = np.array([model.classes.index(label) for label in test.label])
    bins = compute_reliability_bins(
        probabilities.max(axis=1), probabilities.argmax(axis=1) == targets
    )
    return compute_calibration_error(bins)


def measure_audit_precisions(name: str, train: DataFrame, audit: DataFrame) -> list[float]:
    """Return the average precision in percent at ranking wrong labels: ours, then cleanlab's."""
    is_wrong = train.label != load_true_labels(name)
    targets, _ = pd.factorize(train.label)
    vectors, _ = encode_texts(pin_encoder(EncoderConfig()), Corpus(list(train.text), "unicode"))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    probabilities = cross_val_predict(
        LogisticRegression(), vectors, targets, cv=folds, method="predict_proba"
    )
    rankings = audit.doubt.sort_index(), -get_label_quality_scores(targets, probabilities)
    return [100 * average_precision_score(is_wrong, ranking) for ranking in rankings]


def measure_quality(name: str, train: DataFrame, test: DataFrame) -> None:
    """Print the selected model's scores on `test`, which has no part in the selection."""
    with contextlib.redirect_stderr(io.StringIO()):  # the progress lines
        comparison = compare(train, test=test)
    scores = dict(zip(comparison.table.objective, comparison.table.score, strict=True))
    objective = comparison.model.objective
    values = scores[objective], scores["svm"], scores[objective] - scores["svm"]
    cells = [f"{value:.1f}" for value in values]
    if name in NOISY_DATASETS:
        precisions = measure_audit_precisions(name, train, comparison.audit)
        cells += ["", *(f"{precision:.1f}" for precision in precisions)]
    else:
        cells += [f"{measure_calibration_error(comparison.model, test):.1f}", "", ""]
    print_row(name, comparison.metric, objective, *cells)


def measure_speed(name: str, frame: DataFrame) -> None:
    """Print the time and memory of whole processes, with an empty embedding cache."""
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        frame.to_csv(directory / "data.csv", index=False)
        for command, arguments in (("compare", "data.csv --out out"), ("predict", "out data.csv")):
            environment = {"LOSSBENCH_CACHE": str(directory / command), "PYTHONPATH": str(ROOT)}
            usage = measure_command(directory, f"{command} {arguments}", environment=environment)
            reference = measure_command(
                directory, command, "benchmarks.reference_script", environment
            )
            ratio = usage.seconds / reference.seconds
            print_row(name, f"`{command}`", usage, reference, f"{ratio:.2f}")


def benchmark_quality() -> None:
    """Print the table of test scores, calibration errors and audit precisions."""
    score_columns = "Score", "SVM", "Difference", "Calibration error"
    print_row("Data", "Metric", "Selected", *score_columns, "Audit", "cleanlab")
    for name, train, test in generate_cases():
        measure_quality(name, train, test)


def benchmark_speed() -> None:
    """Print the table of both commands against reference_script.py."""
    print_row("Data", "Command", "Ours", "Reference", "Ours ÷ reference")
    for name in ("mr", "clinc150"):
        measure_speed(name, load_frames(name)[0])


def main() -> None:
    """Run the parts that the command line names."""
    parts = {"quality": benchmark_quality, "speed": benchmark_speed}
    print(describe_machine())
    for name in select_parts(parts):
        parts[name]()


if __name__ == "__main__":
    main()
