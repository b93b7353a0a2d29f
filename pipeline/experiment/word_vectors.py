"""Builds datasets' embedding matrices, in one pass over the configured vector file."""

import logging
from collections.abc import Iterator, Mapping

from numpy import ndarray

from pipeline.common.errors import UserError
from pipeline.data import synthetic
from pipeline.data.corpus import Corpus
from pipeline.data.download import fetch_file
from pipeline.data.word_vectors import build_embedding_matrix, list_spellings, read_vectors
from pipeline.experiment.config import Config

_DOWNLOADS = {"sample": "word2vec_sample.zip", "googlenews": "word2vec-google-news-300.gz"}
logger = logging.getLogger(__name__)


def generate_embedding_matrices(
    config: Config, corpora: Mapping[tuple[str, str], Corpus]
) -> Iterator[tuple[ndarray, dict[str, float]]]:
    """Yield each corpus's matrix (token id, dimension), and its coverage in percent.

    `corpora` is keyed by grid and dataset name.
    """
    if not corpora:
        return
    words = {word for corpus in corpora.values() for word in corpus.tokenized[1]}
    vectors = _read_configured_vectors(config, {form for w in words for form in list_spellings(w)})
    scale = config.vectors.sample_length if config.vectors.source == "sample" else 1.0
    for (_, name), corpus in corpora.items():
        texts, vocabulary = corpus.tokenized
        matrix, has_vector = build_embedding_matrix(vocabulary, vectors, scale)
        coverage = {
            "word_coverage": round(100 * has_vector[1:].mean(), 1),
            "token_coverage": round(100 * has_vector[texts.tokens].mean(), 1),
        }
        logger.info("%s: vectors for %s%% of tokens", name, coverage["token_coverage"])
        yield matrix, coverage


def _read_configured_vectors(config: Config, words: set[str]) -> dict[str, ndarray]:
    source = config.vectors.source
    if source == "demo":
        return synthetic.generate_vectors()
    path = config.local_vectors or fetch_file(_DOWNLOADS[source], config.mirror)
    if not path.is_file():
        raise UserError(f"vectors.source: no file {source}; valid: sample, googlenews, or a path")
    vectors = read_vectors(path, words)
    if not vectors:
        raise UserError(f"vectors.source: {source} has a vector for none of the words")
    return vectors
