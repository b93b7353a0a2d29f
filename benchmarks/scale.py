"""The time and peak memory of the stages and commands, as their input grows.

Usage: python -m benchmarks.scale [stages] [reading] [commands] [heads] [extremes] [classes]
    [workers]

Each step is a new process, as it is for a user, at a typical size and at ten times that.
"""

import csv
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.corpora import load_frames
from benchmarks.harness import ResourceUsage, measure_command, print_row, select_parts
from pipeline.common.machine import describe_machine
from pipeline.experiment.config_loader import load_config
from pipeline.experiment.run_store import RUN_STORE_DIRECTORY
from pipeline.experiment.scaffold import create_project

ROW_COUNT = 10_000
CLASS_COUNT = 5
DATA_STAGES = ("read own", "fetch grid own", "prepare grid own")


def print_usage(title: str, *usages: ResourceUsage) -> None:
    """Print a row of `usages`; for two, also the second's time and memory over the first's."""
    cells = list(map(str, usages))
    if len(usages) == 2:
        cells.append("{:.1f}×, {:.1f}×".format(*np.divide(usages[1], usages[0])))
    print_row(title, *cells)


def write_texts(
    path: Path, row_count: int, vocabulary_size: int = 200_000, is_zipfian: bool = True
) -> None:
    """Write a CSV file of labelled texts of 5 to 35 words, with Zipfian or uniform frequencies."""
    rng = np.random.default_rng(row_count)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for row in range(row_count):
            draws = rng.random(rng.integers(5, 36))
            word_ids = vocabulary_size**draws if is_zipfian else vocabulary_size * draws
            word_ids = word_ids.astype(int)
            label = row % CLASS_COUNT
            word_ids[0] += label - word_ids[0] % CLASS_COUNT  # the first word determines the label
            writer.writerow([" ".join(f"w{word_id}" for word_id in word_ids), label])


def write_vectors(path: Path, word_count: int) -> None:
    """Write a binary word2vec file in which every word has the same 300-dimensional vector."""
    vector = np.random.default_rng(0).random(300, np.float32).tobytes()
    with path.open("wb") as file:
        file.write(b"%d 300\n" % word_count)
        file.writelines(b"w%d " % word_id + vector for word_id in range(word_count))


def create_synthetic_project(directory: Path, *settings: str) -> Path:
    """Create a project that reads own.csv and vectors.bin, which the caller writes."""
    defaults = [
        "datasets.own.files=[own.csv]",
        "grid.datasets=[own]",
        "linear.datasets=[]",
        "vectors.source=vectors.bin",
        "protocol.folds=2",
        "train.epochs=2",
        "run.jobs=1",
    ]
    create_project(directory, [*defaults, *settings])
    return directory


def create_public_data_project(directory: Path, *settings: str) -> Path:
    """Create a project on public datasets, and run every stage before training."""
    defaults = ["linear.datasets=[]", "run.jobs=1"]
    if mirror := load_config().mirror:
        defaults.append(f"fetch.mirror={mirror.resolve()}")
    create_project(directory, [*defaults, *settings])
    measure_stage(directory, "inputs")
    return directory


def measure_stage(project: Path, stage: str) -> ResourceUsage:
    """Run one stage of `project`, given as its name and arguments."""
    return measure_command(project, f"stage {stage}")


def benchmark_stages(directory: Path) -> None:
    """Measure every stage of the pipeline."""
    settings = "grid.models=[rand,static,linear]", "grid.objectives=[ce]", "timing.epochs=1"
    projects = []
    for row_count in (ROW_COUNT, 10 * ROW_COUNT):
        project = create_synthetic_project(directory / str(row_count), *settings)
        write_texts(project / "own.csv", row_count)
        write_vectors(project / "vectors.bin", 4 * row_count)
        projects.append(project)
    train_stages = [f"train own-{model}-ce" for model in ("rand", "static", "linear")]
    stages = *DATA_STAGES, "plan", "vectors", *train_stages, "baselines own", "timing", "report"
    for stage in stages:
        print_usage(stage, *(measure_stage(project, stage) for project in projects))


def benchmark_reading(directory: Path) -> None:
    """Measure the stages that read, deduplicate and split a large file."""
    projects = []
    for row_count in (10 * ROW_COUNT, 100 * ROW_COUNT):
        project = create_synthetic_project(directory / str(row_count))
        write_texts(project / "own.csv", row_count)
        projects.append(project)
    for stage in DATA_STAGES:
        measure_stage(projects[0], stage)  # compiles the kernels
        print_usage(stage, *(measure_stage(project, stage) for project in projects))


def benchmark_commands(directory: Path) -> None:
    """Measure `--help`, and `compare` and `predict` with a CNN."""
    print_usage("--help", measure_command(directory, "--help"))
    train_sizes = ROW_COUNT // 2, 5 * ROW_COUNT
    prediction_sizes = 10 * ROW_COUNT, 100 * ROW_COUNT
    for row_count in (*train_sizes, *prediction_sizes):
        write_texts(directory / f"{row_count}.csv", row_count)
    options = "-S grid.objectives=[ce] -S protocol.folds=2 -S train.epochs=2 -S grid.models=[rand]"
    options += " -S train.tune=false"
    commands = [f"compare {size}.csv --out out{size} {options}" for size in train_sizes]
    print_usage("compare", *(measure_command(directory, command) for command in commands))
    commands = [f"predict out{train_sizes[-1]} {size}.csv" for size in prediction_sizes]
    print_usage("predict", *(measure_command(directory, command) for command in commands))


