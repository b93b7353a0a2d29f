"""Predicts every row's true label from its given label, its text and a few verified labels.

docs/method.md describes the model, and how its constants were chosen.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from pipeline.inference.linear_model import HeadFeatures, LinearInputs, LinearModel
from pipeline.inference.model import get_model_class, parse_model_config

PASS_COUNT = 8
RIDGE_PENALTY = 2.0
RIDGE_TOLERANCE = 0.05
# Prior variances of a logit's terms.
BIAS_VARIANCE, GIVEN_LABEL_VARIANCE, TEXT_VARIANCE = 1.0, 2.0, 4.0
# Priors of the two scalar weights: on the given label, and on the scores from similar texts.
GIVEN_LABEL_ODDS = 3.0
NEIGHBOUR_WEIGHT = 8.0  # at an error rate of `FULL_ERROR_RATE` or more; 0 if no label is wrong
FULL_ERROR_RATE = 0.2
PRIOR_CORRECT_COUNT = 10  # added to the verified rows in that error rate
SCALAR_PRECISIONS = np.array([0.2, 0.1])
MAX_FITTED_ROWS = 3000  # of the verified rows, since the fit is cubic in them


def compute_label_model_inputs(
    network: dict[str, Any], features: HeadFeatures, train_rows: ndarray, class_count: int
) -> LinearInputs:
    """Return all rows' inputs under the linear head `network`, fitted on `train_rows`."""
    model_class = get_model_class(network)
    assert issubclass(model_class, LinearModel)
    model = model_class.fit_extractors(
        parse_model_config(network), features, train_rows, class_count
    )
    return model.transform_features(features)


