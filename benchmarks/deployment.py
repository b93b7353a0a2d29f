"""A saved model in production: python -m benchmarks.deployment [PART]...

`latency` compares it with sentence-transformers and scikit-learn; the other parts measure how well
it marks out-of-scope texts, abstains, and predicts its own score on later rows.
"""

import contextlib
import email
import io
import json
import logging
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks.corpora import fetch_source_file, load_frames
from benchmarks.harness import measure_seconds, print_row, select_parts
from pipeline import compare, evaluate
from pipeline.common.machine import describe_machine
from pipeline.comparison.result import Comparison
from pipeline.data.corpora import read_archive_members
from pipeline.report.document import format_bounded_estimate

ONE_LOSS = ["grid.objectives=[ce]", "protocol.repeats=1", "train.encoder_weight=1"]
NEWSGROUPS = ("alt.atheism", "talk.religion.misc", "soc.religion.christian", "talk.politics.misc")
_LOADERS = {
    "ours": """
from pipeline.predict import Predictor
predict = Predictor("out").predict""",
    "reference": """
import pickle
from sentence_transformers import SentenceTransformer
encoder = SentenceTransformer("intfloat/e5-small-v2")
head = pickle.load(open("reference.pickle", "rb"))
predict = lambda texts: head.predict_proba(encoder.encode(texts, prompt="query: "))""",
}
_SERVER = """
import json, statistics, time, timeit
start_time = time.perf_counter()
texts = json.load(open("texts.json"))
{loader}
predict(texts[:1])
start_seconds = time.perf_counter() - start_time
latency = statistics.median(timeit.timeit(lambda: predict([text]), number=1) for text in texts)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps([start_seconds, 1000 * latency, int(peak) / 1024]))"""


def run_comparison(train: DataFrame, **options: Any) -> Comparison:
    """Run `compare` without its progress lines."""
    with contextlib.redirect_stderr(io.StringIO()):
        return compare(train, **options)


def create_ngram_pipeline(classifier: object) -> Any:
    """Return scikit-learn's equivalent of the n-gram features, followed by `classifier`."""
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    characters = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(3, 5), min_df=2, sublinear_tf=True
    )
    return make_pipeline(make_union(words, characters), classifier)


def measure_server(directory: Path, name: str) -> list[float]:
    """Return a new process's seconds to its first answer, milliseconds per text, and peak MB."""
    command = [sys.executable, "-c", _SERVER.format(loader=_LOADERS[name])]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    values: list[float] = json.loads(process.stdout)
    return values


def measure_latency() -> None:
    """Print the medians of three interleaved rounds, for `hybrid` and then for `ngrams`."""
    print_row("Data", "Model", "Measure", "Ours", "Reference", "Reference ÷ ours")
    for name in ("trec", "mr"):
        frame, _ = load_frames(name)
        train, texts = frame.sample(1000, random_state=0), list(frame.text)
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            run_comparison(train, out=directory / "out", settings=ONE_LOSS)
            head = LogisticRegression().fit(
                np.random.default_rng(0).random((1000, 384)), train.label
            )
            (directory / "reference.pickle").write_bytes(pickle.dumps(head))
            (directory / "texts.json").write_text(json.dumps(texts[:100]))
            rounds = [[measure_server(directory, side) for side in _LOADERS] for _ in range(3)]
        titles = "Start, s", "One text, ms", "Memory, MB"
        for title, (ours, reference) in zip(titles, np.median(rounds, axis=0).T, strict=True):
            print_row(
                name, "hybrid", title, f"{ours:.1f}", f"{reference:.1f}", f"{reference / ours:.2f}"
            )

        model = run_comparison(train, settings=[*ONE_LOSS, "grid.models=[ngrams]"]).model
        pipeline = create_ngram_pipeline(LogisticRegression()).fit(train.text, train.label)
        for title, batches in (
            ("One text, ms", [[text] for text in texts[:300]]),
            (f"{len(texts):,} texts, ms", [texts] * 3),
        ):
            functions = model.predict, pipeline.predict_proba
            seconds = [[measure_seconds(partial(f, batch)) for f in functions] for batch in batches]
            ours, reference = 1000 * np.median(seconds, axis=0)
            print_row(
                name, "ngrams", title, f"{ours:.2f}", f"{reference:.2f}", f"{reference / ours:.2f}"
            )


