"""Bottom-up Automatic Intervention (Yu et al., EMNLP 2022): Algorithm 1, the loop, and a run.

A plain model f_ref takes shortcuts. BAI splits the training rows into environments on which f_ref
behaves differently (stratify.py), then trains an encoder Φ under one head for each environment,
and makes those heads agree (irm.py). data.py makes the batches, and evaluate.py the scores.
Copied into a package of any name, the five files need only torch, numpy and transformers 5:

    rows = Pairs(["A dog runs.", ...], ["It moves.", ...], ["entailment", ...])
    run = BasicRun({"train": rows, "dev": more_rows}, Hyperparameters(epochs=1))
    print(score(predict(bai(run), run.tokens["dev"]), run.classes, more_rows))

Shapes, in all five: D training rows, B rows in a batch, K classes, H features, n environments.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import stratify
from .data import Batch, Features, Pairs, Tokens, label_ids, shuffled_batches, to_device
from .evaluate import predict
from .irm import Encoder, Heads, Model, irmv2_loss, relative_variance, set_dropout

Loss = Callable[[Model, Batch], Tensor]  # a mean over the batch's rows


def bai(run: BasicRun) -> Model:
    """Algorithm 1: find the environments, then intervene on them from fine to coarse."""
    fine, *coarse = run.options.envs  # how many environments each round has: 5, then 2
    if not run.borrowed:  # unless the environments are given
        naive(run, predict_train=True)  # f_ref, which takes the shortcuts
    memberships = {n: find_environments(run, n) for n in dict.fromkeys(run.options.envs)}
    model = fine_round(run, memberships[fine])
    features = run.features("fine", model) if coarse else {}  # Φ is frozen from here on
    for turn, n in enumerate(coarse, start=1):
        model.heads = coarse_round(run, model.heads, features, memberships[n], turn)
    return model  # Eq. 9: it predicts with the mean of all its heads


def naive(run: BasicRun, predict_train: bool = False) -> Model:
    """Plain fine-tuning. With `predict_train`, it is f_ref and sets `run.reference`."""
    model = train(run, "reference", run.new_model(), cross_entropy)
    if predict_train:
        run.reference = run.outputs("reference", run.at_last_step(model))  # logits (D, K)
    return model


def find_environments(run: BasicRun, n: int) -> Tensor:
    """Eq. 5 and 6: a membership (D, n), each row's probability of each environment."""
    o = run.options

    def solve() -> Tensor:
        torch.manual_seed(o.seed)
        matrix = stratify.best_matrix(run.reference, run.labels, n, o.stratify_steps, o.tries)
        if o.membership == "drawn":
            return matrix.softmax(1)
        return stratify.partition(matrix.argmax(1))

    return run.environments(n, solve)


def fine_round(run: BasicRun, membership: Tensor) -> Model:
    """Eq. 7: train a fresh encoder, with one head for each environment."""
    model = run.new_model(heads=membership.shape[1])
    loss = invariance_loss(run, membership, run.options.penalty[0])
    return train(run, "fine", model, loss, membership=membership)


def coarse_round(
    run: BasicRun, heads: Heads, features: Mapping[str, Features], membership: Tensor, turn: int = 1
) -> Heads:
    """Eq. 8: on frozen features, add and train one head for each environment. Return them all."""
    o = run.options
    heads = heads.grow(membership.shape[1])
    if o.head_init == "random":
        torch.manual_seed(o.seed + turn)
        nn.init.normal_(heads.weight, std=0.02)
    loss = invariance_loss(run, membership, o.penalty[min(turn, len(o.penalty) - 1)])
    model = Model(nn.Dropout(o.dropout), heads)  # its inputs are the cached features
    name, steps, lr = f"coarse-{turn}", o.coarse_steps, o.coarse_lr
    train(run, name, model, loss, inputs=features, steps=steps, lr=lr, membership=membership)
    return heads


def cross_entropy(model: Model, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.inputs), batch.labels)


