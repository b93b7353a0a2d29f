"""Which encoder to use."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pipeline.common.settings import Settings
from pipeline.common.storage import resolve_workspace_path

DEFAULT_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# "saved" follows the encoder's own chat template and `truncate_dim`. "plain" ignores both.
type Preprocessing = Literal["saved", "plain"]


class EncoderConfig(Settings):
    """The `encoder` section of the parameters."""

    name: Annotated[str, Field(min_length=1)] = DEFAULT_ENCODER  # on the hub, or a directory
    revision: str | None = None
    prefix: str | None = None  # None takes the encoder's own

    @property
    def directory(self) -> Path | None:
        """The local directory that `name` refers to, if any."""
        path = resolve_workspace_path(self.name)
        return path if path.is_dir() else None


class PinnedEncoder(EncoderConfig):
    """Everything that determines an encoder's vectors, with an exact `revision`."""

    preprocessing: Preprocessing = "saved"
