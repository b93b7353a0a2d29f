"""A tuned TF-IDF linear SVM and the majority class, on the experiments' splits and noisy labels."""

import time

import numpy as np

from pipeline.common.machine import describe_machine
from pipeline.features.tfidf import TfidfExtractor
from pipeline.training.context import RunContext
from pipeline.training.run_result import RunResult
from pipeline.training.svm import compute_svm_scores

COSTS = (1.0, 0.2, 5.0, 0.04)  # the SVM's C; validation scores choose, and the first wins a tie
MAX_NGRAM_COUNT = 1_000_000


def fit_baselines(context: RunContext) -> dict[str, RunResult]:
    """Return the runs "svm" and "majority", for a `context` whose features are `NgramCounts`.

    The SVM's classes are balanced unless the metric is accuracy or span F1.
    """
    start_time = time.thread_time()
    train_rows = context.train_rows
    targets = context.targets[train_rows]
    extractor = TfidfExtractor(min_documents=1, max_feature_count=MAX_NGRAM_COUNT)
    extractor.load_state(extractor.fit_state(context.features, train_rows, context.class_count))
    inputs = extractor.transform_features(context.features)
    is_balanced = context.experiment.metric not in ("accuracy", "span_f1")
    task_type = context.dataset.task_type
    scores_by_cost = compute_svm_scores(
        task_type,
        inputs[train_rows],
        targets,
        inputs[context.scored_rows],
        context.class_count,
        COSTS,
        is_balanced,
    )
    candidates = map(context.decode_scores, scores_by_cost)
    svm_predictions = max(candidates, key=context.compute_validation_score)
    svm_seconds = round(time.thread_time() - start_time, 3)

    majority_scores = np.full((len(context.scored_rows), context.class_count), -1, np.int8)
    majority_scores[:, context.class_counts.argmax()] = 1
    is_text_start = context.dataset.is_text_start[context.scored_rows]
    majority_predictions = task_type.decode_predictions(majority_scores, is_text_start)
    machine = describe_machine()
    return {
        "svm": context.create_result(svm_predictions, cpu_seconds=svm_seconds, machine=machine),
        "majority": context.create_result(majority_predictions, cpu_seconds=0.0, machine=machine),
    }
