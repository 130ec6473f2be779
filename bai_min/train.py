"""Bottom-up Automatic Intervention, or BAI (Yu et al., EMNLP 2022).

A model that is trained in the usual way takes shortcuts, such as "the same words mean entailment".
BAI trains one such model, the reference model f_ref. It then splits the training rows into subsets,
called environments, on which f_ref behaves differently (stratify.py). The few rows on which the
shortcut fails are f_ref's errors, and they end up in small environments of their own.

Next it trains a new encoder Φ, under one linear head for each environment (irm.py). Every
environment counts the same, however small, and the heads are made to agree. The shortcut would need
one weight where it holds and the opposite where it fails, so heads that agree have no use for it.

It does this in two rounds. The "fine" round has five environments, and trains Φ. Most of those five
hold easy rows, so some of the shortcut survives. The "coarse" round has two, roughly f_ref's errors
and the rest. It leaves Φ alone, and adds two heads that push the mean head further off the
shortcut. data.py makes the batches, and evaluate.py the scores. "Eq." numbers are the paper's.

Copied into a package of any name, these five files need only torch, numpy and transformers 5:

    rows = Pairs(["A dog runs.", ...], ["It moves.", ...], ["entailment", ...])
    run = BasicRun({"train": rows, "dev": more_rows}, Hyperparameters(epochs=1))
    model = bai(run)
    print(score(predict(model, run.tokens["dev"]), run.classes, more_rows))

This file has Algorithm 1, then the training loop, then the `run` that both are given. A run holds
the data and the options, and makes fresh models. Each call of the loop is one "stage" of it.

Shapes: D training rows, B rows in a batch, K classes, H features, n environments.
"""

from __future__ import annotations

import copy
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import stratify
from .data import Batch, Features, Pairs, Tokens, label_ids, shuffled_batches, to_device
from .evaluate import predict
from .irm import Encoder, Heads, Model, irmv2_loss, relative_variance, set_dropout

Loss = Callable[[Model, Batch], Tensor]  # a mean over the batch's rows


# Algorithm 1


def bai(run: BasicRun) -> Model:
    """Algorithm 1: find the environments, then intervene on them from fine to coarse."""
    n_fine, *n_coarse = run.options.envs  # environments in each round: 5, then 2

    # Train f_ref, which takes the shortcuts, unless we were given ("borrowed") environments.
    if not run.borrowed:
        naive(run, predict_train=True)

    # Eq. 5 and 6: split the rows into the environments that f_ref treats least alike.
    # A membership (D, n) says which environment each row is in.
    memberships = {}
    for n in run.options.envs:
        if n not in memberships:
            memberships[n] = find_environments(run, n)

    # Eq. 7: train a fresh encoder Φ, with one head for each of the fine environments.
    model = fine_round(run, memberships[n_fine])

    # Eq. 8: freeze all of that, and add one head for each of the coarse environments.
    if n_coarse:
        features = run.features("fine", model)
        for turn, n in enumerate(n_coarse, start=1):
            model.heads = coarse_round(run, model.heads, features, memberships[n], turn)

    return model  # Eq. 9: it predicts with the mean of all its heads


def naive(run: BasicRun, predict_train: bool = False) -> Model:
    """Plain fine-tuning. With `predict_train`, its logits (D, K) are kept as `run.reference`."""
    model = train(run, "reference", run.new_model(), cross_entropy)
    if predict_train:
        run.reference = run.outputs("reference", run.at_last_step(model))
    return model


def cross_entropy(model: Model, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.inputs), batch.labels)


def find_environments(run: BasicRun, n: int) -> Tensor:
    """Eq. 5 and 6: a membership (D, n), each row's probability of each environment.

    For example, [[1, 0], [1, 0], [0, 1]] puts two rows in environment 0 and one in environment 1.
    We get it from a matrix M (D, n), which holds a learnt score for each row and environment.
    """
    options = run.options

    def solve() -> Tensor:
        torch.manual_seed(options.seed)
        matrix = stratify.best_matrix(
            run.reference, run.labels, n, options.stratify_steps, options.tries
        )
        return _membership_of(matrix, options)  # each row goes where its entry of M is largest

    return run.environments(n, solve)


def fine_round(run: BasicRun, membership: Tensor) -> Model:
    """Eq. 7: train a fresh encoder, with one head for each environment."""
    model = run.new_model(heads=membership.shape[1])
    loss = invariance_loss(run, membership, run.options.penalty[0])
    return train(run, "fine", model, loss, membership=membership)


