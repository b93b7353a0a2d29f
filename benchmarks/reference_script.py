"""The reference for `compare` and `predict`: sentence-transformers and logistic regression.

It reads data.csv in the working directory. Its one argument is "compare" or "predict".
"""

import pickle
import sys
from pathlib import Path

import pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate

MODEL_PATH = Path("reference.pickle")


def main() -> None:
    """Cross-validate and save a classifier, or print the saved one's probabilities."""
    frame = pd.read_csv("data.csv")
    vectors = SentenceTransformer("intfloat/e5-small-v2").encode(list(frame.text), prompt="query: ")
    if sys.argv[1] == "compare":
        classifier = LogisticRegression()
        results = cross_validate(classifier, vectors, frame.label, cv=5, return_estimator=True)
        MODEL_PATH.write_bytes(pickle.dumps(results["estimator"][0]))
    else:
        classifier = pickle.loads(MODEL_PATH.read_bytes())
        pd.DataFrame(classifier.predict_proba(vectors)).to_csv(sys.stdout)


if __name__ == "__main__":
    main()