def measure_scope() -> None:
    """Print the shares of CLINC's test texts that are marked, for three random sets of intents."""
    print_row("Intents", "Model", "Out-of-scope texts marked", "In-scope texts marked")
    train, test = load_frames("clinc150", 20_000)
    assert test is not None
    splits = json.loads(fetch_source_file("clinc150_imbalanced.json").read_bytes())
    other_texts = [text for text, _ in splits["oos_test"]]
    intent_sets = np.random.default_rng(0).permutation(sorted(set(train.label)))[:45].reshape(3, 15)
    for number, intents in enumerate(intent_sets, 1):
        for name in ("hybrid", "ngrams"):
            model = run_comparison(
                train[train.label.isin(intents)], settings=[f"grid.models=[{name}]"]
            ).model
            texts = other_texts, test.text[test.label.isin(intents)]
            print_row(
                f"set {number}",
                name,
                *(f"{model.predict_details(t).out_of_scope.mean():.1%}" for t in texts),
            )


def measure_abstention() -> None:
    """Print precision and coverage on test rows under `min_precision=0.95`."""
    print_row("Data", "Accuracy without abstaining", "Precision", "Coverage")
    for name in ("trec", "sst2", "cr"):
        train, test = load_frames(name, 3000 if name != "cr" else 10_000)
        if test is None:
            test = train.sample(frac=0.25, random_state=0)
            train = train.drop(test.index)
        model = run_comparison(train).model
        labels = np.array(model.predict(test.text, min_precision=0.95)[0])
        is_labelled = np.array([label is not None for label in labels])
        precision = np.mean((labels == test.label)[is_labelled])
        accuracy = evaluate(model, test).scores["accuracy"].mean
        print_row(name, f"{accuracy:.1f}", f"{100 * precision:.1f}", f"{is_labelled.mean():.0%}")


def measure_drift() -> None:
    """Print the estimate and the score on later posts, for four newsgroups that are alike."""
    rows = []
    for (*_, split, group, number), post in read_archive_members(
        fetch_source_file("20news-bydate.tar.gz")
    ):
        if group in NEWSGROUPS:
            words = post.partition("\n\n")[2].split()[:60]
            text = " ".join([str(email.message_from_string(post)["Subject"]), *words])
            rows.append((text, group, int(number), split.endswith("test")))
    posts = DataFrame(rows, columns=["text", "label", "number", "is_later"])
    print_row("Sample", "Dates", "Estimate", "On later posts", "SVM on later posts")
    for seed in range(3):
        train = posts[~posts.is_later].sample(1200, random_state=seed)
        later = posts[posts.is_later].sample(800, random_state=seed)
        # The archive has no dates, but a newsgroup numbers its posts as they arrive.
        train["date"] = train.groupby("label").number.rank(pct=True)
        svm = create_ngram_pipeline(LinearSVC()).fit(train.text, train.label)
        for time in (False, None):
            evaluation = evaluate(run_comparison(train, time=time).model, later)
            assert evaluation.promised
            scores = evaluation.scores["accuracy"].mean, 100 * svm.score(later.text, later.label)
            dates = "ignored" if time is False else "detected"
            print_row(
                seed + 1,
                dates,
                format_bounded_estimate(100, evaluation.promised),
                *(f"{s:.1f}" for s in scores),
            )


PARTS = {
    "latency": measure_latency,
    "scope": measure_scope,
    "abstention": measure_abstention,
    "drift": measure_drift,
}

if __name__ == "__main__":
    print(describe_machine())
    logging.disable()
    for part in select_parts(PARTS):
        PARTS[part]()
