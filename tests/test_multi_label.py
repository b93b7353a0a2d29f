"""Multi-label classification: files, metrics, thresholds, losses, and `compare` end to end."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, special
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from sklearn.svm import LinearSVC
from torch.nn import functional

from pipeline import cli, compare, evaluate, review
from pipeline.analysis.statistics import compute_jackknife_pseudo_values
from pipeline.common.errors import UserError
from pipeline.comparison.user_data import read_user_data
from pipeline.data import synthetic
from pipeline.deployment.export import export_model
from pipeline.experiment.result_files import read_results
from pipeline.losses import EnsembleLoss
from pipeline.metrics.macro_f1 import macro_f1
from pipeline.metrics.micro_f1 import micro_f1
from pipeline.predict import Predictor
from pipeline.tasks import ScoredRows, load_task_type
from pipeline.training.calibration import fit_temperature
from pipeline.training.svm import compute_svm_scores

TASK = load_task_type("multi_label", ["a", "b", "c"])
LABEL_SETS = [["a"], ["a", "b"], [], ["b", "c"], ["c"], ["b"]] * 3
TEXTS = [f"text number {index}, with a comma" for index in range(len(LABEL_SETS))]
ROWS = list(zip(TEXTS, LABEL_SETS, strict=True))


def format_csv(**columns):
    return pd.DataFrame({"text": TEXTS, **columns}).to_csv(index=False)


def format_json_lines(convert):
    return "".join(json.dumps({"text": text, **convert(labels)}) + "\n" for text, labels in ROWS)


def create_indicators(true=1, false=0):
    return {name: [true if name in labels else false for labels in LABEL_SETS] for name in "abc"}


def create_label_studio_task(text, *annotations):
    results = (
        [{"from_name": "topic", "value": {"choices": labels}}] if labels else []
        for labels in annotations
    )
    return {"id": text, "data": {"text": text}, "annotations": [{"result": r} for r in results]}


FILES = {
    **{
        f"joined{index}.csv": format_csv(labels=list(map(separator.join, LABEL_SETS)))
        for index, separator in enumerate(["|", ", ", ";", "#", "\n", "+"])
    },
    "pandas.csv": format_csv(labels=LABEL_SETS),
    "tuples.csv": format_csv(labels=list(map(tuple, LABEL_SETS))),
    "sets.csv": format_csv(labels=list(map(set, LABEL_SETS))),
    "title.csv": "Report,2026\n" + format_csv(**create_indicators()),
    "dated.csv": format_csv(date=["2026-01-01", "2026-01-02"] * 9, **create_indicators()),
    "prodigy_binary.jsonl": "".join(
        json.dumps(
            {"text": text, "label": name, "answer": "accept" if name in labels else "reject"}
        )
        + "\n"
        for text, labels in ROWS
        for name in "abc"
    ),
    "spacy_pairs.json": json.dumps(
        [[text, {"cats": {n: n in labels for n in "abc"}}] for text, labels in ROWS]
    ),
    "evidence.jsonl": format_json_lines(lambda labels: {"labels": labels, "spans": [[0, 4, "X"]]}),
    "numpy.csv": format_csv(labels=[str(np.array(labels)) for labels in LABEL_SETS]),
    "indicators.csv": format_csv(id=range(len(TEXTS)), **create_indicators()),
    "booleans.csv": format_csv(**create_indicators("TRUE", "FALSE")),
    "crosses.csv": format_csv(**create_indicators("x", "")),
    "doccano.jsonl": format_json_lines(lambda labels: {"label": labels}),
    "prodigy.jsonl": format_json_lines(lambda labels: {"accept": labels, "answer": "accept"})
    + '{"text": "rejected", "accept": ["a"], "answer": "reject"}\n',
    "spacy.jsonl": format_json_lines(
        lambda labels: {"cats": {n: float(n in labels) for n in "abc"}}
    ),
    "fasttext.txt": "".join(
        "".join(f"__label__{n} " for n in labels) + f"{text}\n" for text, labels in ROWS
    ),
    "label_studio.json": json.dumps(
        [create_label_studio_task(text, labels, labels, ["c"]) for text, labels in ROWS]
        + [create_label_studio_task("not annotated")]
    ),
}


def read_file(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content)
    return read_user_data(tmp_path / name, None, **options).raw


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_rows(tmp_path, name):
    raw = read_file(tmp_path, name, FILES[name])
    assert raw.task_type == "multi_label"
    assert [(text, sorted(labels)) for text, labels, _ in raw.rows] == ROWS


def test_indicator_vectors_are_labelled_by_index():
    frame = pd.DataFrame(
        {"text": TEXTS, "labels": list(TASK.encode_targets(LABEL_SETS).astype(int))}
    )
    rows = read_user_data(frame, None).raw.rows
    assert [labels for _, labels, _ in rows[:4]] == [["0"], ["0", "1"], [], ["1", "2"]]


def test_repeated_label_option_selects_indicator_columns(tmp_path):
    raw = read_file(tmp_path, "a.csv", FILES["indicators.csv"], label=["A", "b"])
    assert [labels for _, labels, _ in raw.rows[:4]] == [["a"], ["a", "b"], [], ["b"]]


def test_one_hot_columns_are_single_labels(tmp_path):
    raw = read_file(tmp_path, "a.csv", format_csv(a=[1, 0] * 9, b=[0, 1] * 9))
    assert (raw.task_type, raw.rows[1][1]) == ("single_label", "b")


@pytest.mark.parametrize(
    "content",
    [format_csv(label=["a", "b"] * 8 + ["a", "a|b"]), format_csv(a=[1, 0, 0] * 6, b=[0, 1, 0] * 6)],
    ids=["one joined cell", "at most one indicator"],
)
def test_ambiguous_file_needs_task_option(tmp_path, content):
    with pytest.raises(UserError, match="--task multi_label"):
        read_file(tmp_path, "a.csv", content)
    assert len(read_file(tmp_path, "a.csv", content, task="multi_label").rows) == len(TEXTS)


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "1,5", "5"],
        ["Science", "Fiction", "Science Fiction"],
        ["a", "a|b", "a|c", "c"],
        ["[0, 5]", "[5, 9]"],
    ],
)
def test_labels_that_may_be_whole_need_task_option(tmp_path, labels):
    with pytest.raises(UserError, match=r"may have one class.*--whole-labels"):
        read_file(tmp_path, "a.csv", format_csv(label=(labels * 9)[:18]))


def test_separator_is_the_one_that_gives_fewest_labels_in_each_file(tmp_path):
    (tmp_path / "a.csv").write_text(
        format_csv(label=["c# java", "go c#", "java go", "go", "c#", "java"] * 3)
    )
    (tmp_path / "b.csv").write_text("text,label\nnew,go;java\n")
    assert set(read_user_data(tmp_path / "a.csv", tmp_path / "b.csv").labels_by_class) == {
        "c#",
        "go",
        "java",
    }


def test_row_per_text_and_label_is_merged(tmp_path):
    content = pd.DataFrame(ROWS, columns=["text", "label"]).explode("label").to_csv(index=False)
    assert [
        row[:2] for row in read_file(tmp_path, "a.csv", content, task="multi_label").rows
    ] == ROWS


def test_single_label_task_refuses_several_labels(tmp_path):
    with pytest.raises(UserError, match="line 3: some rows have several labels"):
        read_file(tmp_path, "a.csv", FILES["joined0.csv"], task="single_label")


def test_other_value_in_indicator_column_names_its_line(tmp_path):
    columns = create_indicators()
    columns["b"][4] = -1
    with pytest.raises(UserError, match="line 6: column 'b' has '-1'"):
        read_file(tmp_path, "a.csv", format_csv(**columns))
    assert len(read_file(tmp_path, "a.csv", format_csv(**columns), drop_labels=[-1]).rows) == 17


def draw_scores(row_count, seed=0):
    """Return logits of three labels, the last rare, and targets that are drawn from them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal([0, -2, -5], 2, (row_count, 3))
    return logits, rng.random(logits.shape) < special.expit(logits)


