"""Algorithm 1, and the one training loop that every method uses."""

import math
from collections.abc import Callable, Mapping
from itertools import chain, islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import stratify
from .data import Batch, Features, Tokens, shuffled_batches
from .devices import my_share, parallel, seed_step, to_device
from .irm import Heads, Model, irmv2_loss, relative_variance
from .messages import InputError
from .overlap import overlaps
from .run import Run
from .stage import Stage

Loss = Callable[[Model, Batch], Tensor]  # a mean over the batch's rows


def bai(run: Run) -> Model:
    """Algorithm 1: find the environments, then intervene on them from fine to coarse."""
    fine, *coarse = run.options.envs
    if not run.borrowed:  # from another run, by --partitions
        naive(run, predict_train=True)  # f_ref takes the shortcuts, and sets run.reference
    memberships = {n: find_environments(run, n) for n in dict.fromkeys(run.options.envs)}
    model = fine_round(run, memberships[fine])
    features = run.features("fine", model) if coarse else {}  # Φ is frozen from here on
    for turn, n in enumerate(coarse, start=1):
        model.heads = coarse_round(run, model.heads, features, memberships[n], turn)
    return model  # Eq. 9: it predicts with the mean of all its heads


def naive(run: Run, predict_train: bool = False) -> Model:
    """Plain fine-tuning. With `predict_train`, its logits for the training rows (D, K) are kept
    as `run.reference`."""
    model = train(run, "reference", run.new_model(), cross_entropy)
    if predict_train:  # from the last step: --select must not shape the environments
        run.reference = run.outputs("reference", run.unselected(model))
    return model


def find_environments(run: Run, n: int) -> Tensor:
    """Eq. 5 and 6, or another stratifier: the training rows' membership (D, n)."""
    o, pairs = run.options, run.splits["train"]

    def find() -> Tensor:
        torch.manual_seed(o.seed)
        match o.stratifier:
            case "auto":
                matrix = stratify.best_matrix(
                    run.reference, run.labels, n, o.stratify_steps, o.tries
                )
                if o.membership == "drawn":
                    return matrix.softmax(1)
                env = matrix.argmax(1)
            case "random":
                env = torch.randint(n, (len(pairs),))
            case "confidence":
                env = stratify.kmeans(stratify.confidences(run.reference, run.labels), n)
            case "overlap":
                env = stratify.kmeans(overlaps(pairs)[:, None], n)
            case "domain":
                genres = {genre: e for e, genre in enumerate(sorted(set(pairs.extra["genre"])))}
                env = torch.tensor([genres[genre] for genre in pairs.extra["genre"]])
        return stratify.partition(env)

    return run.partition(n, find)


def fine_round(run: Run, membership: Tensor) -> Model:
    """Eq. 7: train a fresh encoder, with one head for each environment."""
    model = run.new_model(heads=membership.shape[1])
    loss = invariance_loss(run, membership, run.options.penalty[0])
    return train(run, "fine", model, loss, membership=membership)


def coarse_round(
    run: Run, heads: Heads, features: Mapping[str, Features], membership: Tensor, turn: int = 1
) -> Heads:
    """Eq. 8: on frozen features, add and train one head for each environment. Return them all."""
    o = run.options
    heads = heads.grow(membership.shape[1])
    if o.head_init == "random":
        torch.manual_seed(o.seed + turn)
        nn.init.normal_(heads.weight, std=0.02)
    loss = invariance_loss(run, membership, o.penalty[min(turn, len(o.penalty) - 1)])
    model = Model(nn.Dropout(o.dropout), heads)  # its inputs are the cached features
    return train(run, f"coarse-{turn}", model, loss, inputs=features, membership=membership).heads


def cross_entropy(model: Model, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.inputs), batch.labels)


def invariance_loss(run: Run, membership: Tensor, penalty: float) -> Loss:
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
    run: Run,
    name: str,
    model: Model,
    loss: Loss,
    *,
    inputs: Mapping[str, Tokens | Features] | None = None,
    rows: Tensor | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    membership: Tensor | None = None,
    scored: bool = True,
) -> Model:
    """Train the model in place, as the stage `name` of the run, and return it.

    `inputs`, `rows`, `epochs` and `lr` default to the run's tokens, all training rows and its
    options. `membership` is only recorded. A helper model passes `scored=False`.
    """
    o, inputs = run.options, inputs or run.tokens
    rows = torch.arange(len(run.labels)) if rows is None else rows
    epochs, lr = epochs or o.epochs, lr or o.lr
    steps = epochs * math.ceil(len(rows) / o.batch_size)
    batches = chain.from_iterable(
        shuffled_batches(rows, inputs["train"].lengths, o.batch_size, hash((o.seed, epoch)))
        for epoch in range(epochs)
    )
    model.to(run.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0.0, fused=True)
    stage = Stage(run, name, model, optimizer, steps, inputs if scored else {}, membership)
    objective = parallel(model, loss)  # loss(model, batch), in step with any other processes

    for step, whole in islice(enumerate(batches), stage.resume(), None):
        seed_step(o.seed, step, run.device)  # so a resumed run draws the same dropout
        optimizer.param_groups[0]["lr"] = lr * warm_up_then_decay(step, steps)
        for i in range(o.accumulate):
            part, weight = my_share(whole, i, o.accumulate)
            batch = Batch(inputs["train"][part], run.labels[part], part, whole, step, step / steps)
            with torch.autocast(run.device.type, torch.bfloat16, enabled=run.mixed):
                value = objective(to_device(batch, run.device))
            (weight * value).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if not norm.isfinite():
            raise InputError(
                f"The loss is not finite at step {step + 1} of {name}. The last good checkpoint "
                "is kept. Start a new run with a lower --lr or --penalty, or --precision float32."
            )
        optimizer.step()
        optimizer.zero_grad()
        stage.after_step()  # progress, checkpoints and --select

    stage.finish()
    return model.eval()


def warm_up_then_decay(step: int, steps: int) -> float:
    """The share of the peak learning rate: up over the first tenth, then straight down to 0."""
    warm_up = max(steps // 10, 1)
    return min((step + 1) / warm_up, (steps - step) / max(steps - warm_up, 1))


if __name__ == "__main__":
    from .cli import train_command
    from .messages import run_command

    run_command(train_command)