def predict_true_labels(
    inputs: LinearInputs,
    given_targets: ndarray,
    class_count: int,
    train_rows: ndarray,
    verified_targets: ndarray,
) -> ndarray:
    """Return the probabilities (row, class) of every row's true label.

    Only the labels of `train_rows` are learned from. Any other row's result depends on its own text
    and given label, and not on its verified one.

    Args:
        inputs: The features of every row.
        given_targets: Each row's given class.
        class_count: The number of classes.
        train_rows: The rows to learn from.
        verified_targets: Each row's true class, or -1. A verified training row gets probability 1.
    """
    given_targets = np.where(
        given_targets < class_count, given_targets, 0
    )  # a test set's own class
    verified_rows = train_rows[verified_targets[train_rows] >= 0]
    true_targets = verified_targets[verified_rows]
    probabilities = _encode_one_hot(given_targets, class_count)
    if len(verified_rows) == 0:
        return probabilities
    with threadpool_limits(1):  # each run has one core, and its result must not depend on more
        fitted_rows = verified_rows[:: (len(verified_rows) - 1) // MAX_FITTED_ROWS + 1]
        regression = _TrueLabelRegression(
            inputs, given_targets, class_count, fitted_rows, verified_targets[fitted_rows]
        )
        smoother = RidgeSmoother(inputs, train_rows)
        probabilities[verified_rows] = _encode_one_hot(true_targets, class_count)
        for _ in range(PASS_COUNT):
            neighbour_scores = smoother.compute_scores(probabilities[train_rows])
            probabilities = regression.fit_and_predict(neighbour_scores)
            probabilities[verified_rows] = _encode_one_hot(true_targets, class_count)
    return probabilities


def _encode_one_hot(targets: ndarray, class_count: int) -> ndarray:
    one_hot: ndarray = targets[:, None] == np.arange(class_count)
    return one_hot.astype(np.float32)


def _multiply_by_kernel(left: LinearInputs, right: LinearInputs, values: ndarray) -> ndarray:
    """Return `left @ right.T @ values`, without forming the kernel matrix."""
    sparse_part = left.sparse @ (right.sparse.T @ values)
    product: ndarray = sparse_part + left.dense @ (right.dense.T @ values)
    return product


class RidgeSmoother:
    """Scores each row by a ridge regression on the other training rows' soft labels."""

    def __init__(self, inputs: LinearInputs, train_rows: ndarray) -> None:
        self.inputs = inputs
        self.train_rows = train_rows
        self.train_inputs = inputs.take_rows(train_rows)
        self.coefficients: ndarray | None = None
        # The leave-one-out formula needs the diagonal of the inverse. Its mean serves as well, and
        # Hutchinson's estimator gives that from a few solves.
        probes = np.random.default_rng(0).choice(
            np.array([-1, 1], np.float32), (len(train_rows), 2)
        )
        self.mean_inverse_diagonal = np.mean(probes * self._solve(probes))

    def _solve(self, values: ndarray, start: ndarray | None = None) -> ndarray:
        """Return the dual coefficients for `values` (training row, column)."""

        def multiply(flat: ndarray) -> ndarray:
            columns = flat.reshape(values.shape)
            product = _multiply_by_kernel(self.train_inputs, self.train_inputs, columns)
            product += RIDGE_PENALTY * columns
            return product.ravel()

        operator = LinearOperator((values.size, values.size), multiply, dtype=np.float32)
        initial = None if start is None else start.ravel()
        solution: ndarray = cg(operator, values.ravel(), initial, rtol=RIDGE_TOLERANCE, maxiter=50)[
            0
        ]
        return solution.reshape(values.shape)

    def compute_scores(self, soft_labels: ndarray) -> ndarray:
        """Return scores (row, class), less the classes' shares, from the training rows' labels."""
        centred = soft_labels - soft_labels.mean(axis=0)
        self.coefficients = self._solve(centred, self.coefficients)
        scores = _multiply_by_kernel(self.inputs, self.train_inputs, self.coefficients)
        scores[self.train_rows] = centred - self.coefficients / self.mean_inverse_diagonal
        return scores


class _TrueLabelRegression:
    """A multinomial regression of the verified labels, with Gaussian priors, in its dual form."""

    def __init__(
        self,
        inputs: LinearInputs,
        given_targets: ndarray,
        class_count: int,
        rows: ndarray,
        targets: ndarray,
    ) -> None:
        self.inputs = inputs
        self.rows = rows
        self.row_inputs = sparse, dense = inputs.take_rows(rows)
        self.given = _encode_one_hot(given_targets, class_count)
        self.targets = _encode_one_hot(targets, class_count)
        kernel = TEXT_VARIANCE * ((sparse @ sparse.T).toarray() + dense @ dense.T).astype(float)
        kernel += BIAS_VARIANCE + GIVEN_LABEL_VARIANCE * self.given[rows] @ self.given[rows].T
        self.factor = cholesky(kernel + 1e-3 * np.eye(len(rows)), lower=True)

        error_rate = np.sum(given_targets[rows] != targets) / (len(rows) + PRIOR_CORRECT_COUNT)
        neighbour_weight = NEIGHBOUR_WEIGHT * min(1, error_rate / FULL_ERROR_RATE)
        self.scalar_means = np.array(
            [np.log(GIVEN_LABEL_ODDS * (class_count - 1)), neighbour_weight]
        )
        self.parameters = np.append(self.scalar_means, np.zeros(self.targets.size))

    def fit_and_predict(self, neighbour_scores: ndarray) -> ndarray:
        """Fit on the verified rows, and return every row's probabilities (row, class)."""
        scalar_inputs = np.array([self.given[self.rows], neighbour_scores[self.rows]])
        fit = minimize(
            self._compute_loss,
            self.parameters,
            (scalar_inputs,),
            "L-BFGS-B",
            jac=True,
            options={"maxiter": 60},
        )
        self.parameters = fit.x
        given_weight, neighbour_weight = fit.x[:2].tolist()
        weights = fit.x[2:].reshape(self.targets.shape)
        coefficients = solve_triangular(self.factor.T, weights).astype(np.float32)
        logits = given_weight * self.given + neighbour_weight * neighbour_scores
        logits += TEXT_VARIANCE * _multiply_by_kernel(self.inputs, self.row_inputs, coefficients)
        logits += GIVEN_LABEL_VARIANCE * self.given @ (self.given[self.rows].T @ coefficients)
        logits += BIAS_VARIANCE * coefficients.sum(axis=0)
        probabilities: ndarray = softmax(logits, axis=1)
        return probabilities

    def _compute_loss(self, parameters: ndarray, scalar_inputs: ndarray) -> tuple[float, ndarray]:
        """Return the negative log posterior, and its gradient."""
        scalars = parameters[:2]
        weights = parameters[2:].reshape(self.targets.shape)
        logits = np.tensordot(scalars, scalar_inputs, 1) + self.factor @ weights
        log_probabilities = log_softmax(logits, axis=1)
        residuals = np.exp(log_probabilities) - self.targets
        deviations = scalars - self.scalar_means
        penalty = (np.sum(weights**2) + SCALAR_PRECISIONS @ deviations**2) / 2
        scalar_gradient = (scalar_inputs * residuals).sum(
            axis=(1, 2)
        ) + SCALAR_PRECISIONS * deviations
        gradient = np.append(scalar_gradient, self.factor.T @ residuals + weights)
        return penalty - np.sum(self.targets * log_probabilities), gradient
