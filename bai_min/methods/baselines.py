"""BAI's rivals, on the same loop. docs/methods.md gives their sources and where we differ.

`bias` holds a bias model's log-probabilities, log b (B, K), and β is b of the true class.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import stratify
from ..data import Batch, Pairs, Tokens
from ..irm import Model, irmv1_loss
from ..run import Run
from ..shortcuts.named import strata
from ..shortcuts.overlap import overlap_features
from ..train import cross_entropy, naive, train
from .adjust import draw


def doubt(bias: Tensor, labels: Tensor) -> Tensor:
    """1 − β (B,). Never quite 0, so that a batch of easy rows still has weights."""
    return -bias.gather(1, labels[:, None])[:, 0].expm1() + 1e-8


def weighted_loss(logits: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
    return (weight * F.cross_entropy(logits, labels, reduction="none")).mean()


def product_loss(logits: Tensor, labels: Tensor, bias: Tensor) -> Tensor:
    """XE of softmax(log p + log b): what the bias model explains needs no learning."""
    return F.cross_entropy(logits + bias, labels)


def mixin_loss(logits: Tensor, labels: Tensor, bias: Tensor, gate: Tensor, weight: float) -> Tensor:
    """The product with log b scaled by softplus(gate) (B, 1), plus the scaled bias's entropy."""
    gated = (F.softplus(gate.float()) * bias).log_softmax(1)
    return product_loss(logits, labels, gated) - weight * (gated.exp() * gated).sum(1).mean()


def distilled_loss(logits: Tensor, labels: Tensor, bias: Tensor, teacher: Tensor) -> Tensor:
    """XE against the teacher's probabilities, raised to 1 − β and renormalised."""
    return F.cross_entropy(logits, (doubt(bias, labels)[:, None] * teacher).softmax(1))


def dro_loss(losses: Tensor, group: Tensor, share: Tensor, log_q: Tensor, rate: float) -> Tensor:
    """Σ_g q_g L_g, after raising each log q_g in place by rate · L_g."""
    risks = torch.zeros_like(share).index_add(0, group, losses) / (len(losses) * share)
    log_q += rate * risks.detach()
    return (log_q.softmax(0) * risks).sum()


