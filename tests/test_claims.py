"""Verdicts, caveats and summary sentences, on synthetic results with preset accuracies."""

import itertools
import re

import pytest

from pipeline.analysis.comparisons import (
    compute_objective_differences,
    estimate_mean,
    list_objectives_tied_with_best,
)
from pipeline.analysis.results import filter_rows
from pipeline.report.sections import build_detail_sections, render_pooled_summary
from pipeline.reproduction.analysis import ReproductionAnalysis
from pipeline.reproduction.caveats import enable_caveats
from pipeline.reproduction.claims import (
    INCONCLUSIVE,
    NOT_REPRODUCED,
    NOT_RUN,
    REPRODUCED,
    evaluate_claims,
)
from pipeline.reproduction.published import PAPERS
from pipeline.reproduction.sensitivity_analysis import (
    build_sensitivity_blocks,
    is_default_grid,
    summarize_scale_dependent_results,
)
from tests.factories import create_report_data, create_scorer

# Row indices in the result of evaluate_claims.
BEATS_SINGLES, BEATS_KIM, CE_BEST, CE_WEIGHT, TIME, NOISE, SST1, SST2 = range(8)


def list_claims(report_data):
    enable_caveats(report_data)
    return list(evaluate_claims(report_data).itertuples())


def create_noise_gain_scorer(gain, amplitude=0):
    """Score 60, plus `gain` ± `amplitude` by run for the ensemble at 30% noise."""

    def compute_accuracy(experiment, noise, run):
        if experiment.objective == "ensemble" and noise == 0.3:
            return 60 + gain + amplitude * (-1) ** run
        return 60

    return compute_accuracy


def create_timer(*ensemble_seconds):
    """Cycle through `ensemble_seconds` by epoch for the ensemble. Other objectives take 1 s."""

    def get_seconds(objective, epoch):
        if objective == "ensemble":
            return ensemble_seconds[epoch % len(ensemble_seconds)]
        return 1

    return get_seconds


@pytest.mark.parametrize(
    ("claim", "results", "verdict"),
    [
        (BEATS_SINGLES, {"accuracy": create_scorer(ensemble=75)}, REPRODUCED),
        (BEATS_SINGLES, {"accuracy": create_scorer(ensemble=75, hinge=76)}, NOT_REPRODUCED),
        (BEATS_SINGLES, {"accuracy": create_scorer(20, ensemble=73)}, INCONCLUSIVE),
        # Kim's mean on these datasets is 71.1.
        (BEATS_KIM, {"accuracy": create_scorer(ensemble=75)}, REPRODUCED),
        (BEATS_KIM, {"accuracy": create_scorer(ensemble=71)}, NOT_REPRODUCED),
        (BEATS_KIM, {"accuracy": create_scorer(20, ensemble=74)}, INCONCLUSIVE),
        (CE_BEST, {"accuracy": create_scorer(ce=73)}, REPRODUCED),
        (CE_BEST, {"accuracy": create_scorer(correntropy=73)}, NOT_REPRODUCED),
        (CE_BEST, {"accuracy": create_scorer(20, ce=71)}, INCONCLUSIVE),
        (CE_WEIGHT, {"weights": lambda run: [0.8, 0.1, 0.1]}, REPRODUCED),
        (CE_WEIGHT, {}, NOT_REPRODUCED),
        (CE_WEIGHT, {"weights": lambda run: [run % 2, 0.5, 0]}, INCONCLUSIVE),
        (TIME, {"seconds": create_timer(1.04, 1.05)}, REPRODUCED),
        (TIME, {"seconds": create_timer(1.3, 1.31)}, NOT_REPRODUCED),
        (TIME, {"seconds": create_timer(1.0, 1.2)}, INCONCLUSIVE),
        (NOISE, {"accuracy": create_noise_gain_scorer(5)}, REPRODUCED),
        (NOISE, {"accuracy": create_noise_gain_scorer(0)}, NOT_REPRODUCED),
        (NOISE, {"accuracy": create_noise_gain_scorer(2, amplitude=20)}, INCONCLUSIVE),
        (SST1, {"accuracy": create_scorer(ensemble=58)}, REPRODUCED),
        (SST1, {"accuracy": create_scorer(ensemble=46)}, NOT_REPRODUCED),
        (SST1, {"accuracy": create_scorer(10, ensemble=55)}, INCONCLUSIVE),
        (SST2, {"accuracy": create_scorer(ensemble=94)}, REPRODUCED),
        (SST2, {"accuracy": create_scorer(ensemble=87)}, NOT_REPRODUCED),
    ],
)
def test_verdict_follows_results(claim, results, verdict):
    assert list_claims(create_report_data(**results))[claim].verdict == verdict


def test_claim_without_matching_experiments_is_not_run():
    only_ce = create_report_data("grid.objectives=[ce]", "linear.noise=[0]")
    assert {claim.verdict for claim in list_claims(only_ce)} == {NOT_RUN}
    user_data = create_report_data(is_user_dataset=True)
    assert {claim.verdict for claim in list_claims(user_data)} == {NOT_RUN}


def test_noise_claim_uses_only_datasets_with_both_rates():
    without_noise = "grid.datasets=[reuters]", "grid.models=[linear]"
    report_data = create_report_data(*without_noise, accuracy=create_scorer(ensemble=80))
    assert list_claims(report_data)[NOISE].estimate == 0


