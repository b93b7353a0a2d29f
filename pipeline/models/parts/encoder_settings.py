"""The settings of a model that starts from a pretrained encoder."""

from typing import Self, override

from pipeline.features.encoder.config import EncoderConfig, PinnedEncoder, Preprocessing
from pipeline.features.encoder.revisions import pin_encoder
from pipeline.inference.model import ModelConfig


class EncoderSettings(ModelConfig):
    encoder: EncoderConfig | None = None  # None takes the parameters' `encoder` section
    preprocessing: Preprocessing = "saved"

    @property
    def pinned_encoder(self) -> PinnedEncoder:
        """The encoder, once `resolve_encoder` has pinned it."""
        assert self.encoder and self.encoder.revision
        return PinnedEncoder(**self.encoder.model_dump() | {"preprocessing": self.preprocessing})

    @override
    def resolve_encoder(self, default_encoder: EncoderConfig) -> Self:
        return self.model_copy(update={"encoder": pin_encoder(self.encoder or default_encoder)})

    @override
    def prepare_for_saving(self) -> Self:
        if self.encoder is None or self.encoder.directory is None:
            return self
        encoder = self.encoder.model_copy(update={"name": str(self.encoder.directory.absolute())})
        return self.model_copy(update={"encoder": encoder})
