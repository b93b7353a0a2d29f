"""Token labelling: files, span F1, decoding, features, and `compare` end to end."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score
from seqeval.metrics.sequence_labeling import get_entities

from pipeline import cli, compare, evaluate
from pipeline.common.errors import UserError
from pipeline.comparison.user_data import read_user_data
from pipeline.data.corpus import Corpus
from pipeline.data.dataset import TEST
from pipeline.data.prepare import prepare_dataset
from pipeline.data.splits import EvaluationConfig
from pipeline.deployment.export import export_model
from pipeline.experiment.result_files import read_results
from pipeline.features.encoder.config import EncoderConfig
from pipeline.features.encoder.revisions import pin_encoder
from pipeline.features.encoder.word_states import encode_words, split_into_windows
from pipeline.features.token_templates import compute_word_shape
from pipeline.metrics.macro_f1 import macro_f1
from pipeline.metrics.span_f1 import span_f1
from pipeline.predict import Predictor
from pipeline.tasks import load_task_type
from pipeline.tasks.tagging.schemes import encode_iob2, extract_spans
from pipeline.tasks.tagging.tokenized_text import tokenize_text
from tests.conftest import prepare_workspace

CLASSES = ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]
TASK = load_task_type("token_labeling", CLASSES)
TEXT = "Ada King Bob left #1 New York."
TOKENS = ["Ada", "King", "Bob", "left", "#1", "New", "York", "."]
IOB2 = "B-PER I-PER B-PER O O B-LOC I-LOC O".split()
SPANS = [(0, 8, "PER"), (9, 12, "PER"), (21, 29, "LOC")]
SPAN_OBJECTS = [
    {"start": s, "end": e, "text": TEXT[s:e], "labels": [label]} for s, e, label in SPANS
]
COPY_COUNT = 4


def format_conll(tags, line="{token}\t{tag}", above=""):
    lines = (
        line.format(id=i, token=t, tag=tag)
        for i, (t, tag) in enumerate(zip(TOKENS, tags, strict=True), 1)
    )
    return (above + "\n".join(lines) + "\n\n") * COPY_COUNT


def format_json_lines(**row):
    return (json.dumps(row) + "\n") * COPY_COUNT


FILES = {
    "iob2.conll": format_conll(IOB2),
    "iob1.train": format_conll(
        "I-PER I-PER B-PER O O I-LOC I-LOC O".split(), "{token} NN B-NP {tag}"
    ),
    "bioes.txt": format_conll("B-PER E-PER S-PER O O B-LOC E-LOC O".split(), "{token}  {tag}\r"),
    "bilou.tsv": "token\ttag\n" + format_conll("B-PER L-PER U-PER O O B-LOC L-LOC O".split()),
    "numbered.iob2": format_conll(IOB2, "{id}\t{token}\t{tag}\t-\t-", "# text = a b c\n"),
    "suffixes.conll": format_conll("PER-B PER-I PER-B O O LOC-B LOC-I O".split()),
    "blank_rows.csv": "word,tag\n" + format_conll(IOB2, "{token},{tag}"),
    "sentence_ids.tsv": "sentence_id\twords\tlabels\n"
    + "".join(
        f"{n}\t{token}\t{tag}\n"
        for n in range(COPY_COUNT)
        for token, tag in zip(TOKENS, IOB2, strict=True)
    ),
    "spacy.json": json.dumps([[TEXT, {"entities": SPANS}]] * COPY_COUNT),
    "hub.jsonl": format_json_lines(id=1, tokens=TOKENS, pos_tags=["X"] * 8, ner_tags=IOB2),
    "pandas.csv": pd.DataFrame(
        {"tokens": [TOKENS] * COPY_COUNT, "tags": [IOB2] * COPY_COUNT}
    ).to_csv(),
    "joined.csv": "text,labels\n" + f"{' '.join(TOKENS)},{' '.join(IOB2)}\n" * COPY_COUNT,
    "doccano.jsonl": format_json_lines(id=1, text=TEXT, label=SPANS, Comments=[]),
    "doccano_relations.jsonl": format_json_lines(
        text=TEXT,
        entities=[{"id": 1, "label": n, "start_offset": s, "end_offset": e} for s, e, n in SPANS],
        relations=[],
    ),
    "prodigy.jsonl": format_json_lines(
        text=TEXT,
        tokens=[{"text": "Ada"}],
        spans=[{"start": s, "end": e, "label": n} for s, e, n in SPANS],
        answer="accept",
    )
    + '{"text": "rejected", "spans": [], "answer": "reject"}\n',
    "label_studio.json": json.dumps(
        [
            {
                "data": {"text": TEXT},
                "annotations": [
                    {"result": [{"from_name": "ner", "value": v} for v in SPAN_OBJECTS]}
                ],
            }
        ]
        * COPY_COUNT
        + [{"data": {"text": "not annotated"}, "annotations": []}]
    ),
    "label_studio.csv": pd.DataFrame(
        {
            "text": TEXT,
            "id": range(COPY_COUNT),
            "label": json.dumps(SPAN_OBJECTS),
            "annotator": 1,
            "annotation_id": 1,
        }
    ).to_csv(index=False),
}


def read_file(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content)
    return read_user_data(tmp_path / name, None, **options).raw


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_iob2_rows(tmp_path, name):
    raw = read_file(tmp_path, name, FILES[name])
    assert raw.task_type == "token_labeling"
    assert [row[:2] for row in raw.rows] == [(" ".join(TOKENS), IOB2)] * COPY_COUNT


def test_conllu_gives_upos_or_a_named_column_without_multiword_lines(tmp_path):
    above = "# newdoc id = 1\n# text = x\n1-2\tAdaKing" + "\t_" * 8 + "\n"
    content = format_conll(
        list("NNNVXNNP"), "{id}\t{token}\t_\t{tag}\t{tag}{tag}\t_\t0\troot\t_\t_", above
    )
    assert read_file(tmp_path, "a.conllu", content).rows[0][:2] == (
        " ".join(TOKENS),
        list("NNNVXNNP"),
    )
    assert read_file(tmp_path, "a.txt", content, label="xpos").rows[0][1][3] == "VV"


def test_utf16_offsets_are_converted(tmp_path):
    spans = [(start + 5, end + 5, label) for start, end, label in SPANS]
    raw = read_file(tmp_path, "a.jsonl", format_json_lines(text=f"😀😀 {TEXT}", label=spans))
    assert raw.rows[0][1] == ["O", "O", *IOB2]


def test_labels_that_resemble_entity_tags_stay_single_label(tmp_path):
    content = "id\ttext\tlabel\n" + "1\tsome words\tI-90\n2\tmore words\tB-2\n" * 3
    assert read_file(tmp_path, "a.tsv", content).task_type == "single_label"


def test_table_of_single_words_with_empty_rows_stays_single_label(tmp_path):
    assert read_file(tmp_path, "a.tsv", "ann\tf\nbob\tm\ncy\tm\n\n" * 4).task_type == "single_label"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", format_conll(IOB2).replace("left\tO", "left", 1), "line 4: 1 field"),
        (
            "a.jsonl",
            format_json_lines(tokens=TOKENS, ner_tags=[1, 2, 0, 0, 0, 0, 0, 0]),
            "the tags are numbers",
        ),
        ("a.conll", format_conll(IOB2).replace("left\tO", "left\t0", 1), "line 1: token 4 .* '0'"),
        (
            "a.jsonl",
            FILES["hub.jsonl"] + json.dumps({"tokens": TOKENS, "ner_tags": IOB2[1:]}),
            "line 5: 8 tokens but 7 tags",
        ),
        (
            "a.jsonl",
            format_json_lines(text=TEXT, label=[[21, 99, "LOC"]]),
            "line 1: .* within the text's 30",
        ),
        (
            "a.jsonl",
            format_json_lines(text=f"A {TEXT}", label=SPAN_OBJECTS),
            "line 1: the span 'Ada King' has",
        ),
    ],
)
def test_invalid_tags_name_their_position(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_file(tmp_path, name, content)


def test_misaligned_and_overlapping_spans_are_counted(tmp_path):
    spans = [[0, 6, "PER"], [8, 13, "PER"], [25, 29, "PER"], [21, 29, "LOC"]]
    raw = read_file(tmp_path, "a.jsonl", format_json_lines(text=TEXT, label=spans))
    assert raw.rows[0][1] == IOB2
    assert (
        "4 span(s) of a.jsonl are off token boundaries, and grow to whole tokens, the first on "
        "line 1" in raw.notes
    )
    assert (
        "4 span(s) of a.jsonl overlap a longer one, and are left out, the first on line 1"
        in raw.notes
    )


def test_tokenizer_keeps_links_and_numbers_and_splits_clitics():
    text = "O'Neil's U.S.-based firm (see https://a.b/c.) paid $1,200.50 to @bob 東京"
    expected = "O'Neil 's U.S. - based firm ( see https://a.b/c . ) paid $ 1,200.50 to @bob 東 京"
    assert tokenize_text(text).tokens == expected.split()
    assert compute_word_shape("Boeing-747") == "Xxx-dd"


def create_tag_lists(prefixes):
    tags = st.sampled_from(["O", *map("-".join, product(prefixes, ["PER", "LOC"]))])
    return st.lists(st.lists(st.tuples(tags, tags), min_size=1, max_size=6), min_size=1, max_size=5)


@pytest.mark.filterwarnings("ignore")  # seqeval's, without entities
@given(create_tag_lists("BIES"))
def test_span_f1_equals_seqeval_in_any_scheme(sentences):
    tag_lists = [[[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1)]
    targets, predictions = (
        TASK.encode_targets([encode_iob2(extract_spans(tags), len(tags)) for tags in lists])
        for lists in tag_lists
    )
    assert TASK.compute_score(span_f1, targets, predictions) == pytest.approx(
        100 * f1_score(*tag_lists), abs=1e-3
    )
    expected = np.nan_to_num(100 * f1_score(*tag_lists, average="macro"))
    assert TASK.compute_score(macro_f1, targets, predictions) == pytest.approx(expected, abs=1e-3)
    matrices, outcomes = TASK.count_row_outcomes(targets, predictions)
    sums = [matrix[outcomes].sum(axis=0) for matrix in matrices]
    np.testing.assert_array_equal(sums, TASK.count_outcomes(targets, predictions))


def is_valid_iob2(tags):
    return all(
        tag[0] != "I" or before[2:] == tag[2:]
        for before, tag in zip(["O", *tags], tags, strict=False)
    )


@pytest.mark.parametrize("seed", range(5))
def test_decoding_finds_best_valid_sequence_of_each_sentence(seed):
    scores = np.random.default_rng(seed).normal([0, 0, 1, 1, 0], 1, (2, 4, 5))
    sequences = [s for s in product(range(5), repeat=4) if is_valid_iob2([CLASSES[i] for i in s])]
    expected = [max(sequences, key=lambda s, part=part: part[range(4), s].sum()) for part in scores]
    predictions = TASK.decode_predictions(scores.reshape(8, 5), np.arange(8) % 4 == 0)
    assert predictions.tolist() == [*expected[0], *expected[1]]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_decoding_of_scores_that_are_not_finite_is_valid(value):
    assert is_valid_iob2(
        TASK.decode_labels(TASK.decode_predictions(np.full((3, 5), value)), CLASSES)
    )


@pytest.mark.parametrize("kind", ["missing", "uniform"])
def test_noise_changes_whole_entities(kind):
    targets = TASK.encode_targets([IOB2] * 10)
    rng = np.random.default_rng(0)
    noisy_tags = TASK.decode_labels(
        TASK.add_label_noise(targets, rng.permutation(80), 0.4, kind, 5, rng), CLASSES
    )
    entities, noisy_entities = set(get_entities(IOB2 * 10)), set(get_entities(noisy_tags))
    assert is_valid_iob2(noisy_tags) and len(entities - noisy_entities) == 12
    assert {e[1:] for e in noisy_entities} <= {e[1:] for e in entities}
    assert (noisy_entities <= entities) == (kind == "missing")


@given(st.lists(st.integers(1, 8), min_size=1, max_size=80), st.integers(8, 60))
def test_windows_fit_and_keep_every_word_once(lengths, capacity):
    windows = list(split_into_windows(lengths, capacity))
    assert [word for _, kept in windows for word in kept] == list(range(len(lengths)))
    for words, kept in windows:
        assert set(kept) <= set(words) and sum(lengths[word] for word in words) <= capacity


def test_word_states_match_transformers_and_cover_long_texts(tiny_encoder):
    words = ["food1", "word", "sport2"]
    texts = [" ".join(words), " ".join(words * 40), "\u200b"]
    encoder = pin_encoder(EncoderConfig(name=str(tiny_encoder)))
    states = encode_words(encoder, [0.5, 1], Corpus(texts, "spaces"))
    assert states.shape == (124, 64) and (states.std(axis=1) > 0.5).all()
    np.testing.assert_array_equal(states, encode_words(encoder, [0.5, 1], Corpus(texts, "spaces")))

    inputs = transformers.AutoTokenizer.from_pretrained(tiny_encoder)(
        words, is_split_into_words=True, return_tensors="pt"
    )
    outputs = transformers.AutoModel.from_pretrained(tiny_encoder)(
        **inputs, output_hidden_states=True
    )
    pieces = torch.cat(outputs.hidden_states[1:], dim=2)[0].detach().numpy()
    expected = [pieces[np.array(inputs.word_ids()) == index].mean(axis=0) for index in range(3)]
    assert states[:3] == pytest.approx(np.array(expected), abs=0.05)


def generate_sentences(count):
    """Yield tokens and tags. The word before an entity gives its type, and capitals its extent."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        tokens, tags = [], []
        for cue, entity_type in rng.permutation([("met", "PER"), ("in", "LOC")]).tolist():
            names = [f"Name{number}" for number in rng.integers(500, size=rng.integers(1, 3))]
            tokens += [f"food{rng.integers(50)}", cue, *names]
            tags += ["O", "O", f"B-{entity_type}", f"I-{entity_type}"][: 2 + len(names)]
        yield [*tokens, "."], [*tags, "O"]


