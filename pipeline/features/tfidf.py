"""TF-IDF of word and character n-grams. A test checks the values against scikit-learn's."""

from typing import override

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy.sparse import csr_matrix

from pipeline.data.corpus import Corpus
from pipeline.features import FeatureExtractor
from pipeline.features.ngram_counts import NgramCounts, count_ngrams
from pipeline.kernels import tfidf

BLOCK_NORM = 0.7  # of the word n-grams and of the character n-grams, so about 1 together
MAX_WEIGHT_COUNT = 1 << 26  # of one head; with many classes, the rarest n-grams are dropped


class TfidfExtractor(FeatureExtractor[NgramCounts]):
    """Keeps the n-grams that occur in `min_documents` training texts, the most frequent first."""

    name = "ngrams"
    state_names = ("keys", "idf")

    def __init__(self, min_documents: int, max_feature_count: int | None = None) -> None:
        """Without `max_feature_count`, the limit is `MAX_WEIGHT_COUNT` over the class count."""
        self.min_documents = min_documents
        self.max_feature_count = max_feature_count

    @override
    def extract_features(self, corpus: Corpus) -> tuple[NgramCounts, list[str]]:
        return count_ngrams(corpus), []

    @override
    def fit_state(
        self, features: NgramCounts, train_rows: ndarray, class_count: int
    ) -> dict[str, ndarray]:
        keys = features.keys
        document_counts = tfidf.count_documents(_get_arrays(features.counts), train_rows, len(keys))
        columns = np.flatnonzero(document_counts >= self.min_documents)
        columns = columns[np.lexsort([keys[columns], -document_counts[columns]])]
        columns = columns[: self.max_feature_count or MAX_WEIGHT_COUNT // class_count]
        idf = 1 + np.log((1 + len(train_rows)) / (1 + document_counts[columns]))
        return {"keys": keys[columns], "idf": idf.astype(np.float32)}

    @override
    def load_state(self, state: dict[str, ndarray]) -> None:
        self._vocabulary = pd.Index(state["keys"])
        self._idf = state["idf"]

    @override
    def transform_features(self, features: NgramCounts) -> csr_matrix:
        columns = self._vocabulary.get_indexer(features.keys).astype(np.int32)
        offsets, indices, values = tfidf.compute_tfidf(
            _get_arrays(features.counts), columns, self._idf, features.word_column_count, BLOCK_NORM
        )
        return csr_matrix((values, indices, offsets), (features.counts.shape[0], len(self._idf)))

    @override
    def estimate_memory_bytes(self, features: NgramCounts) -> int:
        return 16 * int(features.counts.nnz)

    @override
    def compute_coverage(self, features: NgramCounts) -> ndarray:
        is_in_vocabulary = (self._vocabulary.get_indexer(features.keys) >= 0).astype(np.float32)
        factors = np.stack([is_in_vocabulary, np.ones_like(is_in_vocabulary)], axis=1)
        known_totals, totals = (features.counts @ factors).T
        coverage: ndarray = known_totals / totals.clip(min=1)
        return coverage


def _get_arrays(matrix: csr_matrix) -> tuple[ndarray, ndarray, ndarray]:
    return matrix.indptr, matrix.indices, matrix.data
