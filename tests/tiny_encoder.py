"""A two-layer BERT with random weights, whose vocabulary covers the synthetic corpus."""

import json

lazy import torch
lazy import transformers

from pipeline.data import synthetic

MAX_TOKEN_COUNT = 32
EMBEDDING_SIZE = 32
MODULE_TYPE_BY_PATH = {"": "Transformer", "1_Pooling": "Pooling"}


def write_tiny_encoder(directory, pooling="mean", prompts=None):
    """Save the encoder in sentence-transformers' layout, and return `directory`."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *synthetic.TOPICS, "word", "task", ":"]
    tokens += [f"##{number}" for number in range(synthetic.WORDS_PER_TOPIC)]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = transformers.BertTokenizer(vocabulary, model_max_length=MAX_TOKEN_COUNT)
    tokenizer.save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=EMBEDDING_SIZE,
        intermediate_size=64,
        num_attention_heads=2,
        num_hidden_layers=2,
        max_position_embeddings=MAX_TOKEN_COUNT,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory)

    modules = []
    for index, (path, class_name) in enumerate(MODULE_TYPE_BY_PATH.items()):
        module_type = f"sentence_transformers.models.{class_name}"
        modules.append({"idx": index, "name": str(index), "path": path, "type": module_type})
    content_by_name = {
        "modules.json": modules,
        "1_Pooling/config.json": {"embedding_dimension": EMBEDDING_SIZE, "pooling_mode": pooling},
        "config_sentence_transformers.json": {"prompts": prompts or {}},
    }
    (directory / "1_Pooling").mkdir()
    for name, content in content_by_name.items():
        (directory / name).write_text(json.dumps(content))
    return directory