@pytest.mark.parametrize(("metric", "average"), [(micro_f1, "micro"), (macro_f1, "macro")])
def test_score_and_jackknife_match_scikit_learn(metric, average):
    logits, targets = draw_scores(60)
    predictions = logits > -1

    def compute_score(rows):
        return 100 * f1_score(targets[rows], predictions[rows], average=average)

    rows = np.arange(len(targets))
    values = compute_jackknife_pseudo_values(TASK, metric, targets, predictions)
    leave_one_out = np.array([compute_score(rows != row) for row in rows])
    assert values == pytest.approx(
        compute_score(rows) + 59 * (leave_one_out.mean() - leave_one_out)
    )


def fit_and_decode(logits, targets, new_logits):
    offsets = TASK.fit_offsets(ScoredRows(logits, targets, None), macro_f1, targets.sum(axis=0))
    return TASK.decode_predictions(new_logits + offsets)


def test_thresholds_undo_shift_and_scale_and_beat_one_half():
    logits, targets = draw_scores(2000)
    new_logits, new_targets = draw_scores(20_000, seed=1)
    predictions = fit_and_decode(logits, targets, new_logits)
    assert (
        predictions == fit_and_decode(3 * logits + 7, targets, 3 * new_logits + 7)
    ).mean() > 0.9999
    scores = [f1_score(new_targets, p, average="macro") for p in (predictions, new_logits > 0)]
    assert scores[0] > scores[1] + 0.03


