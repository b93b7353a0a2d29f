"""Pretrained encoders. Nothing here imports torch until an encoder is loaded."""