def invariance_loss(run: BasicRun, membership: Tensor, penalty: float) -> Loss:
    """The loss of Eq. 7 and 8 for the environments of `membership` (D, n)."""
    membership = membership.to(run.device)
    share = membership.mean(0)

    def loss(model: Model, batch: Batch) -> Tensor:
        env = membership[batch.rows].multinomial(1)[:, 0]  # certain, if the partition is hard
        features = model.encoder(batch.inputs)
        if run.options.loss == "released":  # every row weighs the same, not every environment
            risk = F.cross_entropy(model.heads(features, env), batch.labels)
            return risk + penalty * relative_variance(model.heads.all())
        return irmv2_loss(model.heads, features, batch.labels, env, share, penalty)

    return loss


def train(
    run: BasicRun,
    name: str,
    model: Model,
    loss: Loss,
    *,
    inputs: Mapping[str, Tokens | Features] | None = None,
    rows: Tensor | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    lr: float | None = None,
    membership: Tensor | None = None,
    scored: bool = True,
) -> Model:
    """Train the model in place, as the stage `name` of the run, and return it.

    `inputs`, `rows`, `epochs` or `steps`, and `lr` default to the run's tokens, all training rows
    and its options. `membership` and `scored` are only for the run's record.
    """
    o, inputs = run.options, inputs or run.tokens
    rows = torch.arange(len(run.labels)) if rows is None else rows
    an_epoch, lr = math.ceil(len(rows) / o.batch_size), lr or o.lr
    steps = steps or (epochs * an_epoch if epochs else o.steps or o.epochs * an_epoch)
    batches = chain.from_iterable(
        shuffled_batches(rows, inputs["train"].lengths, o.batch_size, hash((o.seed, epoch)))
        for epoch in count()
    )
    model.to(run.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0.0, fused=True)
    stage = Stage(name, model, optimizer, steps, inputs if scored else {}, membership)
    objective = run.objective(stage, loss)

    # In a BasicRun, `watch` only counts the batches, and a whole batch is its own one part.
    for step, whole in run.watch(stage, islice(batches, steps)):
        optimizer.param_groups[0]["lr"] = lr * warm_up_then_decay(step, steps)
        for part, weight in run.parts(whole):
            batch = Batch(inputs["train"][part], run.labels[part], part, whole, step, step / steps)
            value = weight * objective(to_device(batch, run.device))
            value.backward()
            stage.losses.append(value.detach())
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def warm_up_then_decay(step: int, steps: int) -> float:
    """The share of the peak learning rate: up over the first tenth, then straight down to 0."""
    warm_up = max(steps // 10, 1)
    return min((step + 1) / warm_up, (steps - step) / max(steps - warm_up, 1))


@dataclass(kw_only=True)
class Hyperparameters:
    """The paper's values, and ours where it gives none."""

    model: str = "google-bert/bert-base-uncased"  # a Hugging Face encoder's name or folder
    max_length: int = 128  # tokens kept of each row
    epochs: int = 3
    steps: int | None = None  # in each stage, in place of `epochs`
    lr: float = 2e-5  # the paper has 5e-5 for MNLI
    batch_size: int = 32
    dropout: float = 0.1
    seed: int = 0
    device: str = "cpu"

    envs: tuple[int, ...] = (5, 2)  # n in the fine round, and in each coarse one
    # The paper gives λ = 100 but not Var(W). With ours, 100 would leave the coarse heads no room.
    penalty: tuple[float, ...] = (100.0, 0.6)  # λ in each round; the last one repeats
    coarse_steps: int | None = 1000  # or None: as many as the other stages have
    coarse_lr: float | None = 2e-3  # or None: `lr`, which is made for an encoder, not for heads
    stratify_steps: int = 200  # of Eq. 5
    tries: int = 1  # solve Eq. 5 this often, and keep the best

    # The authors' code differs from their paper. The second value of each is the code's.
    loss: str = "paper"  # or "released": a plain mean over the batch, and another Var(W)
    membership: str = "argmax"  # or "drawn": a row's environment is drawn from M at each step
    head_init: str = "mean"  # or "random": where a round's heads start

    def __post_init__(self) -> None:
        readings = {"paper", "released", "argmax", "drawn", "mean", "random"}
        if unknown := {self.loss, self.membership, self.head_init} - readings:
            raise ValueError(f"{unknown} is not a value of loss, membership or head_init.")


@dataclass
class Stage:
    """One call of `train`, as a run may watch it."""

    name: str
    model: Model
    optimizer: torch.optim.Optimizer
    steps: int
    inputs: Mapping[str, Tokens | Features]  # the splits to score afterwards
    membership: Tensor | None
    losses: list[Tensor] = field(default_factory=list)


class BasicRun:
    """What a method works with, all in memory: the data as tensors, and fresh models.

    `splits` has "train" and any others. Without a `tokenizer` and an `encoder` of your own,
    they are those of `options.model`. An encoder maps one dict (input_ids, attention_mask) to
    features (B, H), and each stage trains a copy of it.
    """

    def __init__(
        self,
        splits: dict[str, Pairs],
        options: Hyperparameters,
        tokenizer: Any = None,
        encoder: nn.Module | None = None,
    ) -> None:
        if tokenizer is None:
            from transformers import AutoTokenizer  # here, because the import takes seconds

            tokenizer = AutoTokenizer.from_pretrained(options.model)
        self.splits, self.options, self.encoder = splits, options, encoder
        self.device = torch.device(options.device)
        self.classes = tuple(sorted(set(splits["train"].labels)))  # in the order of the logits
        self.labels = label_ids(splits["train"], self.classes)  # (D,)
        self.tokens = {k: Tokens(v, tokenizer, options.max_length) for k, v in splits.items()}
        self.reference = torch.empty(0, len(self.classes))  # f_ref's logits (D, K), once trained
        self.borrowed: dict[int, Tensor] = {}  # your own {n: partition(env)}, for every n in envs
        self.partitions: dict[int, Tensor] = {}  # {n: membership}, as they were used

    def new_encoder(self) -> nn.Module:
        """Φ as it was before any fine-tuning."""
        if self.encoder is not None:
            return copy.deepcopy(self.encoder)
        from transformers import AutoConfig, AutoModelForSequenceClassification

        config = AutoConfig.from_pretrained(self.options.model)
        set_dropout(config, self.options.dropout)
        network = AutoModelForSequenceClassification.from_pretrained(
            self.options.model, config=config, dtype=torch.float32, use_kernels=False
        )
        return Encoder(network).without_head()

    def new_model(self, heads: int = 1) -> Model:
        """A fresh encoder under this many new heads."""
        torch.manual_seed(self.options.seed)
        encoder = self.new_encoder()
        width = predict(encoder, self.tokens["train"], torch.arange(1)).shape[1]
        weight = 0.02 * torch.randn(heads, len(self.classes), width)
        if self.options.head_init == "mean":  # all start equal, so Var(W) starts at 0
            weight = weight[:1].expand_as(weight)
        return Model(encoder, Heads(weight)).to(self.device)

    def features(self, stage: str, model: Model) -> dict[str, Features]:
        """Φ(X) for every split, computed once."""
        return {k: Features(self.outputs(stage, model.encoder, k)) for k in self.splits}

    # The rest does the least that it can. bai_min's full `Run` overrides it, to add more.

    def outputs(self, stage: str, module: nn.Module, split: str = "train") -> Tensor:
        return predict(module, self.tokens[split])  # Run: a cache, under the stage's name

    def environments(self, n: int, solve: Callable[[], Tensor]) -> Tensor:
        self.partitions[n] = self.borrowed[n] if self.borrowed else solve()  # Run: its rivals
        return self.partitions[n]

    def watch(self, stage: Stage, batches: Iterator[Tensor]) -> Iterator[tuple[int, Tensor]]:
        return enumerate(batches)  # Run: resuming, progress, checkpoints, selection and scores

    def parts(self, rows: Tensor) -> list[tuple[Tensor, float]]:
        return [(rows, 1.0)]  # Run: smaller parts, each with its weight, and several processes

    def objective(self, stage: Stage, loss: Loss) -> Callable[[Batch], Tensor]:
        return partial(loss, stage.model)  # Run: half precision

    def at_last_step(self, model: Model) -> Model:
        return model  # Run: as it was before a checkpoint was selected


if __name__ == "__main__":  # python -m bai_min.train. A copy of the five files needs none of it.
    from .commands import main

    main("train")