SENTENCES = list(generate_sentences(200))
FRAME = pd.DataFrame(SENTENCES, columns=["tokens", "tags"])
SETTINGS = ["protocol.folds=2", "protocol.repeats=1", "run.jobs=1"]


def write_conll(path, sentences):
    """Write `sentences` in documents of five."""
    blocks = [
        "-DOCSTART- O\n\n" * (index % 5 == 0)
        + "".join(f"{token} {tag}\n" for token, tag in zip(*sentence, strict=True))
        for index, sentence in enumerate(sentences)
    ]
    path.write_text("\n".join(blocks))
    return path


def test_documents_share_a_fold(tmp_path):
    raw = read_user_data(write_conll(tmp_path / "a.conll", SENTENCES), None).raw
    dataset, _ = prepare_dataset("a", raw, EvaluationConfig(folds=4))
    assert (dataset.metadata.row_count, dataset.metadata.group_column) == (200, "document")
    is_test = pd.DataFrame(dataset.roles.T == TEST).groupby((dataset.row_numbers - 1) // 5)
    assert (is_test.nunique() == 1).all(axis=None) and (is_test.first().sum(axis=1) == 1).all()


@pytest.fixture(scope="module")
def compared(tmp_path_factory, tiny_encoder):
    """Return `compare`'s result and directory. The first sentence's second token is mistagged."""
    directory = tmp_path_factory.mktemp("tokens")
    tokens, tags = SENTENCES[0]
    path = write_conll(
        directory / "a.conll", [(tokens, ["O", "B-LOC", *tags[2:]]), *SENTENCES[1:150]]
    )
    return compare(
        path, out=directory / "out", encoder=tiny_encoder, settings=SETTINGS
    ), directory / "out"


def test_compare_tunes_every_loss_and_audits_wrong_tag(compared):
    comparison, directory = compared
    assert comparison.metric == "span_f1" and len(comparison.table) == 20
    issue = comparison.audit.iloc[0]
    assert (issue.row, issue.position, issue.token, issue.suggested) == (
        1,
        2,
        SENTENCES[0][0][1],
        "O",
    )
    assert len(comparison.audit) == 150
    _, runs = read_results(directory / "results/a-token_hybrid-ce.json")
    tag_lists = (
        [TASK.decode_labels(getattr(r, n), CLASSES) for r in runs]
        for n in ("labels", "predictions")
    )
    assert comparison.table.set_index("objective").score["ce"] == pytest.approx(
        100 * f1_score(*tag_lists)
    )


def test_plain_text_gets_entities_with_character_offsets(compared, tmp_path, capfdbinary):
    text = "😀  food3 met Name1 Name2 food7 in\tName9."
    (tmp_path / "new.txt").write_text(text + "\n")
    cli.predict(compared[1], tmp_path / "new.txt")
    row = json.loads(capfdbinary.readouterr().out)
    entities = [(text[e["start"] : e["end"]], e["label"]) for e in row["entities"]]
    assert entities == [("Name1 Name2", "PER"), ("Name9", "LOC")]
    assert len(row["tokens"]) == len(row["tags"]) == 9
    assert compared[0].model.predict(["", "met Name1"])[0][0] == ([], [], [])


def test_evaluate_of_export_equals_seqeval_on_conll_output(compared, tmp_path):
    export_model(compared[1], tmp_path / "export")
    path = write_conll(
        tmp_path / "new.conll", [(tokens, ["B-PER", *tags[1:]]) for tokens, tags in SENTENCES[150:]]
    )
    cli.predict(tmp_path / "export", path, output=tmp_path / "out.conll")
    labelled, predicted = (read_user_data(p, None).raw.rows for p in (path, tmp_path / "out.conll"))
    assert [row[0] for row in labelled] == [row[0] for row in predicted]
    expected = 100 * f1_score([row[1] for row in labelled], [row[1] for row in predicted])
    evaluation = evaluate(Predictor(tmp_path / "export"), path)
    assert evaluation.scores["span_f1"].mean == pytest.approx(expected) and 70 < expected <= 80
    assert list(evaluation.classes.index) == ["PER", "LOC"]
    with pytest.raises(UserError, match=r"token_labeling, the name must end in \.jsonl or \.conll"):
        cli.predict(tmp_path / "export", path, output=tmp_path / "out.csv")


def test_plain_tags_are_scored_by_accuracy():
    frame = FRAME.assign(
        tags=[[token[0].upper() + "x" for token in tokens] for tokens in FRAME.tokens]
    )
    comparison = compare(
        frame, settings=[*SETTINGS, "grid.models=[token_features]", "grid.objectives=[ce]"]
    )
    assert comparison.metric == "accuracy"
    assert comparison.model.predict([["met", "Name1"]])[0] == [(["met", "Name1"], ["Mx", "Nx"], [])]


def test_model_of_another_task_is_refused(tmp_path):
    with pytest.raises(UserError, match="use token_hybrid or token_features"):
        compare(FRAME, settings=["grid.models=[ngrams]"])
    with pytest.raises(UserError, match="use hybrid or ngrams"):
        prepare_workspace(tmp_path, "grid.models=[token_features]")
