"""The stored result of one run. Its field names are the keys of result files."""

import base64
import math
import zlib
from typing import Annotated, NamedTuple

import numpy as np
from numpy import ndarray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer
lazy from torch import Tensor


def _encode_array(values: ndarray, dtype: str) -> str:
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes())).decode()


def _decode_array(text: str, dtype: str) -> ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)


def _encode_targets(values: ndarray) -> str:
    """Encode class indices (row), or booleans (row, class) as "CLASS_COUNT:" and their bits."""
    if values.ndim == 1:
        return _encode_array(values, "<u2")
    return f"{values.shape[1]}:{_encode_array(np.packbits(values, axis=1), 'u1')}"


def _decode_targets(text: str) -> ndarray:
    class_count, _, data = text.rpartition(":")
    if not class_count:
        return _decode_array(data, "<u2")
    packed = _decode_array(data, "u1").reshape(-1, math.ceil(int(class_count) / 8))
    return np.unpackbits(packed, axis=1, count=int(class_count)).view(bool)


Targets = Annotated[
    ndarray,
    BeforeValidator(lambda value: _decode_targets(value) if isinstance(value, str) else value),
    PlainSerializer(_encode_targets),
]
RowNumbers = Annotated[  # delta-encoded, which compresses well
    ndarray,
    BeforeValidator(lambda v: _decode_array(v, "<i4").cumsum() if isinstance(v, str) else v),
    PlainSerializer(lambda values: _encode_array(np.diff(values, prepend=0), "<i4")),
]
_EMPTY = np.zeros(0, np.int64)


class SelectedTrial(NamedTuple):
    """A trial and learning rate that validation scores chose."""

    trial: int  # an index into the experiment's trials
    lr: float
    weight: float = 1.0  # in a blend, the factor on its scores


class VerifiedTestRow(NamedTuple):
    """A test row whose label in `RunResult.labels` is verified."""

    position: int  # among the run's test rows
    predicted_target: int  # by the label model, which did not see the verified label
    weight: float  # the number of rows that it represents


class RunResult(BaseModel):
    """The scores and predictions of one run. Fields named `dev` are of the validation set."""

    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, validate_by_name=True, serialize_by_alias=True
    )

    run: int  # the index of its fold or seed
    noise: float
    noise_kind: str = ""  # without noise, or in a file whose header has the only kind
    trial: int = Field(0, alias="recipe")
    chosen: list[SelectedTrial] = []  # several in a blend
    tried: list[tuple[int, float, float | None]] = []  # trial, rate, and validation score if finite
    train_rows: int
    cpu_seconds: float
    best_epoch: int = 1
    is_collapsed: bool = False  # it gives all validation rows one class
    # Per epoch. Scores are in the experiment's metric; a linear head is scored only at the end.
    dev: list[float]
    test: list[float] = []
    weights: list[list[float]] = []
    terms: list[list[float]] = []
    # Per test row:
    rows: RowNumbers = _EMPTY  # its number in its file; format 1 has none
    groups: RowNumbers = _EMPTY  # equal for duplicates, in a user's file or where there are many
    labels: Targets
    repeated: Targets  # 1 where the text also occurs outside the test rows
    predictions: Targets
    predictions_last: Targets = Field(default_factory=lambda run: run.get("predictions"))
    verified: list[VerifiedTestRow] = []  # if any, the other `labels` are a label model's
    # Per validation row, for a user's file:
    dev_rows: RowNumbers = _EMPTY
    dev_labels: Targets = _EMPTY
    dev_predictions: Targets = _EMPTY
    machine: dict[str, str]

    @property
    def best_dev(self) -> float:
        """The validation score of the best epoch."""
        return max(self.dev)

    @property
    def epochs(self) -> int:
        """The number of epochs trained."""
        return max(len(self.dev), self.best_epoch)


def round_values(values: Tensor) -> list[float]:
    """Return `values` to five significant digits, which keeps result files small."""
    return [float(f"{value:.5g}") for value in values.tolist()]
