"""Reading word vectors, and building the embedding matrix."""

import gzip
import json
import os
import tracemalloc

import numpy as np
import pytest

from pipeline.common import storage
from pipeline.common.errors import UserError
from pipeline.data.gensim_process import run_uv
from pipeline.data.word_vectors import build_embedding_matrix, list_vector_files, read_vectors
from pipeline.experiment import word_vectors as stage
from tests.conftest import ROOT, prepare_workspace

WORDS = ["the", "café", "food1", "NASA", *(f"w{i}" for i in range(2000))]
VALUES = np.random.default_rng(0).normal(size=(len(WORDS), 300)).astype("<f4")


def encode_word2vec_binary(words, values, separator=b""):
    entries = (w + b" " + v.tobytes() + separator for w, v in zip(words, values, strict=True))
    return b"%d %d\n" % values.shape + b"".join(entries)


@pytest.fixture(scope="module")
def gensim_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gensim")
    script = ROOT / "tests/write_gensim_files.py"
    result = run_uv("run", "--offline", "--script", script, directory)
    if result.returncode and "Traceback" not in result.stderr and not os.environ.get("CI"):
        pytest.skip("gensim is not installed; `make test` installs it")
    assert result.returncode == 0, result.stderr
    return directory


@pytest.mark.parametrize(
    "name",
    [
        *(f"word2vec.{suffix}" for suffix in ("bin", "gz", "vec", "txt", "kv", "model.gz")),
        "fasttext.model",
        "fasttext.bin",
    ],
)
def test_gensim_formats_are_read(gensim_directory, name):
    expected = json.loads((gensim_directory / f"{name.split('.')[0]}.json").read_text())
    vectors = read_vectors(gensim_directory / name, {"café", "cafés"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == expected
    assert ("cafés" in vectors) == name.startswith("fasttext")


def test_truncated_gensim_model_is_rejected(gensim_directory, tmp_path):
    (tmp_path / "model").write_bytes((gensim_directory / "fasttext.model").read_bytes()[:200])
    with pytest.raises(UserError, match=r"cannot read .* as word vectors: .*(Unpickling|EOF)Error"):
        read_vectors(tmp_path / "model", {"café"})


def test_gensim_array_files_are_listed(gensim_directory):
    paths = list_vector_files(gensim_directory / "word2vec.kv")
    assert [path.name for path in paths] == ["word2vec.kv", "word2vec.kv.vectors.npy"]


@pytest.mark.parametrize("separator", [b"", b"\n"])
def test_binary_format_tolerates_newlines_and_invalid_utf8(tmp_path, separator):
    words = ["é".encode()[:1], *(word.encode() for word in WORDS[1:])]
    (tmp_path / "v.bin").write_bytes(encode_word2vec_binary(words, VALUES, separator))
    vectors = read_vectors(tmp_path / "v.bin", set(WORDS))
    assert (np.array(list(vectors.values())) == VALUES[1:]).all()


def test_truncated_binary_file_is_rejected(tmp_path):
    (tmp_path / "v.bin").write_bytes(
        encode_word2vec_binary([w.encode() for w in WORDS], VALUES)[:-5]
    )
    with pytest.raises(UserError, match="ends after 2003 of 2004"):
        read_vectors(tmp_path / "v.bin", {"the"})


def test_peak_memory_is_below_tenth_of_file_size(tmp_path):
    values = np.zeros((50_000, 300), "<f4")
    (tmp_path / "v.bin").write_bytes(
        encode_word2vec_binary([b"w%d" % i for i in range(len(values))], values)
    )
    tracemalloc.start()
    assert len(read_vectors(tmp_path / "v.bin", {"w7", "w49999"})) == 2
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < values.nbytes / 10


def test_lookup_tries_the_word_then_capitalised_then_upper_case():
    value_by_word = {"a": 1, "A": 2, "Paris": 3, "PARIS": 4, "NASA": 5}
    vectors = {word: np.full(2, value) for word, value in value_by_word.items()}
    matrix, is_pretrained = build_embedding_matrix(["a", "paris", "nasa", "zzz"], vectors, 2.5)
    assert matrix[:4, 0].tolist() == [0, 2.5, 7.5, 12.5]
    assert is_pretrained.tolist() == [False, True, True, True, False]
    assert 0 < np.abs(matrix[4]).max() <= 0.25


def test_googlenews_is_read_once_unscaled_and_datasets_are_independent(tmp_path, monkeypatch):
    file = tmp_path / "g.gz"
    file.write_bytes(gzip.compress(encode_word2vec_binary([b"food1"], VALUES[:1])))
    fetched_names = []
    monkeypatch.setattr(stage, "fetch_file", lambda name, _: fetched_names.append(name) or file)
    two_dataset_workspace = prepare_workspace(
        tmp_path / "a", "vectors.source=googlenews", "grid.datasets=[demo,demo_split]"
    )
    assert fetched_names == ["word2vec-google-news-300.gz"]
    one_dataset_workspace = prepare_workspace(tmp_path / "b", f"vectors.source={file}")
    files = [
        workspace.get_vectors_path("demo_split", "static")
        for workspace in (two_dataset_workspace, one_dataset_workspace)
    ]
    assert files[0].read_bytes() == files[1].read_bytes()
    assert (storage.read_arrays(files[0])[0]["vectors"] == VALUES[0]).all(axis=1).sum() == 1
