"""`EnsembleLoss` in transformers' `Trainer`."""

import multiprocessing
import os

import pytest
import torch
import transformers

from pipeline.losses import EnsembleLoss


def create_trainer(directory, model, loss, rows=None, **options):
    arguments = transformers.TrainingArguments(
        directory, use_cpu=True, save_strategy="no", disable_tqdm=True, **options
    )
    return transformers.Trainer(model, arguments, None, rows, compute_loss_func=loss)


def compute_trainer_loss(trainer, batch):
    _, item_count = trainer.get_batch_samples(iter([batch]), 1, torch.device("cpu"))
    model = trainer.model.eval()
    return trainer.compute_loss(model, dict(batch), num_items_in_batch=item_count).mean().item()


def load_classifier(directory):
    torch.manual_seed(0)
    return transformers.AutoModelForSequenceClassification.from_pretrained(directory, num_labels=2)


@pytest.mark.parametrize("gpu_count", [1, 2, 4])
@pytest.mark.parametrize("is_averaged", [True, False])
def test_loss_does_not_depend_on_gpu_count(tmp_path, tiny_encoder, gpu_count, is_averaged):
    model = load_classifier(tiny_encoder)
    loss = EnsembleLoss(["ce"], "fixed")
    trainer = create_trainer(tmp_path, model, loss)
    trainer.args._n_gpu = gpu_count
    trainer.args.average_tokens_across_devices = is_averaged
    batch = {"input_ids": torch.arange(32).view(8, 4), "labels": torch.arange(8) % 2}
    assert compute_trainer_loss(trainer, batch) == pytest.approx(model(**batch).loss.item())


def test_causal_language_model_predicts_the_next_token(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    trainer = create_trainer(tmp_path, model, EnsembleLoss(["ce"], "fixed"))
    tokens = torch.arange(16).view(2, 8)
    batch = {"input_ids": tokens, "labels": tokens.where(tokens < 14, -100)}
    assert compute_trainer_loss(trainer, batch) == pytest.approx(model(**batch).loss.item())


def train_on_rank(rank, directory, encoder_directory):
    """Train as process `rank` of two, and save the loss's shares to `<rank>.pt`."""
    torch.set_num_threads(1)
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2"}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "LOCAL_WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    torch.distributed.init_process_group(
        "gloo", f"file://{directory}/store", rank=rank, world_size=2
    )
    model = load_classifier(encoder_directory)
    model.ensemble = loss = EnsembleLoss(lambda_start="uniform")
    rows = [{"input_ids": [2, 5 + n, 3], "label": n % 2} for n in range(32)]
    options = {"gradient_accumulation_steps": 2, "learning_rate": 0.01, "ddp_backend": "gloo"}
    trainer = create_trainer(directory, model, loss, rows, **options)
    trainer.train()
    assert isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    torch.save(loss.shares(), directory / f"{rank}.pt")


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="it forks, and names Linux's loopback")
def test_two_processes_train_the_same_term_weights(tmp_path, tiny_encoder):
    context = multiprocessing.get_context("fork")
    processes = [
        context.Process(target=train_on_rank, args=(rank, tmp_path, tiny_encoder), daemon=True)
        for rank in range(2)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0, 0]
    rank_0_shares, rank_1_shares = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(rank_0_shares, rank_1_shares)
    assert rank_0_shares[1] > rank_0_shares[2] + 0.01
