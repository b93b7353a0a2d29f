"""The file `model.safetensors`."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from pipeline.common import storage
from pipeline.common.errors import UserError

MODEL_FILE = "model.safetensors"
BUNDLED_ENCODER = "encoder"  # the directory beside it, in an export


class SavedModel(NamedTuple):
    """A model's arrays, and its metadata.

    The metadata has `network`, `tokeniser`, `classes` and `text_column`, and the model's own JSON
    values. Its other keys are optional; `fit_classifier` sets them.
    """

    arrays: dict[str, ndarray]
    metadata: dict[str, Any]

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Read the model in `directory`, of any released format."""
        path = Path(directory, MODEL_FILE)
        if not path.is_file():
            raise UserError(f"{directory} holds no model; `lossbench compare` writes one")
        arrays, metadata = storage.read_arrays(path)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise UserError(f"{path} is damaged: a weight is not finite")
        network = metadata.get("network", {})
        if "encoder" in network:  # format 2 lacks this key, and its encoders worked so
            network.setdefault("preprocessing", "plain")
        if metadata.pop("has_bundled_encoder", False):
            network["encoder"]["name"] = str(Path(directory, BUNDLED_ENCODER).absolute())
        return cls(arrays, metadata)

    def save(self, directory: str | Path) -> None:
        metadata = self.metadata | {"format": storage.MODEL_FORMAT}
        storage.write_arrays(Path(directory, MODEL_FILE), self.arrays, metadata)
