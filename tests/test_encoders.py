"""Frozen encoders against sentence-transformers, and the embedding cache."""

import json
import multiprocessing
import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from tokenizers import Tokenizer

from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.data import synthetic
from pipeline.data.corpus import Corpus
from pipeline.features.encoder import bert, fast_layers, frozen, revisions
from pipeline.features.encoder.cache import EmbeddingCache, hash_text
from pipeline.features.encoder.config import EncoderConfig
from pipeline.features.encoder.download import EncoderUnavailableError
from pipeline.predict import Predictor
from tests.tiny_encoder import EMBEDDING_SIZE, MAX_TOKEN_COUNT, write_tiny_encoder

TEXTS = [text for text, *_ in synthetic.generate_corpus(200)] + ["", "没见过", "half \ud83d"]
CPU_DTYPES = fast_layers.list_product_dtypes(torch.device("cpu"))
TOLERANCE_BY_DTYPE = {torch.float32: 1e-4, torch.int16: 5e-4, torch.bfloat16: 0.02}


def encode_texts(directory, texts=TEXTS, **options):
    """Return the vectors and notes of the encoder in `directory`."""
    encoder = revisions.pin_encoder(EncoderConfig(name=str(directory)))
    return frozen.encode_texts(encoder, Corpus(texts, "", **options))


def compute_centered_cosines(actual, expected):
    mean = expected.mean(axis=0)
    return torch.cosine_similarity(torch.tensor(actual - mean), torch.tensor(expected - mean))


@pytest.mark.parametrize("dtype", CPU_DTYPES)
def test_saved_pooling_and_prompt_are_applied(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(frozen, "list_product_dtypes", lambda device: [dtype])
    write_tiny_encoder(tmp_path, "max", {"classification": "task: "})
    reference = SentenceTransformer(str(tmp_path), device="cpu")
    vectors, notes = encode_texts(tmp_path, TEXTS[:-1])
    expected = reference.encode(TEXTS[:-1], prompt="task: ")
    assert vectors == pytest.approx(expected, abs=TOLERANCE_BY_DTYPE[dtype])
    token_ids = reference.tokenizer([f"task: {text}" for text in TEXTS[:-1]])["input_ids"]
    truncated_count = sum(len(ids) > MAX_TOKEN_COUNT for ids in token_ids)
    assert notes[0].startswith(f"{truncated_count} text(s) are too long")


def test_default_encoder_matches_sentence_transformers():
    pinned = revisions.pin_encoder(EncoderConfig())
    try:
        directory = revisions.get_encoder_directory(pinned)
    except EncoderUnavailableError:
        pytest.skip("the default encoder is unavailable")
    assert directory.name == revisions.PINNED_REVISIONS[pinned.name]
    texts = [
        f"the {noun} was {adjective}"
        for noun in ("film", "soup", "train", "exam")
        for adjective in ("late", "superb", "cold")
    ]
    texts.append(" and ".join(texts * 2))  # long texts take another code path
    expected = SentenceTransformer(str(directory), device="cpu").encode(texts, prompt="query: ")
    vectors, _ = frozen.encode_texts(pinned, Corpus(texts, ""))
    assert compute_centered_cosines(vectors, expected).min() > 0.999


def test_text_is_encoded_once_across_interruption(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSBENCH_CACHE", str(tmp_path))
    expected, _ = encode_texts(tiny_encoder, embedding_cache=None)
    assert not list(tmp_path.iterdir())
    encoded_texts = []
    encode_batches = frozen.BatchEncoder.encode_batches

    def interrupt_first_call(self, texts, show_progress):
        for indices, vectors, is_truncated in encode_batches(self, texts, show_progress):
            if len(encoded_texts) > 50 and len(texts) == len(TEXTS):
                raise KeyboardInterrupt
            encoded_texts.extend(texts[index] for index in indices)
            yield indices, vectors, is_truncated

    monkeypatch.setattr(frozen.BatchEncoder, "encode_batches", interrupt_first_call)
    with pytest.raises(KeyboardInterrupt):
        encode_texts(tiny_encoder, TEXTS * 2)
    for _ in range(2):
        assert encode_texts(tiny_encoder)[0] == pytest.approx(expected, abs=1e-2)
    assert sorted(encoded_texts) == sorted(TEXTS)


def add_cache_entries(start):
    for number in range(start, start + 60):
        EmbeddingCache("shared").add([(hash_text(str(number)), np.full(4, number), False)])


def test_two_processes_share_the_cache():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(add_cache_entries, [0, 30])
    entries = EmbeddingCache("shared").find([hash_text(str(number)) for number in range(90)])
    assert sorted(vector[0] for _, vector, _ in entries) == list(range(90))


def test_unwritable_cache_is_ignored(tiny_encoder, monkeypatch):
    monkeypatch.setenv("LOSSBENCH_CACHE", os.devnull)
    assert encode_texts(tiny_encoder)[0].shape == (len(TEXTS), EMBEDDING_SIZE)


def test_editing_encoder_directory_changes_revision(tiny_encoder, tmp_path):
    config = EncoderConfig(name=str(shutil.copytree(tiny_encoder, tmp_path / "copy")))
    pinned = revisions.pin_encoder(config)
    (tmp_path / "copy/1_Pooling/config.json").write_text("{}")
    assert revisions.pin_encoder(config) != pinned
    with pytest.raises(UserError, match="its files have changed"):
        revisions.get_encoder_directory(pinned)
    with pytest.raises(UserError, match="cannot be loaded"):
        encode_texts(tmp_path / "copy")


def assert_equals_sentence_transformers(directory, texts=TEXTS[:-1]):
    expected = SentenceTransformer(str(directory), device="cpu").encode(texts)
    assert encode_texts(directory, texts)[0] == pytest.approx(expected, abs=get_tolerance())


def get_tolerance():
    return TOLERANCE_BY_DTYPE[CPU_DTYPES[0]]


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.fixture
def encoder_copy(tiny_encoder, tmp_path):
    return shutil.copytree(tiny_encoder, tmp_path / "encoder")


@pytest.mark.parametrize("missing", ["intermediate.dense", "layer.1.output.LayerNorm.bias"])
def test_missing_weights_outside_pooler_are_rejected(encoder_copy, missing):
    def remove_weights(part):
        weights = safetensors.torch.load((encoder_copy / "model.safetensors").read_bytes())
        renamed = {name.replace(part, "other"): value for name, value in weights.items()}
        safetensors.torch.save_file(renamed, encoder_copy / "model.safetensors")

    update_json(encoder_copy / "config.json", auto_map={"AutoModel": "custom.Model"})
    remove_weights("pooler.dense")
    assert_equals_sentence_transformers(encoder_copy)
    remove_weights(missing)
    with pytest.raises(UserError, match=f"lack . weights, such as .*{missing}"):
        encode_texts(encoder_copy)


def test_static_embedding_model_matches_sentence_transformers(tiny_encoder, tmp_path):
    tokenizer = Tokenizer.from_file(str(tiny_encoder / "tokenizer.json"))
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, embedding_dim=8)]).save(str(tmp_path))
    assert_equals_sentence_transformers(tmp_path)


