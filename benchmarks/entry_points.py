"""Every command and Python call on a small and a large input, with the model `ngrams`.

Usage: python -m benchmarks.entry_points

`hybrid` adds the time of encoding, which encoders.py measures.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
from pandas import DataFrame

from benchmarks.corpora import load_frames
from benchmarks.harness import measure_command, measure_seconds, print_row
from pipeline import TextClassifier, compare, evaluate
from pipeline.common.machine import describe_machine
from pipeline.predict import Predictor

SETTING = "grid.models=[ngrams]"
# Of training, and of prediction.
SMALL_ROW_COUNTS, LARGE_ROW_COUNTS = (500, 1), (10_000, 100_000)
ROUND_COUNT = 7


def measure_entry_points(directory: Path, train: DataFrame, new: DataFrame) -> dict[str, float]:
    """Return the seconds of each entry point. Commands include their start, and calls do not."""
    train.to_csv(directory / "train.csv", index=False)
    new.to_csv(directory / "new.csv", index=False)
    out = directory / "out"
    seconds = {}

    def run_command(title: str, arguments: str) -> None:
        seconds[f"`lossbench {title}`"] = measure_command(directory, arguments).seconds

    def run_call(title: str, function: Callable[[], object]) -> None:
        with contextlib.redirect_stderr(io.StringIO()):  # the progress lines
            seconds[f"`{title}`"] = measure_seconds(function)

    run_command("compare", f"compare train.csv --out out -S {SETTING}")
    run_command("predict", "predict out new.csv")
    run_command("evaluate", "evaluate out train.csv")
    run_command("export", "export out exported")
    run_command("review", "review out")
    review = pd.read_csv(out / "review.csv")
    review["verified_label"] = train.label.to_numpy()[review.row - 1]
    review.to_csv(out / "review.csv", index=False)
    arguments = f"compare train.csv --out out -S {SETTING} --verified out/review.csv"
    run_command("compare --verified", arguments)
    run_call("compare()", partial(compare, train, settings=[SETTING]))
    classifier = TextClassifier(settings=[SETTING])
    run_call("TextClassifier.fit()", partial(classifier.fit, train.text, train.label))
    run_call("Predictor().predict()", lambda: Predictor(out).predict(new.text))
    run_call("evaluate()", partial(evaluate, out, train))
    return seconds


def benchmark_start(directory: Path) -> None:
    """Print the median seconds of short commands, and their ratios to importing two libraries."""
    commands = {
        "`import pandas, sklearn`": ["-c", "import pandas, sklearn"],
        "`lossbench --help`": ["-m", "pipeline", "--help"],
        "`lossbench predict`, one row": ["-m", "pipeline", "predict", "out", "new.csv"],
    }
    run = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
    rounds = [
        [measure_seconds(partial(run, [sys.executable, *command])) for command in commands.values()]
        for _ in range(ROUND_COUNT)
    ]
    medians = list(map(median, zip(*rounds, strict=True)))
    print_row("Command", "Seconds", "Ratio")
    for title, seconds in zip(commands, medians, strict=True):
        print_row(title, f"{seconds:.2f}", f"{seconds / medians[0]:.2f}")
    print_row("`lossbench init`", f"{measure_command(directory, 'init project').seconds:.2f}", "")


def main() -> None:
    """Print both tables, on samples of subj."""
    print(describe_machine())
    frame, _ = load_frames("subj")
    columns = []
    for train_count, new_count in (SMALL_ROW_COUNTS, LARGE_ROW_COUNTS):
        train = frame.sample(train_count, random_state=0, ignore_index=True)
        new = frame.sample(new_count, replace=True, random_state=1)
        with tempfile.TemporaryDirectory() as directory:
            columns.append(measure_entry_points(Path(directory), train, new))
            if new_count == 1:
                benchmark_start(Path(directory))
    print_row("Entry point", "Small, s", "Large, s")
    for title in columns[0]:
        print_row(title, *(f"{column[title]:.2f}" for column in columns))


if __name__ == "__main__":
    main()
