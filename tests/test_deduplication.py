"""Grouping of near-duplicate texts, and its effect on the splits."""

import itertools

import numpy as np
import pytest

from pipeline.data.dataset import TEST, TRAIN, UNUSED
from tests.test_data import create_dataset

TEXT = "the parcel came three days late and the box was torn open"
DISCLAIMER = " ".join(f"legal{number}" for number in range(40))


def generate_sentences(sentence_count, word_count=14):
    generator = np.random.default_rng(0)
    return [
        " ".join(f"w{n}" for n in generator.zipf(1.2, word_count) % 5000)
        for _ in range(sentence_count)
    ]


def get_group_ids(texts, labels=None):
    """Return the group ids of `texts` in a dataset that has 200 other texts too."""
    labels = labels or ["a"] * len(texts)
    background_rows = [
        (f"{text} x{n}", "ab"[n % 2]) for n, text in enumerate(generate_sentences(200, 5))
    ]
    rows = [(*row, TRAIN) for row in (*zip(texts, labels, strict=True), *background_rows)]
    return create_dataset(rows, True, "unicode", folds=2).group_ids[: len(texts)]


@pytest.mark.parametrize(
    ("first", "second", "is_same_group"),
    [
        (f"{TEXT} https://t.co/a1", f"{TEXT} www.example.org/b?c=2", True),
        ("thanks @ann_1", "Thanks, @bob!", True),
        ("order 17 is late", "order 2,045 is late!!", True),
        (TEXT, TEXT.replace("three", "two").replace("box", "lid"), True),
        (TEXT, f"RT {TEXT} again", True),
        (TEXT, f"{TEXT} {DISCLAIMER}", True),
        (f"Fwd: {TEXT} -- Ann Lee", f"Dear team, {TEXT}. Yours, Bob", True),
        (TEXT, "the parcel came very early today and nothing was missing", False),
        ("这个手机的电池非常耐用我很满意", "这个手机的屏幕非常耐用我很满意", True),
        ("a good film", "a bad film", False),
        ("12 + 7", "3 + 99", False),
        ("https://a.example/x", "https://b.example/y", False),
        ("great 😀", "great 😡", False),
        (":)", ":(", False),
    ],
)
def test_pair_is_grouped_only_if_near_duplicate(first, second, is_same_group):
    group_ids = get_group_ids([first, "", second])
    assert (group_ids[0] == group_ids[2]) == is_same_group


def test_edited_copies_are_detected_in_large_corpus():
    texts = generate_sentences(3000)
    generator = np.random.default_rng(1)
    copies = []
    for text in texts[:500]:
        words = text.split()
        words[generator.integers(14)] = "changed"
        words.insert(generator.integers(14), "added")
        copies.append(" ".join(words))
    group_ids = get_group_ids(texts + copies)
    assert np.mean(group_ids[:500] == group_ids[3000:]) > 0.95
    assert len(set(group_ids[:3000])) > 2990


@pytest.mark.parametrize("copy_fraction", [1, 0.3])
def test_shared_disclaimer_does_not_merge_distinct_texts(copy_fraction):
    texts = [" ".join(f"t{n}w{k}" for k in range(8)) for n in range(100)]
    copies = [f"{text} {DISCLAIMER}" for text in texts[: int(100 * copy_fraction)]]
    group_ids = get_group_ids(texts + copies, [*"ab" * 50, *"ab" * (len(copies) // 2)])
    assert len(set(group_ids)) == 100
    assert (group_ids[: len(copies)] == group_ids[100:]).all()


def test_all_numbered_copies_of_text_share_group():
    texts = [f"{text} ticket {n}" for text in generate_sentences(30) for n in range(12)]
    group_ids = get_group_ids(texts, list(np.repeat([*"ab" * 15], 12))).reshape(30, 12)
    assert (group_ids == group_ids[:, :1]).all()


def test_template_instances_are_grouped_only_with_their_copies():
    texts = [f"{DISCLAIMER} reset the password of user{n} at site{n}" for n in range(40)]
    group_ids = get_group_ids([*texts, *(f"{text} thanks" for text in texts)], ["reset"] * 80)
    assert len(set(group_ids)) == 40
    assert (group_ids[:40] == group_ids[40:]).all()


def test_short_similar_texts_are_not_chained_into_one_group():
    slots = ([f"{kind}{letter}" for letter in "abcdefghijkl"] for kind in "xyz")
    texts = [f"please set the {a} in {b} to {c}" for a, b, c in itertools.product(*slots)]
    assert np.bincount(get_group_ids(texts)).max() <= 0.05 * len(texts)


def test_copies_with_different_links_share_fold_and_are_counted():
    sentences = generate_sentences(300)
    texts = [f"{text} http://t.co/{copy}{n}" for copy in "abc" for n, text in enumerate(sentences)]
    rows = [(text, "ab"[n % 2], TRAIN) for n, text in enumerate(texts)]
    dataset = create_dataset(rows, True, "unicode")
    assert all((roles.reshape(3, 300) == roles[:300]).all() for roles in dataset.roles)
    assert " 0 duplicates, 600 near-duplicates" in dataset.metadata.format_summary()


def test_near_duplicates_of_test_texts_are_excluded_from_training():
    rows = [(text, "ab"[n % 2], TRAIN) for n, text in enumerate(generate_sentences(60))]
    dataset = create_dataset([*rows, (f"{rows[7][0]} indeed", "a", TEST)], True, "unicode")
    assert dataset.get_rows(0, UNUSED).tolist() == [7]