def add_chat_template(directory):
    template = "{% for m in messages %}task : {{ m['content'] }} : word{% endfor %}"
    (directory / "chat_template.jinja").write_text(template)
    (directory / "modules.json").unlink()  # sentence-transformers then infers how to read texts


def test_chat_template_is_applied(tiny_encoder, encoder_copy):
    add_chat_template(encoder_copy)
    assert_equals_sentence_transformers(encoder_copy)
    assert encode_texts(encoder_copy)[0] != pytest.approx(encode_texts(tiny_encoder)[0], abs=0.02)


def test_saved_truncate_dim_is_applied(encoder_copy):
    update_json(encoder_copy / "config_sentence_transformers.json", truncate_dim=8)
    assert encode_texts(encoder_copy)[0].shape == (len(TEXTS), 8)
    assert_equals_sentence_transformers(encoder_copy)


@pytest.mark.parametrize("has_chat_template", [False, True])
def test_format_2_model_uses_plain_preprocessing(encoder_copy, tmp_path, has_chat_template):
    vectors = encode_texts(encoder_copy, TEXTS[:9])[0]
    update_json(encoder_copy / "config_sentence_transformers.json", truncate_dim=8)
    if has_chat_template:
        add_chat_template(encoder_copy)
    pinned = revisions.pin_encoder(EncoderConfig(name=str(encoder_copy)))
    network = {"kind": "encoder", "encoder": pinned.model_dump(include={"name", "revision"})}
    arrays = {
        "centre": np.zeros(32, "f"),
        "spread": np.ones(1, "f"),
        "weights": np.eye(33, 2, 0, "f"),
    }
    metadata = {"network": network, "classes": ["a", "b"], "text_column": 1, "tokeniser": "unicode"}
    storage.write_arrays(tmp_path / "model.safetensors", arrays, metadata)
    expected = torch.tensor(vectors[:, :2]).softmax(dim=1).numpy()
    assert Predictor(tmp_path).predict(TEXTS[:9])[1] == pytest.approx(expected, abs=get_tolerance())