def coarse_round(
    run: BasicRun, heads: Heads, features: Mapping[str, Features], membership: Tensor, turn: int = 1
) -> Heads:
    """Eq. 8: on frozen features, add and train one head for each environment. Return them all.

    `features` holds Φ(X) for each split. `turn` counts the coarse rounds from 1.
    """
    options = run.options
    heads = _add_heads(heads, membership.shape[1], options, turn)  # they start at the mean head
    penalty = options.penalty[min(turn, len(options.penalty) - 1)]  # the last value repeats
    loss = invariance_loss(run, membership, penalty)
    # Φ has already been applied, so dropout is all that is left of the encoder.
    model = Model(nn.Dropout(options.dropout), heads)
    train(
        run,
        f"coarse-{turn}",
        model,
        loss,
        inputs=features,
        steps=options.coarse_steps,
        lr=options.coarse_lr,
        membership=membership,
    )
    return heads


def invariance_loss(run: BasicRun, membership: Tensor, penalty: float) -> Loss:
    """The loss of Eq. 7 and 8, for the environments of `membership` (D, n).

    It is the sum of each environment's cross-entropy under its own head, plus `penalty` times the
    variance of the heads' weights. The paper calls it IRMv2, for invariant risk minimisation.
    """
    membership = membership.to(run.device)
    share = membership.mean(dim=0)  # (n,): each environment's share of the training rows
    irmv2 = _irmv2_version(run.options)  # irm.py's `irmv2_loss`

    def loss(model: Model, batch: Batch) -> Tensor:
        # Draw each row's environment. Where a row is one-hot, there is only one to draw.
        env = membership[batch.rows].multinomial(1)[:, 0]
        features = model.encoder(batch.inputs)
        return irmv2(model.heads, features, batch.labels, env, share, penalty)

    return loss


# The training loop, which every stage shares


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

    This is the usual loop: a batch, its loss, backward, a step. It only goes through three of the
    run's methods, so that a subclass can add checkpoints or GPUs. Comments say what each does here.

    `inputs`, `rows`, `epochs` or `steps`, and `lr` default to the run's tokens, all training rows
    and its options. `membership` and `scored` do not affect the training: a run that keeps a
    record notes the environments' sizes, and scores the model afterwards if `scored` is true.
    """
    options = run.options
    if inputs is None:
        inputs = run.tokens
    if rows is None:
        rows = torch.arange(len(run.labels))
    if lr is None:
        lr = options.lr
    if steps is None and epochs is None:
        steps = options.steps
    if steps is None:
        steps_per_epoch = math.ceil(len(rows) / options.batch_size)
        steps = steps_per_epoch * (options.epochs if epochs is None else epochs)

    model.to(run.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0.0, fused=True)
    batches = islice(_endless_batches(rows, inputs["train"].lengths, options), steps)
    stage = Stage(name, model, optimizer, steps, inputs if scored else {}, membership)
    objective = run.objective(stage, loss)  # in a BasicRun, this is loss(model, batch)

    for step, step_rows in run.watch(stage, batches):  # like enumerate(batches)
        optimizer.param_groups[0]["lr"] = lr * warm_up_then_decay(step, steps)
        for part, weight in run.parts(step_rows):  # in a BasicRun: all the rows, with weight 1
            batch = Batch(
                inputs=inputs["train"][part],
                labels=run.labels[part],
                rows=part,
                whole=step_rows,
                step=step,
                progress=step / steps,
            )
            batch_loss = weight * objective(to_device(batch, run.device))
            batch_loss.backward()
            stage.losses.append(batch_loss.detach())
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def _endless_batches(rows: Tensor, lengths: Tensor, options: Hyperparameters) -> Iterator[Tensor]:
    """The rows of each step, epoch after epoch, in a new order each time."""
    for epoch in count():
        seed = hash((options.seed, epoch))
        yield from shuffled_batches(rows, lengths, options.batch_size, seed)


def warm_up_then_decay(step: int, steps: int) -> float:
    """The share of the peak learning rate: up over the first tenth, then straight down to 0."""
    warm_up_steps = max(steps // 10, 1)
    rising = (step + 1) / warm_up_steps
    falling = (steps - step) / max(steps - warm_up_steps, 1)
    return min(rising, falling)


# The options, and the run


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
    # λ in each round; the last one repeats. The paper has 100 throughout, but does not define
    # Var(W). With our Var(W), 100 would hold the coarse heads so tightly that they learn nothing.
    penalty: tuple[float, ...] = (100.0, 0.6)
    coarse_steps: int | None = 1000  # or None: as many as the other stages have
    coarse_lr: float | None = 2e-3  # or None: `lr`, which is made for an encoder, not for heads
    stratify_steps: int = 200  # of Eq. 5
    tries: int = 1  # solve Eq. 5 this often, and keep the best

    # The comments name the variants of the authors' code: see the end of this file.
    loss: str = "paper"  # or "released"
    membership: str = "argmax"  # or "drawn"
    head_init: str = "mean"  # or "random"

    def __post_init__(self) -> None:
        for name, choices in _VARIANTS.items():
            value = getattr(self, name)
            if value not in choices:
                raise ValueError(f"{value!r} is not a value of {name}. Expected one of {choices}.")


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
        self.splits = splits
        self.options = options
        self.encoder = encoder
        self.device = torch.device(options.device)
        self.classes = tuple(sorted(set(splits["train"].labels)))  # in the order of the logits
        self.labels = label_ids(splits["train"], self.classes)  # (D,)
        self.tokens = {
            name: Tokens(pairs, tokenizer, options.max_length) for name, pairs in splits.items()
        }
        self.reference = torch.empty(0, len(self.classes))  # f_ref's logits (D, K), once trained
        self.partitions: dict[int, Tensor] = {}  # {n: membership (D, n)}, as they are found
        # If you know the environments, put a membership here for every n in `options.envs`.
        self.borrowed: dict[int, Tensor] = {}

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
        first_row = predict(encoder, self.tokens["train"], rows=torch.arange(1))
        num_features = first_row.shape[1]
        random_heads = 0.02 * torch.randn(heads, len(self.classes), num_features)
        weight = _starting_heads(random_heads, self.options)  # all equal, so Var(W) starts at 0
        return Model(encoder, Heads(weight)).to(self.device)

    def features(self, stage: str, model: Model) -> dict[str, Features]:
        """Φ(X) for every split, computed once."""
        return {name: Features(self.outputs(stage, model.encoder, name)) for name in self.splits}

    # The methods below are hooks, and do the least that they can. The package's full `Run`
    # overrides them to add checkpoints, half precision and several GPUs.

    def outputs(self, stage: str, module: nn.Module, split: str = "train") -> Tensor:
        """The module's outputs for a whole split. `Run` caches them under the stage's name."""
        return predict(module, self.tokens[split])

    def environments(self, n: int, solve: Callable[[], Tensor]) -> Tensor:
        """The membership that was given, or else the one that `solve` finds."""
        self.partitions[n] = self.borrowed[n] if self.borrowed else solve()
        return self.partitions[n]

    def watch(self, stage: Stage, batches: Iterator[Tensor]) -> Iterator[tuple[int, Tensor]]:
        """Number the batches. Print the progress every half minute, and after the last step."""
        started = last_printed = time.monotonic()
        for step, rows in enumerate(batches):
            yield step, rows  # the loop takes its step here
            done = step + 1
            now = time.monotonic()
            if now - last_printed >= 30 or done == stage.steps:
                minutes_left = (now - started) / done * (stage.steps - done) / 60
                progress = f"step {done:,} of {stage.steps:,}, {minutes_left:.0f} min left"
                print(f"{stage.name}: {progress}", file=sys.stderr)
                last_printed = now

    def parts(self, rows: Tensor) -> list[tuple[Tensor, float]]:
        """A step's rows in parts, each with its weight in the loss. `Run` splits to save memory."""
        return [(rows, 1.0)]

    def objective(self, stage: Stage, loss: Loss) -> Callable[[Batch], Tensor]:
        """The loss as a function of the batch alone. `Run` computes it in half precision."""
        return partial(loss, stage.model)

    def at_last_step(self, model: Model) -> Model:
        """The model as training left it. `Run` may have gone back to an earlier checkpoint."""
        return model


