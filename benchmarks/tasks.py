"""`compare` on multi-label and token data, beside the usual baselines. Parts: see `main`."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import pycrfsuite
import transformers
from pandas import DataFrame
from seqeval.metrics import accuracy_score
from seqeval.metrics import f1_score as compute_span_f1
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from benchmarks.corpora import load_frames
from benchmarks.deployment import create_ngram_pipeline
from benchmarks.harness import measure_command, measure_seconds, print_row, select_parts
from pipeline import compare
from pipeline.common.machine import describe_machine
from pipeline.data.corpus import Corpus
from pipeline.features.token_templates import TokenTemplateExtractor

ALL_ROWS = 100_000
TOKEN_DATASETS = ("wnut17", "wikigold", "wikigold_distant", "partut")
LARGER_ENCODER = "FacebookAI/roberta-base"
FINETUNED_MODEL = "distilbert/distilbert-base-uncased"


def load_split_frames(name: str) -> tuple[DataFrame, DataFrame]:
    """Return all training rows and the test rows. A dataset's validation rows are not used."""
    train, test = load_frames(name, ALL_ROWS)
    assert test is not None
    return train, test


def load_token_frames(name: str) -> tuple[DataFrame, DataFrame]:
    """Return the training and the test sentences, with the columns `tokens` and `tags`."""
    train, test = (
        DataFrame({"tokens": f.text.str.split(" "), "tags": f.label})
        for f in load_split_frames(name)
    )
    return train, test


def benchmark_multi_label() -> None:
    """Print the kept model's scores, and those of scikit-learn's balanced one-vs-rest SVM."""
    print("| Data | Selected | Macro-F1 | Micro-F1 | SVM, macro-F1 | SVM, micro-F1 |")
    for name in ("goemotions_multi", "reuters_multi"):
        train, test = load_split_frames(name)
        binarizer = MultiLabelBinarizer().fit(train.label)
        model = compare(train, test=test).model
        svm = create_ngram_pipeline(
            OneVsRestClassifier(LinearSVC(class_weight="balanced"), n_jobs=-1)
        )
        svm.fit(train.text, binarizer.transform(train.label))
        scores = (
            f1_score(binarizer.transform(test.label), predictions, average=average, zero_division=0)
            for predictions in (
                binarizer.transform(model.predict(test.text)[0]),
                svm.predict(test.text),
            )
            for average in ("macro", "micro")
        )
        print_row(name, model.objective, *(f"{100 * score:.1f}" for score in scores))


def predict_with_crf(train: DataFrame, test: DataFrame) -> list[list[str]]:
    """Return the tags that CRFsuite gives the test sentences, from our own sparse features."""
    sentences = [*train.tokens, *test.tokens]
    features, _ = TokenTemplateExtractor(1).extract_features(
        Corpus(list(map(" ".join, sentences)), "spaces")
    )
    names = features.counts.indices.reshape(features.counts.shape[0], -1).astype(str)
    sequences = [
        part.tolist() for part in np.split(names, np.cumsum(list(map(len, sentences)))[:-1])
    ]
    trainer = pycrfsuite.Trainer(
        params={"c1": 0.1, "c2": 0.1, "max_iterations": 100}, verbose=False
    )
    for sequence, tags in zip(sequences, train.tags, strict=False):
        trainer.append(sequence, tags)
    with tempfile.NamedTemporaryFile() as file:
        trainer.train(file.name)
        tagger = pycrfsuite.Tagger()
        tagger.open(file.name)
        return [tagger.tag(sequence) for sequence in sequences[len(train) :]]