def test_tokens_after_long_whitespace_are_encoded(tiny_encoder):
    texts = [
        " " * 20_000 + "food1",
        "sport2" + "\n" * 20_000 + "food1 " * 50,
        "x" * 20_000 + " word",
    ]
    assert_equals_sentence_transformers(tiny_encoder, texts)


def test_missing_private_operators_fall_back_to_public_ones(encoder_copy, monkeypatch):
    (encoder_copy / "uncached.txt").write_text("another revision")
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert_equals_sentence_transformers(encoder_copy)


@pytest.mark.parametrize("corruption", ["vector", "schema", "truncation"])
def test_corrupted_cache_is_recomputed_and_repaired(
    tiny_encoder, tmp_path, monkeypatch, corruption
):
    monkeypatch.setenv("LOSSBENCH_CACHE", str(tmp_path))
    expected = encode_texts(tiny_encoder)[0]
    (path,) = tmp_path.glob("encoded/*.sqlite")
    content = bytearray(path.read_bytes())
    if corruption == "truncation":
        del content[len(content) // 2 :]
    else:
        target = expected[0].tobytes() if corruption == "vector" else b"key BLOB"
        content[content.index(target) + 3] ^= 64
    path.write_bytes(content)
    assert encode_texts(tiny_encoder)[0] == pytest.approx(expected, abs=get_tolerance())
    monkeypatch.delattr(frozen, "load_frozen_encoder")
    assert encode_texts(tiny_encoder)[0] == pytest.approx(expected, abs=get_tolerance())


@pytest.mark.parametrize("dtype", dict.fromkeys([*CPU_DTYPES, torch.bfloat16]))
def test_own_bert_matches_sentence_transformers(tiny_encoder, monkeypatch, dtype):
    if dtype not in CPU_DTYPES:
        # oneDNN refuses this CPU, so plain products stand in for its two operators.
        def multiply(inputs, weight, bias, activation, *_):
            outputs = torch.nn.functional.linear(inputs, weight, bias)
            return torch.nn.functional.gelu(outputs) if activation == "gelu" else outputs

        monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", lambda weight, _: weight)
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", multiply)
        monkeypatch.setattr(fast_layers, "MIN_TOKENS_FOR_PLAIN_ATTENTION", 16)
    assert bert.find_bert_options(tiny_encoder) is None
    encoder = bert.BertEncoder(
        tiny_encoder, bert.BertOptions(MAX_TOKEN_COUNT, False), "task: ", dtype
    )
    expected = SentenceTransformer(str(tiny_encoder), device="cpu").encode(
        TEXTS[:-1], prompt="task: "
    )
    for indices, vectors, _ in encoder.encode_batches(TEXTS[:-1], show_progress=False):
        assert vectors == pytest.approx(expected[indices], abs=TOLERANCE_BY_DTYPE[dtype])


@pytest.mark.skipif(torch.int16 not in CPU_DTYPES, reason="the CPU does not use the int16 kernel")
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 33, 17), (200, 384, 48), (97, 1536, 5)])
def test_int16_layer_matches_float64_for_any_scale_and_batch(shape):
    row_count, input_count, output_count = shape
    torch.manual_seed(0)
    inputs = torch.randn(row_count, input_count) * torch.logspace(-6, 6, row_count)[:, None]
    weight, bias = torch.randn(output_count, input_count), torch.randn(output_count)
    weight[0] = inputs[-1]  # a cosine of 1, the worst case for overflow
    inputs[0] = 0
    layer = fast_layers.Int16Linear(weight, bias, with_gelu=False)
    errors = layer(inputs) - (inputs.double() @ weight.double().T + bias)
    assert (errors.abs() <= 1e-4 * inputs.norm(dim=1).outer(weight.norm(dim=1)) + 1e-6).all()
    assert torch.equal(layer(inputs[-1:]), layer(inputs)[-1:])
