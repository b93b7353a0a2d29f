"""The batched SVM against scikit-learn's `LinearSVC`."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

from pipeline.tasks import load_task_type
from pipeline.training.svm import compute_svm_scores


@pytest.mark.parametrize("class_count", [3, 70])
def test_scores_match_scikit_learn(class_count):
    generator = np.random.default_rng(0)
    inputs = normalize(sparse.random(500, 300, 0.05, "csr", random_state=0))
    labels = (inputs @ generator.normal(size=(300, class_count))).argmax(axis=1)
    labels[:class_count] = range(class_count)
    weights = compute_sample_weight("balanced", labels[:400])
    scores_by_cost = compute_svm_scores(
        load_task_type(),
        inputs[:400],
        labels[:400],
        inputs[400:],
        class_count + 1,
        [0.3, 3],
        is_balanced=True,
    )
    assert (scores_by_cost.argmin(axis=2) == class_count).all()
    for scores, cost in zip(scores_by_cost, [0.3, 3], strict=True):
        reference = LinearSVC(C=cost).fit(inputs[:400], labels[:400], weights)
        assert scores[:, :-1] == pytest.approx(reference.decision_function(inputs[400:]), abs=0.03)