def benchmark_tokens(names: tuple[str, ...] = TOKEN_DATASETS, encoder: str | None = None) -> None:
    """Print the mean test score over seeds, the kept model's by seqeval, and a CRF's."""
    print(
        f"| Data | Selected | Mean over seeds | Kept model, {encoder or 'default encoder'} | CRF |"
    )
    for name in names:
        train, test = load_token_frames(name)
        comparison = compare(train, test=test, encoder=encoder)
        compute_score = compute_span_f1 if comparison.metric == "span_f1" else accuracy_score
        tag_lists = (
            [text.tags for text in comparison.model.predict(test.tokens)[0]],
            predict_with_crf(train, test),
        )
        scores = (100 * compute_score(list(test.tags), tags) for tags in tag_lists)
        mean_score = comparison.model.metadata["estimate"]["mean"]
        print_row(
            name, comparison.model.objective, *(f"{score:.1f}" for score in (mean_score, *scores))
        )


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its finished children."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_finetuning_epoch(train: DataFrame, directory: str) -> float:
    """Return the CPU seconds of one epoch of `Trainer`, with its default arguments."""
    tag_ids = {tag: index for index, tag in enumerate(sorted(set(train.tags.explode())))}
    tokenizer = transformers.AutoTokenizer.from_pretrained(FINETUNED_MODEL)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        FINETUNED_MODEL, num_labels=len(tag_ids)
    )
    examples = []
    for tokens, tags in zip(train.tokens, train.tags, strict=True):
        inputs = tokenizer(tokens, is_split_into_words=True, truncation=True)
        labels = [-100 if word is None else tag_ids[tags[word]] for word in inputs.word_ids()]
        examples.append({**inputs, "labels": labels})
    arguments = transformers.TrainingArguments(
        directory,
        num_train_epochs=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    trainer = transformers.Trainer(model, arguments, collator, examples)
    trainer.remove_callback(transformers.PrinterCallback)
    return measure_seconds(trainer.train, get_cpu_seconds)


def benchmark_cost() -> None:
    """Print the CPU time of the command on wnut17, with an empty cache, and of fine-tuning."""
    train, test = load_token_frames("wnut17")
    with tempfile.TemporaryDirectory() as directory:
        for name, frame in (("train", train), ("test", test)):
            frame.to_json(f"{directory}/{name}.jsonl", orient="records", lines=True)
        start_seconds = get_cpu_seconds()
        usage = measure_command(
            Path(directory),
            "compare train.jsonl --test test.jsonl --out out --jobs 1",
            environment={"LOSSBENCH_CACHE": directory},
        )
        seconds = get_cpu_seconds() - start_seconds
        print("| `compare`, CPU s | Memory | One epoch of `Trainer`, CPU s | Ratio |")
        reference_seconds = measure_finetuning_epoch(train, directory)
    print_row(
        f"{seconds:.0f}",
        f"{usage.megabytes:,.0f} MB",
        f"{reference_seconds:.0f}",
        f"{seconds / reference_seconds:.2f}",
    )


def generate_frame(row_count: int, label_count: int, is_tagged: bool) -> DataFrame:
    """Return texts of 12 words, of which 2 each reveal a label or begin an entity of that type."""
    rng = np.random.default_rng(0)
    rows = []
    for labels in rng.integers(label_count, size=(row_count, 2)):
        words = [f"word{number}" for number in rng.zipf(1.3, 12) % 20_000]
        words[2::5] = [f"Topic{label}x{rng.integers(5)}" for label in labels]
        tags = ["O"] * len(words)
        tags[2::5] = [f"B-{label}" for label in labels]
        rows.append(
            (words, tags) if is_tagged else (" ".join(words), [f"label{n}" for n in labels])
        )
    return DataFrame(rows, columns=["tokens", "tags"] if is_tagged else ["text", "labels"])


def benchmark_growth() -> None:
    """Print the cost of `compare` without an encoder, at ten times the rows and the labels."""
    print("| Task | Rows | Labels | Time and memory | Ten times the rows | Ten times the labels |")
    for task, model, row_count in (
        ("multi_label", "ngrams", 2000),
        ("token_labeling", "token_features", 400),
    ):
        usages = []
        for size in ((row_count, 8), (10 * row_count, 8), (row_count, 80)):
            with tempfile.TemporaryDirectory() as directory:
                frame = generate_frame(*size, is_tagged=model == "token_features")
                frame.to_json(f"{directory}/data.jsonl", orient="records", lines=True)
                settings = f"-S grid.models=[{model}] -S protocol.repeats=1 -S protocol.folds=3"
                usages.append(
                    measure_command(
                        Path(directory), f"compare data.jsonl --out out --jobs 1 {settings}"
                    )
                )
        base, *larger = usages
        ratios = (
            f"{u.seconds / base.seconds:.1f}×, {u.megabytes / base.megabytes:.1f}×" for u in larger
        )
        print_row(task, f"{row_count:,}", 8, base, *ratios)


def main() -> None:
    """Run the parts that the command line names."""
    parts = {
        "multi_label": benchmark_multi_label,
        "tokens": benchmark_tokens,
        "larger_encoder": lambda: benchmark_tokens(TOKEN_DATASETS[1:3], LARGER_ENCODER),
        "cost": benchmark_cost,
        "growth": benchmark_growth,
    }
    print(describe_machine())
    for name in select_parts(parts):
        parts[name]()


if __name__ == "__main__":
    main()