def bias_model(run: Run) -> Tensor:
    """log b (D, K) for the training rows, from a model that can do little but take shortcuts."""
    o, pairs = run.options, run.splits["train"]
    if o.bias == "unknown":  # a few rows teach only what is easy
        torch.manual_seed(o.seed)
        few = min(500 if o.task in ("fever", "qqp") else 2000, len(pairs) // 10 + 1)
        rows = torch.randperm(len(pairs))[:few]
        model = train(
            run, "bias", run.new_model(), cross_entropy, rows=rows, epochs=5, scored=False
        )
        logits = run.outputs("bias", model)
    elif o.task == "fever":  # the claim without its evidence
        claims = Tokens(Pairs(pairs.text_a, None, pairs.labels), run.tokenizer, o.max_length)
        model = run.new_model()
        train(run, "bias", model, cross_entropy, inputs={"train": claims}, scored=False)
        logits = run.outputs("bias", model, inputs=claims)
    elif o.edition == 1:
        logits = logistic_regression(overlap_features(pairs), run.labels, len(run.classes))
    else:
        logits = overlap_bias(pairs, run.labels, run.classes)
    return logits.log_softmax(1).to(run.device)


def overlap_bias(pairs: Pairs, labels: Tensor, classes: Sequence[str]) -> Tensor:
    """Log-probabilities (D, K) from overlap, as if the classes were equally common.

    Overlap tells only entailment from the rest, so the other classes of NLI share one answer.
    """
    answer = torch.arange(len(classes))
    if "entailment" in classes:
        answer = (answer != classes.index("entailment")).long()
    targets, shared_by = answer[labels], answer.bincount()
    balance = 1 / targets.bincount(minlength=len(shared_by)).clamp(min=1)
    logits = logistic_regression(overlap_features(pairs), targets, len(shared_by), balance)
    return (logits.log_softmax(1) - shared_by.log())[:, answer]


def logistic_regression(
    features: Tensor, labels: Tensor, classes: int, balance: Tensor | None = None
) -> Tensor:
    """The fitted logits (D, K). `balance` (K,) weighs the rows of each class."""
    features = F.pad(features, (0, 1), value=1.0)
    weight = torch.zeros(features.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight], max_iter=200, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(features @ weight, labels, balance) + 1e-5 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    return features @ weight.detach()


def _annealed(run: Run, bias: Tensor, batch: Batch, rows: Tensor) -> Tensor:
    """An unknown bias fades during training: b to a power that falls from 1 to 0.8."""
    power = 1 - 0.2 * batch.progress if run.options.bias == "unknown" else 1
    return (power * bias[rows]).log_softmax(1)


def reweight(run: Run) -> Model:
    """Weigh each row by 1 − β."""
    bias, labels = bias_model(run), run.labels.to(run.device)

    def loss(model: Model, batch: Batch) -> Tensor:
        own, whole = (
            doubt(_annealed(run, bias, batch, r), labels[r]) for r in (batch.rows, batch.whole)
        )
        return weighted_loss(model(batch.inputs), batch.labels, own / whole.mean())

    return train(run, "reweight", run.new_model(), loss)


def poe(run: Run) -> Model:
    """Product of experts: train beside the bias model, and predict without it."""
    bias = bias_model(run)

    def loss(model: Model, batch: Batch) -> Tensor:
        log_b = _annealed(run, bias, batch, batch.rows)
        return product_loss(model(batch.inputs), batch.labels, log_b)

    return train(run, "poe", run.new_model(), loss)


def learned_mixin(run: Run) -> Model:
    """A product of experts in which the model decides how far to trust the bias model."""
    bias, model = bias_model(run), run.new_model()
    gate = model.gate = nn.Linear(model.heads.weight.shape[2], 1)
    weight = 0.01 if run.options.task == "qqp" else 0.03

    def loss(model: Model, batch: Batch) -> Tensor:
        features, log_b = model.encoder(batch.inputs), _annealed(run, bias, batch, batch.rows)
        return mixin_loss(model.heads(features), batch.labels, log_b, gate(features), weight)

    return train(run, "learned-mixin", model, loss)


def conf_reg(run: Run) -> Model:
    """Regularized confidence: distil the naive model, softened where the bias model is right."""
    naive(run, predict_train=True)
    bias, teacher = bias_model(run), run.reference.to(run.device)

    def loss(model: Model, batch: Batch) -> Tensor:
        log_b = _annealed(run, bias, batch, batch.rows)
        return distilled_loss(model(batch.inputs), batch.labels, log_b, teacher[batch.rows])

    return train(run, "conf-reg", run.new_model(), loss)


def track_forgetting(history: Tensor, rows: Tensor, right: Tensor) -> None:
    """Update, in place, history (2, D): whether a row was ever right, and ever wrong after that."""
    history[1, rows] |= history[0, rows] & ~right
    history[0, rows] |= right


def forgettable(run: Run) -> Model:
    """Naive training, then more of it on the rows that were forgotten or never learnt."""
    model = run.new_model()
    model.register_buffer("history", torch.zeros(2, len(run.labels), dtype=torch.bool))

    def watch(model: Model, batch: Batch) -> Tensor:
        logits = model(batch.inputs)
        track_forgetting(model.get_buffer("history"), batch.rows, logits.argmax(1) == batch.labels)
        return F.cross_entropy(logits, batch.labels)

    train(run, "watched", model, watch)
    learnt, forgotten = run.last_state(model)["history"].cpu()
    torch.manual_seed(run.options.seed)
    rows = torch.randperm(len(run.labels))
    rows = rows[(forgotten | ~learnt)[rows]]
    by_class = [rows[run.labels[rows] == k] for k in run.labels[rows].unique()]
    if len(by_class) < 2:
        return model
    rows = torch.cat([members[: min(map(len, by_class))] for members in by_class])
    lr = run.options.lr / 10
    return train(run, "forgettable", model, cross_entropy, rows=rows, epochs=4, lr=lr)


def self_debias_loss(logits: Tensor, labels: Tensor, shallow: Tensor) -> Tensor:
    """The shallow head's own XE, plus the main one's weighted by the shallow head's 1 − β."""
    weight = doubt(shallow.detach().float().log_softmax(1), labels)
    return F.cross_entropy(shallow, labels) + weighted_loss(logits, labels, weight)


def self_debias(run: Run) -> Model:
    """A head on the encoder's bottom layers, trained alongside, is the bias model."""
    model = run.new_model()
    encoder: Any = model.encoder
    shallow = model.shallow = nn.Linear(encoder.bottom_width, len(run.classes))

    def loss(model: Model, batch: Batch) -> Tensor:
        features, bottom = encoder.with_bottom(batch.inputs)
        return self_debias_loss(model.heads(features), batch.labels, shallow(bottom))

    return train(run, "self-debias", model, loss)


def eiil_matrix(logits: Tensor, labels: Tensor, steps: int = 300, lr: float = 0.1) -> Tensor:
    """EIIL (Creager et al., 2021), which Eq. 5 grew from: M (D, 2) for two soft environments.

    It has one scalar dummy scale, and divides each environment's loss by all D rows.
    """
    gradient = stratify.dummy_gradient(logits, labels).sum(1)
    matrix = (0.01 * torch.randn(len(labels), 2)).to(logits.device).requires_grad_()
    optimizer = torch.optim.Adam([matrix], lr=lr, eps=1e-16, maximize=True)
    for _ in range(steps):
        optimizer.zero_grad()
        (gradient @ matrix.softmax(1) / len(labels)).square().sum().backward()
        optimizer.step()
    return matrix.detach()


def eiil(run: Run) -> Model:
    """Two environments from the reference model, then IRMv1."""
    naive(run, predict_train=True)
    torch.manual_seed(run.options.seed)
    env = eiil_matrix(run.reference, run.labels).argmax(1)
    membership = run.partitions[2] = stratify.partition(env)
    env = env.to(run.device)

    def loss(model: Model, batch: Batch) -> Tensor:
        # A small batch overstates the penalty: at BAI's λ it would shrink every logit to 0.
        penalty = 1.0 if batch.progress >= 0.5 else 0.0
        return irmv1_loss(model(batch.inputs), batch.labels, env[batch.rows], penalty)

    return train(run, "eiil", run.new_model(), loss, membership=membership)


def error_weights(wrong: Tensor) -> Tensor:
    """JTT's weights (D,), with a mean of 1: the errors together weigh as much as the rest."""
    weight = torch.where(wrong, ((~wrong).sum() / wrong.sum().clamp(min=1)).clamp(min=1), 1.0)
    return weight / weight.mean()


def jtt(run: Run) -> Model:
    """Just train twice: the second time, weigh up what one epoch got wrong."""
    if run.options.repair:  # the first time was someone else's
        naive(run, predict_train=True)
        first = run.reference
    else:
        steps = min(run.steps, math.ceil(len(run.labels) / run.options.batch_size))
        brief = train(run, "brief", run.new_model(), cross_entropy, steps=steps, scored=False)
        first = run.outputs("brief", brief)
    weight = error_weights(first.argmax(1) != run.labels).to(run.device)

    def loss(model: Model, batch: Batch) -> Tensor:
        return weighted_loss(model(batch.inputs), batch.labels, weight[batch.rows])

    return train(run, "jtt", run.new_model(), loss)


def group_dro(run: Run) -> Model:
    """Chase the worst group. Groups are the label × --group, or × the reference being right."""
    pairs = run.splits["train"]
    naive(run, predict_train="group" not in pairs.extra)
    if "group" in pairs.extra:
        cell = strata("group", pairs) * len(run.classes) + run.labels
    else:
        cell = 2 * run.labels + (run.reference.argmax(1) == run.labels)
    membership = stratify.partition(cell)
    group, share = membership.argmax(1).to(run.device), membership.mean(0).to(run.device)
    rows = None
    if run.options.edition > 1:  # draw the groups equally often: a weight would be clipped away
        visits = (1 / share[group]).cpu()[:, None].expand(-1, len(run.classes))
        rows = draw(run, visits, run.steps * run.options.batch_size)
        share = torch.full_like(share, 1 / len(share))
    model = run.new_model()
    model.register_buffer("log_q", torch.zeros_like(share))

    def loss(model: Model, batch: Batch) -> Tensor:
        losses = F.cross_entropy(model(batch.inputs), batch.labels, reduction="none")
        return dro_loss(losses, group[batch.rows], share, model.get_buffer("log_q"), rate=0.01)

    return train(run, "group-dro", model, loss, rows=rows, steps=run.steps, membership=membership)


def naive_heads(run: Run) -> Model:
    """Table 2 (d): as many heads as BAI has, each trained on every row."""
    model = run.new_model(heads=sum(run.options.envs))
    nn.init.normal_(model.heads.weight, std=0.02)

    def loss(model: Model, batch: Batch) -> Tensor:
        logits = torch.einsum("bh,nkh->bkn", model.encoder(batch.inputs), model.heads.weight)
        return F.cross_entropy(logits, batch.labels[:, None].expand(-1, logits.shape[2]))

    return train(run, "naive-heads", model, loss)
