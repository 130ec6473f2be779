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
Given a folder, a run can be stopped at any time. Calling `bai` again then goes through the same
stages: each finished one is loaded, and the unfinished one goes on from its last checkpoint.

Shapes: D training rows, B rows in a batch, K classes, H features, n environments.
"""

from __future__ import annotations

import copy
import hashlib
import math
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import stratify
from .data import (
    Batch,
    Features,
    InputError,
    Pairs,
    Tokens,
    add_up,
    atomic_write,
    by_first,
    draw,
    label_ids,
    log,
    my_parts,
    processes,
    progress,
    rank,
    shuffled_batches,
    to_device,
)
from .evaluate import predict, score
from .irm import (
    Bottom,
    Encoder,
    Heads,
    Model,
    head_variance,
    irmv2_loss,
    relative_variance,
    set_dropout,
)

Loss = Callable[[Model, Batch], Tensor]  # a mean over the batch's rows
Inputs = Mapping[str, Tokens | Features]  # what the encoder reads, for each split


# Algorithm 1


def bai(run: BasicRun) -> Model:
    """Algorithm 1: find the environments, then intervene on them from fine to coarse."""
    n_fine, *n_coarse = run.options.envs  # environments in each round: 5, then 2

    # Train f_ref, which takes the shortcuts, unless we were given ("borrowed") environments.
    if not run.borrowed:
        train_reference(run)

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


def train_reference(run: BasicRun) -> None:
    """Put f_ref's logits (D, K) into `run.reference`. BAI will cancel whatever this model knows.

    The paper's f_ref is the naive model. On real text that knows the task too, so our variant takes
    one that is too shallow for the task. The naive model is then only there to be compared with.
    """
    naive(run, predict_train=run.options.reference == "naive")
    if run.options.reference == "shallow":
        bottom = Bottom(run.new_model().encoder, run.options.reference_layer)
        features = run.outputs("shallow", bottom)
        run.reference = stratify.shallow_logits(features, run.labels, len(run.classes))


def naive(run: BasicRun, predict_train: bool = False) -> Model:
    """Plain fine-tuning. With `predict_train`, its logits (D, K) are kept as `run.reference`."""
    model = run.new_model()
    if run.head is None:
        train(run, "reference", model, cross_entropy)
    elif "reference" not in run.logits:  # we were given a trained classifier, so we only score it
        run.record("reference", model.eval(), run.tokens)
    run.naive_model = copy.deepcopy(model).cpu()

    if predict_train:
        at_last_step = model
        if run.last_weights and run.head is None:  # what `select` looked at must not shape f_ref
            at_last_step = copy.deepcopy(model)
            at_last_step.load_state_dict(run.last_weights)
        run.reference = run.outputs("reference", at_last_step)
    return model


def cross_entropy(model: Model, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.inputs), batch.labels)


def find_environments(run: BasicRun, n: int) -> Tensor:
    """A membership (D, n): each row's probability of each environment.

    For example, [[1, 0], [1, 0], [0, 1]] puts two rows in environment 0 and one in environment 1.
    """
    membership = run.borrowed.get(n)
    if membership is None:
        membership = run.load(f"partition-{n}")
    if membership is None:
        torch.manual_seed(run.options.seed)
        found = run.stratifier(run, n)  # by default, `search`
        membership = by_first(lambda: found)  # several processes must agree
        run.save(f"partition-{n}", membership)
    run.partitions[n] = membership
    return membership


def search(run: BasicRun, n: int) -> Tensor:
    """Eq. 5 and 6: learn a matrix M (D, n), which has a score for each row and environment."""
    options = run.options
    steps = options.stratify_steps
    clip = options.loss == "released"
    matrix = stratify.best_matrix(run.reference, run.labels, n, steps, options.tries, clip)
    return _membership_of(matrix, options)  # each row goes where its entry of M is largest


def fine_round(run: BasicRun, membership: Tensor) -> Model:
    """Eq. 7: train a fresh encoder, with one head for each environment."""
    options = run.options
    model = run.new_model(heads=membership.shape[1])
    drawn = options.reference == "shallow" and options.loss == "paper"  # only in our variant
    rows = fine_rows(run, membership) if drawn else None
    loss = invariance_loss(run, membership, options.penalty[0], drawn)
    return train(run, "fine", model, loss, rows=rows, steps=run.steps, membership=membership)


def fine_rows(run: BasicRun, membership: Tensor) -> Tensor:
    """Rows to train on, with each environment drawn equally often in place of weighing its rows.

    A short run then meets the rare rows. A long one would learn them by heart, as on the toy.
    """
    sizes = membership.sum(dim=0).clamp(min=1e-9)  # one that you borrow may be empty
    chances = (membership / sizes).sum(dim=1)  # each environment's add up to 1
    # The worst errors can be mostly of one class. So that we do not merely teach the model to give
    # that answer more often, each class keeps its share of the rows.
    for label in run.labels.unique():
        chances[run.labels == label] /= chances[run.labels == label].mean()
    return draw(chances, run.steps * run.options.batch_size, run.options.seed)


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


def invariance_loss(run: BasicRun, membership: Tensor, penalty: float, drawn: bool = False) -> Loss:
    """The loss of Eq. 7 and 8, for the environments of `membership` (D, n).

    It is the sum of each environment's cross-entropy under its own head, plus `penalty` times the
    variance of the heads' weights. The paper calls it IRMv2, for invariant risk minimisation.
    If the rows are `drawn` by `fine_rows`, they need no weights.
    """
    membership = membership.to(run.device)
    share = membership.mean(dim=0)  # (n,): each environment's share of the training rows
    if drawn:
        membership = membership / share.clamp(min=1e-9)  # a small one draws its rows more often
        share = torch.full_like(share, 1 / len(share))
    irmv2 = irmv2_loss if run.options.loss == "paper" else _released_irmv2_loss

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
    inputs: Inputs | None = None,
    rows: Tensor | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    lr: float | None = None,
    membership: Tensor | None = None,
    scored: bool = True,
) -> Model:
    """Train the model in place, as the stage `name` of the run, and return it.

    `inputs`, `rows`, `epochs` or `steps`, and `lr` default to the run's tokens, all training rows
    and its options. `membership` is only for the record. A helper model need not be `scored`.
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
    # The steps after which we look for the best checkpoint: 16 of them, evenly spaced.
    selects = scored and options.select != "last"
    looks = {steps * i // 16 for i in range(1, 17)} if selects else set()

    model.to(run.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0.0, fused=True)
    # In float16 a small gradient rounds to 0, so this scales the loss up. Otherwise it is idle.
    scaler = torch.amp.GradScaler(run.device.type, 2.0**12, enabled=run.half == torch.float16)
    objects: dict[str, Any] = {"model": model, "optimizer": optimizer, "scaler": scaler}

    # Go on from this stage's checkpoint. A step's rows and random numbers depend only on its
    # number, so the result is that of an unbroken run. A finished stage has no steps left.
    state = _resume(run, name, steps, objects)
    done = state["step"]
    batches = islice(_endless_batches(rows, inputs["train"].lengths, options), done, None)
    saved_at = time.monotonic()

    for step in progress(range(done, steps), stage_title(name), initial=done, total=steps):
        started = time.monotonic()
        _seed_step(options.seed, step, run.device)
        step_rows = next(batches)

        # The gradient of the step's rows, part by part. Usually there is one part, of weight 1.
        step_loss = torch.zeros((), device=run.device)
        for part, weight in my_parts(step_rows, options.accumulate):
            labels = run.labels[part]
            batch = Batch(inputs["train"][part], labels, part, step_rows, step, step / steps)
            with run.autocast():
                part_loss = weight * loss(model, to_device(batch, run.device))
            scaler.scale(part_loss).backward()
            step_loss += part_loss.detach()
        if processes() > 1:
            for tensor in [step_loss, *(p.grad for p in model.parameters() if p.grad is not None)]:
                add_up(tensor)

        # The step.
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        if scaler.get_scale() > 1:  # a scaled gradient may overflow: the scaler then skips the step
            _stop_unless_finite(step_loss, name, step)
        else:  # one check of the sum covers both, so a GPU waits only once
            _stop_unless_finite(step_loss + norm, name, step)
        state["losses"][step + 1] = step_loss.item()
        optimizer.param_groups[0]["lr"] = lr * warm_up_then_decay(step, steps)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        state["step"] = step + 1
        state["seconds"] += time.monotonic() - started

        # Look at the model, and remember its weights if they beat every earlier look.
        if step + 1 in looks:
            accuracy = _look(run, model, inputs)
            if all(accuracy > look["accuracy"] for look in state["looks"]):
                state["best"] = copy.deepcopy(model.state_dict())
            state["looks"].append({"step": step + 1, "accuracy": accuracy})

        if time.monotonic() - saved_at >= options.checkpoint_every:
            run.save(name, state | {key: each.state_dict() for key, each in objects.items()})
            saved_at = time.monotonic()

    # If we looked, the stage ends with the best weights. Otherwise it ends with the last.
    if state["best"]:
        state["last"] = copy.deepcopy(model.state_dict())
        model.load_state_dict(state["best"])
        state["best"] = None
    if done < steps:
        run.save(name, state | {"model": model.state_dict()})
    run.last_weights = state["last"]
    run.record(name, model.eval(), inputs if scored else {}, state, membership)
    return model


def _resume(run: BasicRun, name: str, steps: int, objects: dict[str, Any]) -> dict[str, Any]:
    """Load the stage's checkpoint into the `objects`, and return the rest of its state."""
    if run.folder and name in run.logits:
        raise InputError(f"Two stages are named {name!r}, and would share a file. Rename one.")
    model = objects["model"]
    state = {"step": 0, "seconds": 0.0, "losses": {}, "looks": [], "best": None, "last": None}
    checkpoint = run.load(name)
    if checkpoint is None or not _fits(checkpoint, model, steps):
        run.forget_the_rest(name)  # the later stages were built on what we now replace
        if processes() > 1:  # all must start from the same weights
            for tensor in model.state_dict().values():
                torch.distributed.broadcast(tensor, src=0)
        return state

    for key, each in objects.items():
        if checkpoint.get(key):  # a finished stage keeps only its model
            each.load_state_dict(checkpoint[key])
    if checkpoint["step"] < steps:
        log.info(f"{stage_title(name)}: resuming after step {checkpoint['step']:,}")
    return {key: checkpoint.get(key, start) for key, start in state.items()}


def _fits(checkpoint: dict[str, Any], model: Model, steps: int) -> bool:
    """Whether the checkpoint is of such a model and such a stage. The code may have changed."""
    shapes = {key: tensor.shape for key, tensor in checkpoint["model"].items()}
    if shapes != {key: tensor.shape for key, tensor in model.state_dict().items()}:
        return False
    return checkpoint["step"] == steps or (checkpoint["step"] < steps and "optimizer" in checkpoint)


def _look(run: BasicRun, model: Model, inputs: Inputs) -> float:
    """The score by which `select` chooses a checkpoint. "ood" peeks at the test set."""
    split = run.ood if run.options.select == "ood" else "dev"
    measure = "worst_group" if run.options.select == "worst-group" else "accuracy"
    with run.autocast():
        logits = run.predict(model, inputs[str(split)], f"looking at {split}")
    return score(logits, run.classes, run.splits[str(split)])[measure]


def _seed_step(seed: int, step: int, device: torch.device) -> None:
    value = hash((seed, step, rank())) % 2**32
    if device.type == "cpu":  # torch.manual_seed would take longer than a step of a tiny model
        torch.default_generator.manual_seed(value)
    else:
        torch.manual_seed(value)


def _stop_unless_finite(value: Tensor, name: str, step: int) -> None:
    if not value.isfinite():
        raise InputError(
            f"The loss is not finite at step {step + 1} of {stage_title(name)}. No checkpoint "
            "has such weights. Start a new run with a lower lr or penalty, or in float32."
        )


def stage_title(stage: str) -> str:
    """What users call a stage. The naive model's is stored as "reference", its role in BAI."""
    return "naive" if stage == "reference" else stage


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
    select: str = "last"  # the checkpoint to keep, or the best on "dev", "worst-group" or "ood"

    device: str = "cpu"
    precision: str = "float32"  # to train in, or "bfloat16" or "float16"
    accumulate: int = 1  # split each batch into this many parts, to save memory
    checkpoint_every: float = 120.0  # seconds

    reference: str = "naive"  # or "shallow", our variant: see `train_reference`
    reference_layer: int | None = None  # that a shallow one reads, or a third of the way up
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


class BasicRun:
    """What a method works with: the data as tensors, fresh models, and a record of its stages.

    `splits` has "train" and any others. Without a `tokenizer` and an `encoder` of your own, they
    are those of `options.model`. An encoder maps one dict (input_ids, attention_mask) to features
    (B, H). Give a module, of which each stage trains a copy, or a function that makes a fresh one.
    `classes` has the order of the logits. With a `folder`, the run keeps checkpoints there. They
    cannot tell if an encoder, a loss or environments of your own have changed: use a new one then.
    """

    def __init__(
        self,
        splits: dict[str, Pairs],
        options: Hyperparameters,
        tokenizer: Any = None,
        encoder: nn.Module | Callable[[], nn.Module] | None = None,
        classes: Sequence[str] = (),
        folder: str | Path | None = None,
    ) -> None:
        if tokenizer is None:
            from transformers import AutoTokenizer  # here, because the import takes seconds

            tokenizer = AutoTokenizer.from_pretrained(options.model)
        self.splits = splits
        self.tokenizer = tokenizer
        self.encoder = encoder
        self.classes = tuple(classes or sorted(set(splits["train"].labels)))
        self.labels = label_ids(splits["train"], self.classes)  # (D,)
        self.tokens = {
            name: Tokens(pairs, tokenizer, options.max_length) for name, pairs in splits.items()
        }
        self.head: Tensor | None = None  # (K, H), to go on from a trained classifier's own
        self.stratifier: Callable[[Any, int], Tensor] = search
        self.start(options, _own_folder(folder, splits, options) if folder else None)

    def start(self, options: Hyperparameters, folder: Path | None = None) -> None:
        """Begin with an empty record."""
        self.options = options
        self.device = torch.device(options.device)
        self.half = None if options.precision == "float32" else getattr(torch, options.precision)
        self.folder = folder
        self._reached: set[Path] = set()  # the files that the run has come to so far

        # If you know the environments, put a membership here for every n in `options.envs`.
        self.borrowed: dict[int, Tensor] = {}
        self.partitions: dict[int, Tensor] = {}  # {n: membership (D, n)}, as they are found
        self.reference = torch.empty(0, len(self.classes))  # f_ref's logits (D, K), once trained
        self.naive_model: Model | None = None
        self.stages: list[dict[str, Any]] = []  # each finished stage's time and accuracies
        self.logits: dict[str, dict[str, Tensor]] = {}  # {stage: {split: logits}}
        self.losses: dict[str, dict[int, float]] = {}  # {stage: {step: the training loss}}
        self.checks: dict[str, Any] = {}  # whatever a method measured of its own work
        # The latest stage's weights at its last step, if `select` put others in their place.
        self.last_weights: dict[str, Tensor] | None = None

    @property
    def ood(self) -> str | None:
        """The main out-of-distribution split: the first that is neither train nor dev."""
        others = [name for name in self.splits if name not in ("train", "dev")]
        return "planted" if "planted" in others else next(iter(others), None)

    @property
    def steps(self) -> int:
        """The steps of a stage that trains on every row."""
        if self.options.steps is not None:
            return self.options.steps
        return self.options.epochs * math.ceil(len(self.labels) / self.options.batch_size)

    # Fresh models

    def new_encoder(self) -> nn.Module:
        """Φ as it was before any fine-tuning."""
        if isinstance(self.encoder, nn.Module):
            return copy.deepcopy(self.encoder)
        if self.encoder is not None:
            return self.encoder()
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
        if self.head is not None:
            return Model(encoder, Heads(self.head.repeat(heads, 1, 1))).to(self.device)
        first_row = predict(encoder, self.tokens["train"], rows=torch.arange(1))
        num_features = first_row.shape[1]
        random_heads = 0.02 * torch.randn(heads, len(self.classes), num_features)
        weight = _starting_heads(random_heads, self.options)  # all equal, so Var(W) starts at 0
        return Model(encoder, Heads(weight)).to(self.device)

    # Passes without gradients

    def autocast(self) -> torch.autocast:
        """Within this, a model computes in the run's precision."""
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def predict(self, module: nn.Module, inputs: Tokens | Features, title: str) -> Tensor:
        """The module's outputs for all the inputs. The processes share the work."""
        batch_size = max(2 * self.options.batch_size // self.options.accumulate, 1)
        if processes() == 1:
            return predict(module, inputs, None, batch_size, title)
        ((mine, share),) = my_parts(torch.arange(len(inputs.lengths)), 1)
        my_outputs = predict(module, inputs, mine, batch_size, title)
        outputs = torch.zeros(len(inputs.lengths), my_outputs.shape[1])
        if share > 0:
            outputs[mine] = my_outputs
        return add_up(outputs)

    def outputs(
        self, stage: str, module: nn.Module, split: str = "train", inputs: Any = None
    ) -> Tensor:
        """What the module, as `stage` left it, gives for a split. The folder keeps a copy."""
        kind = "logits" if isinstance(module, Model) else "features"
        name = f"{stage}.{kind}.{list(self.splits).index(split)}"
        outputs = self.load(name)
        if outputs is None:
            # Any other split is scored, and that is done in float32, as the exported model does it.
            with self.autocast() if split == "train" else nullcontext():
                inputs = inputs or self.tokens[split]
                outputs = self.predict(module, inputs, f"{stage_title(stage)}: reading {split}")
            self.save(name, outputs)
        return outputs

    def features(self, stage: str, model: Model) -> dict[str, Features]:
        """Φ(X) for every split, computed once."""
        return {name: Features(self.outputs(stage, model.encoder, name)) for name in self.splits}

    def record(
        self,
        name: str,
        model: Model,
        inputs: Inputs,
        state: dict[str, Any] | None = None,
        membership: Tensor | None = None,
    ) -> None:
        """Score a finished stage on every split of `inputs` but train, and keep the figures."""
        state = state or {"step": 0, "seconds": 0.0, "losses": {}, "looks": []}
        logits = {}
        accuracy = {}
        for split, rows in inputs.items():
            if split == "train":
                continue
            if isinstance(rows, Tokens):  # in two steps, since a coarse round wants the features
                features = Features(self.outputs(name, model.encoder, split, rows))
                logits[split] = predict(model.heads, features, batch_size=4096)
            else:
                logits[split] = predict(model, rows, batch_size=4096)
            accuracy[split] = score(logits[split], self.classes, self.splits[split])["accuracy"]

        kind = name.rstrip("0123456789").removesuffix("-")  # "coarse-1" is a "coarse" stage
        stage = {"name": kind, "id": name, "seconds": state["seconds"], "accuracy": accuracy}
        if membership is not None:
            stage["env_sizes"] = membership.sum(dim=0).round().long().tolist()
            stage["head_variance"] = head_variance(model.heads.all()).item()
        if state["looks"]:
            stage["looks"] = state["looks"]
        self.stages.append(stage)
        self.logits[name] = logits
        self.losses[name] = state["losses"]
        scores = "".join(f", {split} {value:.1%}" for split, value in accuracy.items())
        log.info(f"{stage_title(name)}: {state['step']:,} steps{scores}")

    # The folder. Without one, nothing is saved and nothing is found.

    def _path(self, name: str) -> Path:
        """A name is a stage's. After a dot comes what was computed from that stage."""
        assert self.folder
        path = self.folder / ("cache" if "." in name else "checkpoints") / f"{name}.pt"
        self._reached.add(path)
        return path

    def save(self, name: str, value: Any) -> None:
        if self.folder and rank() == 0:
            with atomic_write(self._path(name)) as file:
                try:
                    torch.save(value, file)
                except RuntimeError as error:
                    # torch raises its own error over the one that stopped the write, such as a
                    # full disk or Ctrl-C. The user needs that first one.
                    cause = error.__context__ or error
                    raise cause from None

    def load(self, name: str) -> Any:
        """What was saved under this name, or None."""
        return by_first(lambda: _read(self._path(name))) if self.folder else None

    def forget_the_rest(self, name: str) -> None:
        """Delete this stage's checkpoint, and every file that the run has not come to yet."""
        if self.folder and rank() == 0:
            self._path(name).unlink(missing_ok=True)
            for kind in ("checkpoints", "cache"):
                for path in set(self.folder.glob(f"{kind}/*.pt")) - self._reached:
                    path.unlink()


def _own_folder(folder: str | Path, splits: dict[str, Pairs], options: Hyperparameters) -> Path:
    """A subfolder, so that no other options, rows or edit of this package meet its checkpoints."""
    code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    of_machine = ("device", "precision", "accumulate", "checkpoint_every")  # these may change
    values = [value for name, value in vars(options).items() if name not in of_machine]
    facts = repr([values, [pairs.sha256() for pairs in splits.values()], code])
    return Path(folder).expanduser() / hashlib.sha256(facts.encode()).hexdigest()[:8]


def _read(path: Path) -> Any:
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load would not check the file's checksums
            if archive.testzip() is not None:
                raise ValueError("a checksum is wrong")
        return torch.load(path, map_location="cpu", weights_only=True)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # a damaged file can fail in many ways
        remedy = "Restore it, or delete it to repeat that part of the run."
        raise InputError(f"{path} is damaged. {remedy}") from error


# Where the authors' code differs from their paper. With the default options, each function here
# takes its first branch. You need the second only to repeat what the authors ran.

_VARIANTS = {
    "reference": ("naive", "shallow"),
    "select": ("last", "dev", "worst-group", "ood"),
    "precision": ("float32", "bfloat16", "float16"),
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


def _released_irmv2_loss(
    heads: Heads, features: Tensor, labels: Tensor, env: Tensor, share: Tensor, penalty: float
) -> Tensor:
    """Every row weighs the same, not every environment, so `share` is unused. Var(W) differs."""
    risk = F.cross_entropy(heads(features, env), labels)
    return risk + penalty * relative_variance(heads.all())


if __name__ == "__main__" and __package__ == "bai_min":  # a copy of the five files has no commands
    from .commands import main

    main("train")
