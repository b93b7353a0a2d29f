"""What every model provides for inference."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from numpy import ndarray
lazy from scipy.sparse import csr_array

from pipeline.common.plugins import MODELS, load_plugin
from pipeline.common.settings import Settings
from pipeline.data.corpus import Corpus
from pipeline.features.encoder.config import EncoderConfig
from pipeline.tasks import RowUnit


class ModelConfig(Settings):
    """A model's own settings: `models.NAME.network` in the parameters."""

    kind: str  # the name of the model's file

    @property
    def reads_vectors(self) -> bool:
        """Whether `featurise` gets pretrained word vectors."""
        return False

    def resolve_encoder(self, default_encoder: EncoderConfig) -> Self:
        """Return these settings with any pretrained encoder pinned to its exact revision."""
        return self

    def prepare_for_saving(self) -> Self:
        """Return these settings as a saved model needs them, in any working directory."""
        return self


class Model:
    """A model is a file in `models/` with one subclass, named as the file is.

    It subclasses `Head`, `WordModel` or `Classifier`. The type of its features is its own.
    """

    Settings: ClassVar[type[ModelConfig]] = ModelConfig
    # The names that `grid.models` may use, each with its `network` and `train` settings.
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    backend_name: ClassVar[str]  # the file in `training/backends/` that trains it
    row_unit: ClassVar[RowUnit] = "text"  # what a row of its features and scores stands for

    @classmethod
    def featurise(cls, network: Any, corpus: Corpus) -> Any:
        """Return what the model reads of the raw texts, under its settings `network`.

        This runs once for all splits, so it must learn nothing from the texts.
        """
        raise NotImplementedError

    @classmethod
    def get_notes(cls, features: Any) -> Sequence[str]:
        """Return what the user should know about how `featurise` read the texts."""
        return []

    def compute_scores(self, features: Any, rows: ndarray | None = None) -> ndarray:
        """Return scores (text, class) of `rows`, or of all texts. None depends on another text."""
        raise NotImplementedError

    def compute_coverage(self, features: Any) -> ndarray | None:
        """Return the share (text) of each text's features that training saw, if it can vary.

        0 means that the model can read nothing of the text.
        """
        return None

    def fit_similarities(self, features: Any, rows: ndarray, indicators: csr_array) -> None:
        """Learn what `compute_similarities` needs from `rows` and their classes (row, class)."""

    def compute_similarities(self, features: Any) -> ndarray | None:
        """Return each text's similarity to the nearest class, if the model has such a measure."""
        return None

    def saved(self) -> tuple[dict[str, ndarray], dict[str, Any]]:
        """Return the arrays, and the JSON values, from which `restore` makes this model again."""
        raise NotImplementedError

    @classmethod
    def restore(cls, network: Any, arrays: dict[str, ndarray], metadata: dict[str, Any]) -> Self:
        """Return the model that gave `arrays`. `metadata` has its JSON values and the `classes`."""
        raise NotImplementedError


def get_model_class(network: dict[str, Any]) -> type[Model]:
    """Return the class that an experiment's or a saved model's `network` settings name."""
    model_class: type[Model] = load_plugin(MODELS, network["kind"])
    return model_class


def parse_model_config(network: dict[str, Any]) -> ModelConfig:
    """Validate `network` settings against their model's own settings class."""
    return get_model_class(network).Settings(**network)