def test_calibration_recovers_probabilities_from_distorted_scores():
    logits, targets = draw_scores(5000)
    scores = logits / 4 + [1, 0.8, 1.2]
    probabilities = fit_temperature(TASK, scores, targets).compute_probabilities(TASK, scores)
    assert np.abs(probabilities - special.expit(logits)).mean() < 0.01


def test_missing_noise_removes_exact_nested_share_of_labels():
    _, targets = draw_scores(100)
    low, high = (
        TASK.add_label_noise(targets, np.arange(100), rate, "missing", 3, np.random.default_rng(0))
        for rate in (0.2, 0.5)
    )
    assert (high <= low).all() and (low <= targets).all()
    assert targets.sum() - low.sum() == round(0.2 * targets.sum())


def test_balanced_svm_matches_scikit_learn():
    inputs = normalize(sparse.random(300, 100, 0.1, "csr", random_state=0))
    targets = inputs @ np.random.default_rng(0).normal(size=(100, 3)) > 0.8
    (scores,) = compute_svm_scores(
        TASK, inputs[:250], targets[:250], inputs[250:], 3, is_balanced=True
    )
    for index in range(3):
        reference = LinearSVC(class_weight="balanced").fit(inputs[:250], targets[:250, index])
        assert scores[:, index] == pytest.approx(
            reference.decision_function(inputs[250:]), abs=0.03
        )


LOGITS, TARGETS = (torch.tensor(array, dtype=torch.float64) for array in draw_scores(20))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ce_is_binary_cross_entropy(reduction):
    loss = EnsembleLoss(["ce"], "fixed", reduction, multi_label=True)
    expected = functional.binary_cross_entropy_with_logits(LOGITS, TARGETS, reduction=reduction)
    assert loss(LOGITS, TARGETS).item() == pytest.approx(expected.item())


def test_weighted_ce_balances_each_label():
    loss = EnsembleLoss(
        ["weighted_ce"], "fixed", multi_label=True, class_counts=[50, 20, 5], rows=100
    )
    weights = torch.where(
        TARGETS > 0, 50 / torch.tensor([50, 20, 5]), 50 / torch.tensor([50, 80, 95])
    )
    expected = functional.binary_cross_entropy_with_logits(LOGITS, TARGETS, weights)
    assert loss(LOGITS, TARGETS).item() == pytest.approx(expected.item())


def test_asymmetric_loss_matches_hand_calculation():
    loss = EnsembleLoss(
        {"asymmetric": {"gamma": 2.0, "margin": 0.1}}, "fixed", "sum", multi_label=True
    )
    logits = torch.tensor([[0.25, 0.6, 0.05]]).logit()
    expected = np.log(4) + 0.5**2 * np.log(2) + 0
    assert loss(logits, torch.tensor([[1, 0, 0]])).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "term", "focal gce correntropy hinge score_hinge smooth_hinge label_smoothing nce".split()
)
def test_term_equals_its_two_class_form(term):
    pairs = torch.stack([torch.zeros_like(LOGITS), LOGITS], dim=1)
    expected = EnsembleLoss([term], "fixed", "none")(pairs, TARGETS.long()).sum(dim=1)
    torch.testing.assert_close(
        EnsembleLoss([term], "fixed", "none", multi_label=True)(LOGITS, TARGETS), expected
    )


def test_invalid_multi_label_arguments_are_named():
    with pytest.raises(ValueError, match="0 or 1"):
        EnsembleLoss(multi_label=True)(LOGITS, TARGETS / 2)
    with pytest.raises(ValueError, match="does not apply to multi-label"):
        EnsembleLoss(["ldam"], multi_label=True, class_counts=[1, 1, 1], rows=9)(LOGITS, TARGETS)


