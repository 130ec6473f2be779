"""The usual ways to fine-tune, written from the libraries' public interfaces.

Each takes a Run for its rows and options, and returns its seconds and its accuracy on dev.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from bai_min.data import label_ids
from bai_min.irm import Heads, irmv2_loss
from bai_min.run import Run
from bai_min.stratify import partition

Inputs = dict[str, Tensor]


def clock() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def _network(run: Run) -> Any:
    torch.manual_seed(run.options.seed)
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    return load(run.options.model, num_labels=len(run.classes), use_kernels=False).to(run.device)


def _encode(run: Run, split: str, **how: Any) -> Any:
    pairs = run.splits[split]
    return run.tokenizer(pairs.text_a, pairs.text_b, truncation=True, max_length=128, **how)


def _padded(run: Run, split: str) -> Inputs:
    return _encode(run, split, padding="max_length", return_tensors="pt").to(run.device)


def _take(inputs: Inputs, rows: Tensor) -> Inputs:
    return {key: column[rows] for key, column in inputs.items()}


@torch.no_grad()
def _outputs(run: Run, network: Any, inputs: Inputs) -> Tensor:
    network.eval()
    parts = torch.arange(len(inputs["input_ids"])).split(run.options.batch_size)
    return torch.cat([network(**_take(inputs, rows)).logits for rows in parts])


def _accuracy(run: Run, logits: Tensor) -> float:
    labels = label_ids(run.splits["dev"], run.classes)
    return float((logits.argmax(1).cpu() == labels).float().mean())


def _dev_accuracy(run: Run, network: Any) -> float:
    dev = _encode(run, "dev", padding=True, return_tensors="pt").to(run.device)
    return _accuracy(run, _outputs(run, network, dev))


def _loop(run: Run, parameters: Iterator[nn.Parameter], loss: Callable[[Tensor], Tensor]) -> None:
    o, weights = run.options, list(parameters)
    batches = [
        b for _ in range(o.epochs) for b in torch.randperm(len(run.labels)).split(o.batch_size)
    ]
    optimizer = torch.optim.AdamW(weights, lr=o.lr, weight_decay=0.0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, len(batches) // 10, len(batches)
    )
    for rows in batches:
        loss(rows).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def _fine_tune(run: Run, network: Any, inputs: Inputs) -> None:
    labels = run.labels.to(run.device)
    network.train()
    _loop(run, network.parameters(), lambda b: network(**_take(inputs, b), labels=labels[b]).loss)


def trainer(run: Run, best: bool = False) -> tuple[float, float]:
    """Trainer as in its examples or, at its best, with batches by length in our precision."""
    o, network = run.options, _network(run)
    columns = _encode(run, "train", padding=False if best else "max_length")
    columns["labels"] = run.labels.tolist()
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=o.batch_size,
            num_train_epochs=o.epochs,
            learning_rate=o.lr,
            warmup_steps=0.1,
            seed=o.seed,
            train_sampling_strategy="group_by_length" if best else "random",
            bf16=best and run.half == torch.bfloat16,
            fp16=best and run.half == torch.float16,
            use_cpu=run.device.type == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        collate = transformers.DataCollatorWithPadding(run.tokenizer) if best else None
        trainer = transformers.Trainer(network, arguments, collate, rows)
        trainer.remove_callback(transformers.PrinterCallback)
        start = clock()
        trainer.train()
        seconds = clock() - start
    return seconds, _dev_accuracy(run, network)


def bare_loop(run: Run) -> tuple[float, float]:
    network, inputs = _network(run), _padded(run, "train")
    start = clock()
    _fine_tune(run, network, inputs)
    return clock() - start, _dev_accuracy(run, network)


def _literal_environments(logits: Tensor, labels: Tensor, n: int, steps: int) -> Tensor:
    """Eq. 5 by double backward."""
    matrix = torch.randn(len(labels), n, device=logits.device, requires_grad=True)
    optimizer = torch.optim.Adam([matrix], lr=1e-2, eps=1e-16, maximize=True)
    for _ in range(steps):
        w = torch.ones_like(logits[0], requires_grad=True)
        drawn = F.gumbel_softmax(matrix, hard=True)
        risks = F.cross_entropy(w * logits, labels, reduction="none") @ drawn
        risks = risks / drawn.sum(0).clamp(min=1)
        slopes = [torch.autograd.grad(risk, w, create_graph=True)[0] for risk in risks]
        optimizer.zero_grad()
        torch.stack(slopes).square().sum().backward()
        optimizer.step()
    return partition(matrix.argmax(1))


def literal_bai(run: Run) -> tuple[float, float]:
    """The paper's recipe, with the encoder run again in every coarse epoch. Dev is not timed."""
    o, labels, inputs = run.options, run.labels.to(run.device), _padded(run, "train")
    start = clock()
    _fine_tune(run, network := _network(run), inputs)
    reference = _outputs(run, network, inputs)

    network = _network(run).train()
    heads = Heads(network.classifier.weight[None])
    network.classifier = nn.Identity()
    for turn, n in enumerate(o.envs):
        membership = _literal_environments(reference, labels, n, o.stratify_steps)  # one try
        heads = (
            heads.grow(membership.shape[1])
            if turn
            else Heads(heads.grow(membership.shape[1]).weight)
        )
        network.requires_grad_(turn == 0)

        def loss(rows: Tensor, heads: Heads = heads, membership: Tensor = membership) -> Tensor:
            features, env = network(**_take(inputs, rows)).logits, membership[rows].argmax(1)
            return irmv2_loss(heads, features, labels[rows], env, membership.mean(0), o.penalty[0])

        _loop(run, nn.ModuleList([heads] if turn else [heads, network]).parameters(), loss)
    seconds = clock() - start
    network.classifier = heads
    return seconds, _dev_accuracy(run, network)
