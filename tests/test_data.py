"""Parsing, tokenization, splits and label noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from pipeline.data import corpora, synthetic, tokens
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import TEST, TRAIN, UNUSED, VALIDATION
from pipeline.data.label_noise import add_label_noise
from pipeline.data.prepare import prepare_dataset
from pipeline.data.raw_dataset import RawDataset
from pipeline.data.splits import EvaluationConfig
from pipeline.data.tokens import TOKENISERS
from pipeline.experiment.workspace import Workspace
from pipeline.stages import fetch, prepare
from tests.conftest import create_config, needs_mirror


def create_dataset(rows, is_user_dataset=False, tokeniser="kim", folds=10, repeats=1):
    """Return the prepared dataset of `rows`, each a text, a label and a role."""
    evaluation = EvaluationConfig(folds=folds, seeds=2, dev_parts=10, seed=0, repeats=repeats)
    raw_dataset = RawDataset(
        rows=list(rows), tokeniser=tokeniser, credit="", is_user_dataset=is_user_dataset
    )
    dataset, _ = prepare_dataset("x", raw_dataset, evaluation)
    return dataset


@needs_mirror
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mr", {"row_count": 10662, "vocabulary_size": 18765}),
        ("sst1", {"row_count": 11855, "vocabulary_size": 17836, "test_row_count": 2210}),
        ("sst2", {"row_count": 9613, "vocabulary_size": 16188, "test_row_count": 1821}),
        ("subj", {"row_count": 10000, "vocabulary_size": 21322}),
        ("trec", {"row_count": 5952, "vocabulary_size": 9592, "test_row_count": 500}),
        ("cr", {"row_count": 3775, "vocabulary_size": 5339}),
        ("mpqa", {"row_count": 10606, "vocabulary_size": 6246, "duplicate_count": 2367}),
        ("20news", {"row_count": 11314 + 7532, "test_row_count": 7532}),
        ("movie_reviews", {"row_count": 2000}),
        ("spam", {"row_count": 6045}),
        ("reuters", {"row_count": 6560 + 2569, "test_row_count": 2569}),
        ("noisy_ag", {"row_count": 17600, "test_row_count": 7600}),
        ("hausa", {"row_count": 2045 + 582, "test_row_count": 582}),
        ("yoruba", {"row_count": 1340 + 379, "test_row_count": 379}),
        ("goemotions", {"row_count": 45446, "test_row_count": 4590}),
        ("clinc150", {"row_count": 10525 + 3000 + 4500, "test_row_count": 4500}),
        ("sst1_phrases", {"vocabulary_size": 17836, "test_row_count": 2210}),
    ],
)
def test_public_dataset_has_expected_sizes(tmp_path, name, expected):
    workspace = Workspace(tmp_path, create_config())
    fetch.run_stage(workspace, "grid", name)
    prepare.run_stage(workspace, "grid", name)
    dataset, _ = workspace.load_dataset("grid", name)
    assert dataset.metadata.model_dump(include=set(expected)) == expected
    if name == "trec":
        assert dataset.find_overlap(0).sum() == 10
    if name == "reuters":
        train_targets = dataset.targets[dataset.get_rows(0, TRAIN)]
        assert len(set(train_targets)) == len(dataset.metadata.classes) == 52


def test_latin1_next_line_character_is_not_line_break(tmp_path):
    path = tmp_path / "lines"
    path.write_bytes(b"0 wait\x85 what\n1 \n")
    assert list(corpora.parse_labelled_lines(path)) == [
        ("wait\x85 what", "0", TRAIN),
        ("", "1", TRAIN),
    ]


def test_treebank_parser_yields_every_subtree():
    assert list(corpora._parse_treebank_phrases("(3 (2 A) (4 (4 fine) (2 1\xa02)))\n")) == [
        ("a", 2), ("fine", 4), ("1\xa02", 2), ("fine 1\xa02", 4), ("a fine 1\xa02", 3),
    ]  # fmt: skip


def test_spam_filter_marks_are_removed():
    message = (
        "From x@y Mon\nX-Spam-Status: Yes,\n\thits=9\nDelivered-To: trap@spamassassin.taint.org\n"
        "Subject: *****SPAM***** (SPAM? 08.00)Buy\n now\nX-Keywords: junk\n\nSPAM: 9 hits\nCheap!\n"
    )
    assert corpora.remove_spam_filter_marks(message).split() == ["Subject:", "Buy", "now", "Cheap!"]


@pytest.mark.parametrize(
    ("tokeniser", "text", "expected"),
    [
        ("kim", "It's good, isn't it? 5/5.", "it 's good , is n't it ? 5 5"),
        ("kim_cased", "Who's (that)", "Who 's ( that )"),
        ("kim_sst", "It 's-OK,no", "it 's ok,no"),
        ("unicode", "Cafe\u0301 NIÑO, l’été", "café niño , l'été"),
        ("unicode", "Привет мир हिन्दी भाषा", "привет мир हिन्दी भाषा"),
        ("unicode", "很好iPhone用です", "很 好 iphone 用 で す"),
        ("unicode", "ดีมาก👍🏽", "ดี ม า ก 👍🏽"),
    ],
)
def test_tokeniser_gives_expected_tokens(tokeniser, text, expected):
    assert TOKENISERS[tokeniser](text) == expected.split()


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_fast_path_matches_unicode_pattern(text):
    assert TOKENISERS["unicode"](text) == tokens._UNICODE_TOKEN.findall(text.lower())


def test_word_counts_match_scikit_learn():
    rows = list(synthetic.generate_corpus(90))
    texts = np.array([text for text, _, _ in rows])
    train_rows = create_dataset(rows, tokeniser="words").get_rows(0, TRAIN)
    sequences, vocabulary = Corpus(texts.tolist(), "words").tokenized
    frequent_ids = sequences.find_frequent_tokens(train_rows, 2)
    frequent_words = [vocabulary[token_id - 1] for token_id in frequent_ids]
    vectorizer = CountVectorizer(min_df=2).fit(texts[train_rows])
    assert set(frequent_words) == set(vectorizer.vocabulary_)

    id_map = np.zeros(len(vocabulary) + 1, np.int32)
    id_map[frequent_ids] = np.arange(len(frequent_ids)) + 1
    bags = sequences.to_bags_of_words().map_token_ids(id_map)
    columns = np.array([vectorizer.vocabulary_[word] for word in frequent_words])
    counts = np.zeros((90, len(frequent_ids)))
    counts[np.repeat(np.arange(90), bags.lengths), columns[bags.tokens - 1]] = bags.counts
    assert (counts == vectorizer.transform(texts).toarray()).all()


def test_rows_sorted_by_label_get_shuffled_stratified_folds():
    dataset = create_dataset((f"w{i}", "a" if i < 700 else "b", TRAIN) for i in range(1000))
    assert ((dataset.roles == TEST).sum(axis=0) == 1).all()
    for run_index in range(10):
        test_rows = dataset.get_rows(run_index, TEST)
        validation_rows = dataset.get_rows(run_index, VALIDATION)
        assert np.bincount(dataset.targets[test_rows]).tolist() == [70, 30]
        assert np.bincount(dataset.targets[validation_rows]).tolist() == [63, 27]
        assert len(set(np.diff(test_rows))) > 5


def test_only_row_of_class_stays_in_training_set():
    rows = [("only", "a", TRAIN), ("t", "b", TEST), *((f"w{i}", "b", TRAIN) for i in range(30))]
    assert (create_dataset(rows).roles[:, 0] == TRAIN).all()


def test_duplicates_share_fold_only_in_user_dataset():
    rows = [
        (f"Word{i % 100}" if i % 3 else f"word{i % 100} ", "ab"[i % 2], TRAIN) for i in range(500)
    ]
    assert create_dataset(rows).find_overlap(0).all()
    for roles in create_dataset(rows, is_user_dataset=True).roles:
        assert (roles.reshape(5, 100) == roles[:100]).all()


def test_duplicates_of_user_test_texts_are_excluded_from_training():
    rows = [(f"w{i % 40}", "ab"[i % 2], TEST if i >= 40 else TRAIN) for i in range(45)]
    dataset = create_dataset(rows, is_user_dataset=True)
    assert dataset.get_rows(0, UNUSED).tolist() == [0, 1, 2, 3, 4]
    assert "5 training rows are left out" in dataset.metadata.notes[0]


@pytest.mark.parametrize(
    ("kind", "expected_shifts"),
    [("uniform", {1, 2}), ("class_conditional", {1}), ("ambiguous", {1, 2})],
)
def test_noise_rate_is_exact_and_test_targets_are_unchanged(kind, expected_shifts):
    dataset = create_dataset(synthetic.generate_corpus(1300, 300))
    noisy_targets = add_label_noise(dataset, 0, 0.3, kind, np.random.default_rng(0))
    is_changed = noisy_targets != dataset.targets
    for role, expected_count in ((TRAIN, 270), (VALIDATION, 30), (TEST, 0)):
        assert is_changed[dataset.get_rows(0, role)].sum() == expected_count
    assert set((noisy_targets - dataset.targets)[is_changed] % 3) == expected_shifts


def test_ambiguous_noise_relabels_rows_as_most_similar_class():
    clear_rows = [(f"{name} {name}{n % 3}", name, TRAIN) for name in "abc" for n in range(90)]
    mixed_rows = [(f"{name} {other} {other}1", name, TRAIN) for name, other in ("ac", "ba", "cb")]
    dataset = create_dataset([*clear_rows, *mixed_rows * 10, ("a", "a", TEST)])
    noisy_targets = add_label_noise(dataset, 0, 0.08, "ambiguous", np.random.default_rng(0))
    is_changed = noisy_targets != dataset.targets
    changed_rows = np.intersect1d(np.flatnonzero(is_changed), dataset.get_rows(0, TRAIN))
    assert len(changed_rows) == 22
    assert changed_rows.min() >= len(clear_rows)
    assert (noisy_targets[changed_rows] == (dataset.targets[changed_rows] - 1) % 3).all()


@pytest.mark.parametrize(("row_count", "round_count"), [(300, 8), (4000, 3), (10_000, 2)])
def test_auto_repeats_reshuffle_folds_more_often_for_small_datasets(row_count, round_count):
    rows = [(f"w{i}", "ab"[i % 2], TRAIN) for i in range(row_count)]
    dataset = create_dataset(rows, folds=5, repeats="auto")
    assert ((dataset.roles == TEST).reshape(round_count, 5, row_count).sum(axis=1) == 1).all()
    run_count = 5 * round_count
    test_sets = {tuple(dataset.get_rows(run_index, TEST)) for run_index in range(run_count)}
    assert len(test_sets) == run_count