def create_frame(row_count):
    """Return texts of 0 to 2 topics."""
    corpus = iter(
        np.random.default_rng(0)
        .permutation(list(synthetic.generate_corpus(2 * row_count)))
        .tolist()
    )
    rows = []
    for index in range(row_count):
        parts = [next(corpus) for _ in range(index % 3)]
        text = " ".join(text for text, _, _ in parts) or f"nothing to see {index}"
        rows.append((text, sorted({topic for _, topic, _ in parts})))
    return pd.DataFrame(rows, columns=["text", "labels"])


FRAME = create_frame(900)
SETTINGS = ["protocol.folds=2", "protocol.repeats=1", "run.jobs=1"]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Return `compare`'s result and directory. Its first row has a missing label."""
    directory = tmp_path_factory.mktemp("multi") / "out"
    frame = FRAME[:600].copy()
    frame.loc[0, "text"] = " ".join(f"food{index}" for index in range(12))
    return compare(frame, out=directory, settings=[*SETTINGS, "grid.models=[ngrams]"]), directory


def test_compare_tunes_every_loss_and_audits_missing_label(compared):
    comparison, directory = compared
    assert {"ce", "asymmetric", "ensemble", "blend"} < set(comparison.table.objective)
    assert "micro-F1" in comparison.answer and "macro-F1" in comparison.answer
    assert "review" not in comparison.answer
    issue = comparison.audit.loc[0]
    assert (issue.label, issue.suggested, issue.flagged) == ([], ["food"], True)
    assert "accuracy" not in json.loads((directory / "reports/metrics.json").read_text())


def test_stored_predictions_give_the_reported_score(compared):
    comparison, directory = compared
    _, runs = read_results(directory / "results/data-ngrams-ce.json")
    targets, predictions = (
        np.concatenate([getattr(r, n) for r in runs]) for n in ("labels", "predictions")
    )
    expected = 100 * f1_score(targets, predictions, average=comparison.metric.removesuffix("_f1"))
    assert comparison.table.set_index("objective").score["ce"] == pytest.approx(expected)


def test_evaluate_of_export_matches_scikit_learn(compared, tmp_path):
    export_model(compared[1], tmp_path / "export")
    predictor = Predictor(tmp_path / "export")
    labels, _ = predictor.predict(FRAME.text[600:])
    binarizer = MultiLabelBinarizer().fit(FRAME.labels)
    expected = 100 * f1_score(
        *map(binarizer.transform, (FRAME.labels[600:], labels)), average="micro"
    )
    evaluation = evaluate(predictor, FRAME[600:].assign(labels=FRAME.labels.str.join("; ")))
    assert evaluation.scores["micro_f1"].mean == pytest.approx(expected)
    assert expected > 75 and evaluation.has_estimate_held
    assert predictor.predict(["", "ЖЖЖ"])[0] == [[], []]


def test_predicted_labels_are_lists_or_joined(compared, tmp_path):
    texts = [
        next(text for text, labels in FRAME[3:].values if labels == ["food", "sport"]),
        "nothing to see",
    ]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "new.csv", index=False)
    for suffix in ("csv", "jsonl", "parquet"):
        cli.predict(compared[1], tmp_path / "new.csv", output=tmp_path / f"out.{suffix}")
    assert list(pd.read_csv(tmp_path / "out.csv", keep_default_na=False).label) == [
        "food|sport",
        "",
    ]
    for frame in (
        pd.read_parquet(tmp_path / "out.parquet"),
        pd.read_json(tmp_path / "out.jsonl", lines=True),
    ):
        assert list(map(list, frame.label)) == [["food", "sport"], []]


def test_unsupported_options_name_the_task(compared):
    comparison, directory = compared
    calls = {
        "review": lambda: review(directory),
        "--min-precision": lambda: comparison.model.predict(["a"], 0.9),
        "--verified": lambda: compare(FRAME, verified=pd.DataFrame()),
        "protocol.metric": lambda: compare(
            FRAME, metric="accuracy", settings=["grid.models=[ngrams]"]
        ),
    }
    for option, call in calls.items():
        with pytest.raises(UserError, match=f"{option}.* multi_label"):
            call()


def test_network_trains_on_multi_labels_with_a_label_that_only_tests_have():
    test = FRAME[600:].assign(labels=[["new"], *FRAME.labels[601:]])
    settings = [
        "grid.models=[linear]",
        "grid.objectives=[ce,adaptive]",
        "protocol.seeds=1",
        "train.epochs=3",
        "train.tune=false",
    ]
    comparison = compare(FRAME[:600], test=test, metric="micro_f1", settings=[*SETTINGS, *settings])
    assert "new" not in comparison.model.classes
    assert (comparison.table.query("model == 'linear'").score > 65).all()
