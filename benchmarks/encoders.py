"""Encoding and fine-tuning against the libraries' defaults.

Usage: python -m benchmarks.encoders [encoding] [finetuning]
"""

import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
import transformers
from pandas import DataFrame
from sentence_transformers import SentenceTransformer

from benchmarks.corpora import create_comparison_context, create_long_texts, load_frames
from benchmarks.harness import measure_seconds, print_row, select_parts
from pipeline.common.hardware import use_single_thread
from pipeline.common.machine import describe_machine
from pipeline.data.dataset import TRAIN
from pipeline.features.encoder.config import EncoderConfig
from pipeline.features.encoder.fast_layers import list_product_dtypes
from pipeline.features.encoder.frozen import load_frozen_encoder
from pipeline.features.encoder.revisions import get_encoder_directory, pin_encoder
from pipeline.training.backends.sequential import Trainer

WARM_UP_TEXT_COUNT = 32
PROMPT = "query: "  # of the default encoder


def measure_encoding(name: str, frame: DataFrame) -> None:
    """Print the speedup over `SentenceTransformer.encode` on all cores, excluding loading."""
    pinned_encoder = pin_encoder(EncoderConfig())
    texts = list(frame.text)
    reference = SentenceTransformer(str(get_encoder_directory(pinned_encoder)), device="cpu")
    reference.encode(texts[:WARM_UP_TEXT_COUNT])
    start_time = time.perf_counter()
    expected = reference.encode(texts, prompt=PROMPT)
    reference_seconds = time.perf_counter() - start_time
    mean = expected.mean(axis=0)

    cells = [f"{len(texts) / reference_seconds:.0f}"]
    device = torch.device("cpu")
    for dtype in list_product_dtypes(device):
        encoder = load_frozen_encoder(pinned_encoder, device, dtype)
        list(encoder.encode_batches(texts[:WARM_UP_TEXT_COUNT], show_progress=False))
        vectors = np.empty_like(expected)
        start_time = time.perf_counter()
        for indices, batch_vectors, _ in encoder.encode_batches(texts, show_progress=False):
            vectors[indices] = batch_vectors
        speedup = reference_seconds / (time.perf_counter() - start_time)
        cosines = torch.cosine_similarity(
            torch.tensor(vectors - mean), torch.tensor(expected - mean)
        )
        cells += [f"{speedup:.2f}×", f"{cosines.min():.4f}"]
    print_row(name, *cells)


@use_single_thread()
def measure_finetuning(name: str, frame: DataFrame) -> None:
    """Print the seconds per epoch on one core, against transformers' `Trainer` at equal batches."""
    grid = {"models": ["finetuned"], "objectives": ["ce"]}
    context, corpus = create_comparison_context(frame, grid)
    dataset = replace(context.dataset, roles=np.full_like(context.dataset.roles, TRAIN))
    context = replace(context, dataset=dataset)
    trial = context.experiment.trials[0]
    seconds = measure_seconds(Trainer(context, trial).train_epoch)

    encoder_directory = get_encoder_directory(pin_encoder(EncoderConfig()))
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder_directory)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        encoder_directory, num_labels=context.class_count
    )
    examples = [
        {**tokenizer(PROMPT + text, truncation=True), "label": target}
        for text, target in zip(corpus.texts, dataset.targets, strict=True)
    ]
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = transformers.TrainingArguments(
            output_directory,
            per_device_train_batch_size=trial.train.batch_size,
            num_train_epochs=1,
            save_strategy="no",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        reference = transformers.Trainer(
            model, arguments, train_dataset=examples, processing_class=tokenizer
        )
        reference.remove_callback(transformers.PrinterCallback)
        reference_seconds = measure_seconds(reference.train)
    times = f"{seconds:.1f}", f"{reference_seconds:.1f}"
    print_row(name, context.class_count, *times, f"{reference_seconds / seconds:.1f}×")


def benchmark_encoding() -> None:
    """Print the table of encoding speed, on short, medium and long texts."""
    dtypes = list_product_dtypes(torch.device("cpu"))
    print_row("Texts", "Theirs, per second", *(f"{dtype} | Lowest cosine" for dtype in dtypes))
    for name, row_count in (("clinc150", 3000), ("mr", 2000), ("movie_reviews", 100)):
        measure_encoding(name, load_frames(name, row_count)[0])


def benchmark_finetuning() -> None:
    """Print the table of fine-tuning speed."""
    print("| Texts | Classes | Ours, s | `Trainer`, s | Ratio |")
    for name in ("mr", "goemotions", "clinc150"):
        measure_finetuning(name, load_frames(name, 512)[0])
    measure_finetuning("mr × 6", create_long_texts(load_frames("mr")[0], 128, 6))


def main() -> None:
    """Run the parts that the command line names."""
    parts = {"encoding": benchmark_encoding, "finetuning": benchmark_finetuning}
    print(describe_machine())
    for name in select_parts(parts):
        parts[name]()


if __name__ == "__main__":
    main()
