# /// script
# requires-python = "==3.13.*"
# dependencies = ["gensim==4.4.0"]
# ///
"""Writes all of gensim's formats, and the expected vectors as JSON, into the directory argv[1]."""

import json
import os
import sys
from pathlib import Path

from gensim import models

os.chdir(sys.argv[1])
options = {"sentences": [["the", "café", "food1"]] * 9, "vector_size": 8, "min_count": 1}
word2vec = models.Word2Vec(**options)
fasttext = models.FastText(bucket=99, **options)
word2vec.wv.save_word2vec_format("word2vec.bin", binary=True)
word2vec.wv.save_word2vec_format("word2vec.gz", binary=True)
word2vec.wv.save_word2vec_format("word2vec.vec")
word2vec.wv.save_word2vec_format("word2vec.txt", write_header=False)
word2vec.wv.save("word2vec.kv", separately=["vectors"])
word2vec.save("word2vec.model.gz")
fasttext.save("fasttext.model")
models.fasttext.save_facebook_model(fasttext, "fasttext.bin")
for name, vectors in (("word2vec", word2vec.wv), ("fasttext", fasttext.wv)):
    expected = {word: vectors[word].tolist() for word in ("café", "cafés") if word in vectors}
    Path(f"{name}.json").write_text(json.dumps(expected))