# Where the authors' code differs from their paper. With the default options, each function here
# takes its first branch. You need the second only to repeat what the authors ran.

_VARIANTS = {
    "loss": ("paper", "released"),
    "membership": ("argmax", "drawn"),
    "head_init": ("mean", "random"),
}


def _membership_of(matrix: Tensor, options: Hyperparameters) -> Tensor:
    if options.membership == "argmax":
        return stratify.partition(matrix.argmax(dim=1))
    return matrix.softmax(dim=1)  # so a row's environment is drawn afresh at every step


def _starting_heads(random_heads: Tensor, options: Hyperparameters) -> Tensor:
    if options.head_init == "mean":
        return random_heads[0].expand_as(random_heads)  # all the same, so each is their mean
    return random_heads


def _add_heads(heads: Heads, n: int, options: Hyperparameters, turn: int) -> Heads:
    heads = heads.grow(n)
    if options.head_init == "mean":
        return heads
    torch.manual_seed(options.seed + turn)
    nn.init.normal_(heads.weight, std=0.02)
    return heads


def _irmv2_version(options: Hyperparameters) -> Callable[..., Tensor]:
    if options.loss == "paper":
        return irmv2_loss
    return _released_irmv2_loss


def _released_irmv2_loss(
    heads: Heads, features: Tensor, labels: Tensor, env: Tensor, share: Tensor, penalty: float
) -> Tensor:
    """Every row weighs the same, not every environment, so `share` is unused. Var(W) differs."""
    risk = F.cross_entropy(heads(features, env), labels)
    return risk + penalty * relative_variance(heads.all())


# A copy of the five files needs nothing below this line.

if __name__ == "__main__":  # python -m bai_min.train
    from .commands import main

    main("train")