def test_published_accuracy_never_refutes_claim():
    trec = create_report_data("grid.datasets=[trec]", accuracy=create_scorer(ensemble=91.2))
    assert list_claims(trec)[BEATS_KIM].verdict == INCONCLUSIVE  # the paper is below Kim on trec
    sst1 = create_report_data(accuracy=create_scorer(ensemble=57))
    assert list_claims(sst1)[SST1].verdict == REPRODUCED


def test_single_seed_reports_no_best_objective():
    one_seed = "grid.datasets=[sst1]", "linear.datasets=[]", "protocol.seeds=1"
    report_data = create_report_data(
        *one_seed, accuracy=create_scorer(ensemble=90), is_user_dataset=True
    )
    assert render_pooled_summary(report_data).startswith("One seed")
    assert list_objectives_tied_with_best(report_data.entries) == []


def test_caveats_list_changed_settings():
    changes = "linear.noise_kind=class_conditional", "search=[{lr_factor: 3}]"
    claim = list_claims(create_report_data(*changes, "objectives.ce={terms: [gce]}"))[NOISE]
    assert "class_conditional; a search on validation scores; ce is redefined." in claim.caveats


def test_caveats_apply_only_to_affected_claims():
    claims = list_claims(create_report_data("protocol.seeds=2", "loss.sigma=1"))
    assert "2 seeds" in claims[SST1].caveats
    assert "sample of word2vec" in claims[SST1].caveats
    assert (
        claims[NOISE].caveats == "Changed settings: loss.sigma = 1.0. "
        "For spam, SpamAssassin stands in for the TREC corpus."
    )


def test_objectives_not_significantly_worse_are_tied_with_best():
    report_data = create_report_data(accuracy=create_scorer(ce=80, hinge=79.95, ensemble=75))
    assert list_objectives_tied_with_best(filter_rows(report_data.entries, dataset="sst1")) == [
        "ce",
        "hinge",
    ]


@pytest.mark.parametrize(("test_score", "expected_variant"), [(60, "fast"), (80, "ce")])
def test_variants_are_selected_by_validation_score(test_score, expected_variant):
    variant = "objectives.fast={terms: [ce], variant_of: ce, train: {lr: 0.1}}"
    report_data = create_report_data(
        variant, "grid.objectives=[ce,fast]", accuracy=create_scorer(fast=test_score)
    )
    entries = filter_rows(report_data.entries, model="static")
    assert (list(entries.objective), list(entries.variant)) == (["ce"] * 3, [expected_variant] * 3)


def test_answer_without_ce_names_best_objective_by_validation_score():
    report_data = create_report_data(
        "grid.objectives=[gce,hinge]", "linear.datasets=[]", accuracy=create_scorer(gce=80)
    )
    answer = render_pooled_summary(report_data)
    assert "best mean validation score is hinge, whose mean test accuracy is 70.0" in answer


@pytest.mark.parametrize(
    ("devices", "expected_text"),
    [({}, "order, dropout and"), ({"ce": "A100"}, "different dropout masks")],
)
def test_method_reports_shared_dropout_only_on_one_device(devices, expected_text):
    _, method = itertools.islice(build_detail_sections(create_report_data(devices=devices)), 2)
    assert expected_text in method


def test_gap_to_kim_is_decomposed_into_ce_and_loss_components():
    report_data = create_report_data(accuracy=create_scorer(ensemble=65))  # Kim's mean is 71.1
    enable_caveats(report_data)
    _, sentence, _ = build_sensitivity_blocks(ReproductionAnalysis(report_data), None)
    assert "-6.1 points against Kim, -1.1 are there already with ce, and -5.0 come" in sentence


def test_scaled_results_are_compared_only_with_default_grid():
    all_datasets = f"grid.datasets=[{','.join(PAPERS['cnn']['datasets'])}]", "linear.datasets=[]"
    unscaled = create_report_data(*all_datasets, accuracy=create_scorer(ce=75), rows=200)
    assert is_default_grid(unscaled)
    assert not is_default_grid(create_report_data(*all_datasets, "loss.sigma=1", rows=200))
    assert not is_default_grid(create_report_data(rows=200))
    scaled = create_report_data(*all_datasets, accuracy=create_scorer(hinge=80), rows=200)
    scaled_results = summarize_scale_dependent_results(ReproductionAnalysis(scaled))
    sentence = next(build_sensitivity_blocks(ReproductionAnalysis(unscaled), scaled_results))
    assert re.search(r"from -5.0 .* to 0.0 .* from reproduced to not reproduced", sentence)


def test_pooling_datasets_reduces_standard_error_when_all_differences_are_zero():
    entries = create_report_data("linear.datasets=[]", "protocol.folds=2").entries
    differences = compute_objective_differences(entries, "hinge")
    single = estimate_mean(filter_rows(differences, dataset="sst1"))
    pooled = estimate_mean(filter_rows(differences, dataset=["sst1", "sst2"]))
    assert pooled.standard_error == pytest.approx(single.standard_error / 2**0.5)
    assert single.standard_error > 0


def test_mean_weights_datasets_or_conditions_equally():
    report_data = create_report_data(
        "grid.datasets=[sst1]", accuracy=lambda e, noise, run: 90 if e.dataset == "sst1" else 70
    )
    entries = filter_rows(report_data.entries, objective="ce")  # spam has three noise rates
    assert estimate_mean(entries).mean == pytest.approx(80)
    assert estimate_mean(entries, weights_conditions=True).mean == pytest.approx(75)
