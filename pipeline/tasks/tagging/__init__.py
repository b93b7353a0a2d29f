"""Tokens, tags and entities, as token labelling and its file formats share them."""
