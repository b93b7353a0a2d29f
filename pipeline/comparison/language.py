"""Tells from a sample of texts which encoders can read them."""

import re
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

SAMPLE_TEXT_COUNT, SAMPLE_TEXT_LENGTH = 200, 2000
MAX_UNKNOWN_SHARE = 0.2  # of the tokens; the default encoder lacks 0.6 in Chinese, 0.001 in Yoruba
# English has few words that its encoder must split or, in jargon, many of these function words.
MIN_WHOLE_WORD_SHARE = 0.7
MIN_FUNCTION_WORD_SHARE = 0.08
_FUNCTION_WORDS = set("the and of that with this you for it are from have what not my".split())


def sample_texts(texts: Sequence[str]) -> str:
    """Return the starts of evenly spaced `texts`, joined."""
    return " ".join(
        text[:SAMPLE_TEXT_LENGTH] for text in texts[:: len(texts) // SAMPLE_TEXT_COUNT + 1]
    )


def load_tokenizer(encoder_directory: Path) -> Tokenizer:
    """Return an encoder's tokenizer, without padding or truncation."""
    tokenizer = Tokenizer.from_file(str(encoder_directory / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def compute_unknown_share(tokenizer: Tokenizer, sample: str) -> float:
    """Return the share of the tokens of `sample` that the vocabulary lacks."""
    tokens = tokenizer.encode(sample, add_special_tokens=False).tokens
    return float(tokens.count("[UNK]") / (len(tokens) + 1))


def is_english(english_tokenizer: Tokenizer, sample: str) -> bool:
    """Return whether `sample` looks English, by its function words or by its vocabulary."""
    words = re.findall(r"[^\W\d_]+", sample.lower())
    if sum(word in _FUNCTION_WORDS for word in words) >= MIN_FUNCTION_WORD_SHARE * len(words):
        return True
    long_words = [word for word in words if len(word) > 3 or not word.isascii()]
    whole_count = sum(
        word.isascii() and english_tokenizer.token_to_id(word) is not None for word in long_words
    )
    return whole_count >= MIN_WHOLE_WORD_SHARE * len(long_words)
