"""lossbench: which loss should I train my text classifier with?"""

lazy from pipeline.comparison.compare import compare
lazy from pipeline.comparison.review import review
lazy from pipeline.deployment.evaluate import evaluate
lazy from pipeline.estimator import TextClassifier

__all__ = ["TextClassifier", "compare", "evaluate", "review"]