def benchmark_heads(directory: Path) -> None:
    """Measure `compare` with every loss on n-grams. encoders.py measures encoding."""

    def measure_compare(row_count: int, options: str) -> ResourceUsage:
        write_texts(directory / "data.csv", row_count)
        settings = "-S grid.models=[ngrams] -S protocol.folds=4 -S protocol.repeats=1"
        return measure_command(directory, f"compare data.csv {options} {settings}")

    measure_compare(ROW_COUNT // 10, "--out warm_up")  # compiles the kernels
    usage = measure_compare(ROW_COUNT, "--out small")
    print_usage("compare", usage, measure_compare(10 * ROW_COUNT, "--out large"))
    print_usage("two workers, one", usage, measure_compare(ROW_COUNT, "--out serial --jobs 1"))


def benchmark_extremes(directory: Path) -> None:
    """Measure a large vocabulary, a large vector file, long texts and kernel compilation."""
    project = create_synthetic_project(directory / "vocabulary", "grid.models=[rand]")
    write_texts(project / "own.csv", 60_000, 100_000_000, is_zipfian=False)
    for stage in ("read own", "inputs"):
        measure_stage(project, stage)
    print_usage("rand, 500,000 words", measure_stage(project, "train own-rand-ce"))  # per fold

    project = create_synthetic_project(directory / "vectors", "grid.models=[static]")
    write_texts(project / "own.csv", ROW_COUNT)
    write_vectors(project / "vectors.bin", 3_000_000)
    for stage in (*DATA_STAGES, "plan"):
        measure_stage(project, stage)
    print_usage("vectors, 3,000,000 words", measure_stage(project, "vectors"))

    settings = "grid.datasets=[20news]", "protocol.seeds=1", "train.epochs=2"
    project = create_public_data_project(directory / "long_texts", *settings)
    for model in ("rand", "static"):
        print_usage(f"{model}, 20news", measure_stage(project, f"train 20news-{model}-ce"))
    measure_compilation(directory)


def benchmark_classes(directory: Path) -> None:
    """Measure the memory of `compare` on 50,000 rows in 1,000 classes.

    One head fills a group here, so more losses and epochs would add only time. `elr` has the
    largest state.
    """
    rng = np.random.default_rng(0)
    words = np.array(sorted(set(" ".join(load_frames("mr")[0].text).split())))
    class_words = rng.choice(words, (1000, 6))
    with (directory / "data.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for label in rng.integers(1000, size=50_000):
            text = " ".join([*rng.choice(class_words[label], 2), *rng.choice(words, 4)])
            writer.writerow([text, f"class {label}"])
    settings = "train.epochs=1", "grid.objectives=[ce,elr,blend]", "objectives.blend.blend=[ce,elr]"
    options = " -S ".join(
        ["--out out", *settings, "grid.models=[hybrid]", "train.encoder_weight=1"]
    )
    print_usage("1,000 classes", measure_command(directory, f"compare data.csv {options}"))


def measure_compilation(directory: Path) -> None:
    """Print the usage of a short training stage with an empty kernel cache, then a filled one."""
    settings = "grid.datasets=[trec]", "protocol.seeds=1", "train.epochs=1"
    project = create_public_data_project(directory / "compilation", *settings)
    environment = {"NUMBA_CACHE_DIR": str(directory / "kernel_cache")}
    for title in ("compiling the kernels", "with them cached"):
        usage = measure_command(project, "stage train trec-rand-ce", environment=environment)
        print_usage(title, usage)
        shutil.rmtree(project / RUN_STORE_DIRECTORY)  # or the next call would train nothing


def benchmark_workers(directory: Path) -> None:
    """Measure one experiment of ten runs on two workers, and on one."""
    usages = []
    for worker_count in (2, 1):
        settings = "grid.datasets=[trec]", f"run.jobs={worker_count}", "protocol.seeds=10"
        project = create_public_data_project(directory / str(worker_count), *settings)
        usages.append(measure_stage(project, "train trec-rand-ce"))
    print_usage("two workers, one", *usages)


def main() -> None:
    """Run the parts that the command line names, each in a new temporary directory."""
    parts: dict[str, Callable[[Path], None]] = {
        "stages": benchmark_stages,
        "reading": benchmark_reading,
        "commands": benchmark_commands,
        "heads": benchmark_heads,
        "extremes": benchmark_extremes,
        "classes": benchmark_classes,
        "workers": benchmark_workers,
    }
    print(describe_machine())
    for name in select_parts(parts):
        with tempfile.TemporaryDirectory() as directory:
            parts[name](Path(directory))


if __name__ == "__main__":
    main()
