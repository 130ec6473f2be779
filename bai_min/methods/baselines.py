"""BAI's rivals, on the same loop. docs/methods.md gives their sources and where we differ.

Most rivals start from a bias model: a weak model that can do little but take the shortcuts. The
main model is then trained to learn less from the rows that the bias model gets right. This file has
their losses first, then the bias models, then each method as a function of `run`.

`bias` holds the bias model's log-probabilities, log b (B, K), and β is b of the true class.
Shapes: D training rows, B rows in a batch, K classes. XE is the cross-entropy.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import stratify
from ..data import Batch, Pairs, Tokens, draw
from ..irm import Model, irmv1_loss
from ..run import Run
from ..shortcuts.named import strata
from ..shortcuts.overlap import overlap_features
from ..train import cross_entropy, naive, train

# The losses


def doubt(bias: Tensor, labels: Tensor) -> Tensor:
    """1 − β (B,). Never quite 0, so that a batch of easy rows still has weights."""
    log_beta = bias.gather(1, labels[:, None])[:, 0]
    return -log_beta.expm1() + 1e-8  # expm1(x) = exp(x) − 1, and stays exact near β = 1


def weighted_loss(logits: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
    """The mean of each row's XE times its weight (B,)."""
    losses = F.cross_entropy(logits, labels, reduction="none")
    return (weight * losses).mean()


def product_loss(logits: Tensor, labels: Tensor, bias: Tensor) -> Tensor:
    """XE of softmax(log p + log b): what the bias model explains needs no learning."""
    return F.cross_entropy(logits + bias, labels)


def mixin_loss(logits: Tensor, labels: Tensor, bias: Tensor, gate: Tensor, weight: float) -> Tensor:
    """`product_loss` with log b scaled by softplus(gate) (B, 1), plus `weight` times an entropy.

    The entropy is that of the scaled bias. Without it, the model could learn to shut the gate.
    """
    trust = F.softplus(gate.float())
    gated = (trust * bias).log_softmax(dim=1)
    loss = product_loss(logits, labels, gated)
    entropy = -(gated.exp() * gated).sum(dim=1).mean()
    return loss + weight * entropy


def distilled_loss(logits: Tensor, labels: Tensor, bias: Tensor, teacher: Tensor) -> Tensor:
    """XE against the probabilities of the teacher's logits (B, K), raised to the power 1 − β.

    Where the bias model is right, the power is near 0 and the target is nearly uniform.
    """
    power = doubt(bias, labels)[:, None]
    target = (power * teacher).softmax(dim=1)
    return F.cross_entropy(logits, target)


def dro_loss(losses: Tensor, group: Tensor, share: Tensor, log_q: Tensor, rate: float) -> Tensor:
    """Group DRO's Σ_g q_g L_g, where L_g is the mean loss of group g and q_g is its weight.

    `losses` and `group` are (B,). `share` has each group's share of the rows. Each log q_g is first
    raised, in place, by rate · L_g, so that the weight moves to the groups that do worst.
    """
    summed_losses = torch.zeros_like(share).index_add(0, group, losses)
    expected_rows = len(losses) * share  # not the count in this batch, which may be 0
    risks = summed_losses / expected_rows
    log_q += rate * risks.detach()
    return (log_q.softmax(dim=0) * risks).sum()


# The bias models


def bias_model(run: Run) -> Tensor:
    """log b (D, K) for the training rows, from a model that can do little but take shortcuts."""
    options = run.options
    pairs = run.splits["train"]
    if options.bias == "unknown":
        logits = _bias_from_few_rows(run)
    elif options.task == "fever":
        logits = _bias_from_the_claim(run)
    else:
        logits = overlap_bias(pairs, run.labels, run.classes)
    return logits.log_softmax(dim=1).to(run.device)


def _bias_from_few_rows(run: Run) -> Tensor:
    """Logits (D, K) of a model that was trained on a few rows, which teach only what is easy."""
    num_rows = len(run.labels)
    most = 500 if run.options.task in ("fever", "qqp") else 2000
    few = min(most, num_rows // 10 + 1)
    torch.manual_seed(run.options.seed)
    rows = torch.randperm(num_rows)[:few]
    model = train(run, "bias", run.new_model(), cross_entropy, rows=rows, epochs=5, scored=False)
    return run.outputs("bias", model)


def _bias_from_the_claim(run: Run) -> Tensor:
    """Logits (D, K) of a model that reads FEVER's claim, and never its evidence."""
    pairs = run.splits["train"]
    claims = Tokens(Pairs(pairs.text_a, None, pairs.labels), run.tokenizer, run.options.max_length)
    model = run.new_model()
    train(run, "bias", model, cross_entropy, inputs={"train": claims}, scored=False)
    return run.outputs("bias", model, inputs=claims)


def overlap_bias(pairs: Pairs, labels: Tensor, classes: Sequence[str]) -> Tensor:
    """Log-probabilities (D, K) from the words that both texts share, with balanced classes.

    Overlap can tell entailment from the rest, but not neutral from contradiction. So we merge the
    rest into one class, fit that, and then divide its probability equally among its members.
    """
    merged_class = torch.arange(len(classes))  # (K,): where each class goes
    if "entailment" in classes:
        merged_class = (merged_class != classes.index("entailment")).long()
    members = merged_class.bincount()  # of each merged class
    targets = merged_class[labels]
    balance = 1 / targets.bincount(minlength=len(members)).clamp(min=1)
    logits = logistic_regression(overlap_features(pairs), targets, len(members), balance)
    of_each_member = logits.log_softmax(dim=1) - members.log()
    return of_each_member[:, merged_class]


def logistic_regression(
    features: Tensor, labels: Tensor, classes: int, balance: Tensor | None = None
) -> Tensor:
    """The fitted logits (D, K). `balance` (K,) weighs the rows of each class."""
    return stratify.fit_linear(features, labels, classes, balance, decay=1e-5)(features)


def _annealed(run: Run, bias: Tensor, batch: Batch, rows: Tensor) -> Tensor:
    """log b of these rows. An unknown bias fades: b is raised to a power from 1 down to 0.8."""
    power = 1 - 0.2 * batch.progress if run.options.bias == "unknown" else 1
    return (power * bias[rows]).log_softmax(dim=1)


# The methods that use a bias model


def reweight(run: Run) -> Model:
    """Weigh each row by 1 − β."""
    bias = bias_model(run)
    labels = run.labels.to(run.device)

    def weights(batch: Batch, rows: Tensor) -> Tensor:
        return doubt(_annealed(run, bias, batch, rows), labels[rows])

    def loss(model: Model, batch: Batch) -> Tensor:
        # The weights have a mean of 1 over the whole step, of which this batch may be one part.
        weight = weights(batch, batch.rows) / weights(batch, batch.whole).mean()
        return weighted_loss(model(batch.inputs), batch.labels, weight)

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
    bias = bias_model(run)
    model = run.new_model()
    num_features = model.heads.weight.shape[2]
    gate = nn.Linear(num_features, 1)
    model.gate = gate  # so that it is trained and saved with the model
    entropy_weight = 0.01 if run.options.task == "qqp" else 0.03

    def loss(model: Model, batch: Batch) -> Tensor:
        features = model.encoder(batch.inputs)
        logits = model.heads(features)
        log_b = _annealed(run, bias, batch, batch.rows)
        return mixin_loss(logits, batch.labels, log_b, gate(features), entropy_weight)

    return train(run, "learned-mixin", model, loss)


def conf_reg(run: Run) -> Model:
    """Regularized confidence: distil the naive model, softened where the bias model is right."""
    naive(run, predict_train=True)
    bias = bias_model(run)
    teacher = run.reference.to(run.device)

    def loss(model: Model, batch: Batch) -> Tensor:
        log_b = _annealed(run, bias, batch, batch.rows)
        return distilled_loss(model(batch.inputs), batch.labels, log_b, teacher[batch.rows])

    return train(run, "conf-reg", run.new_model(), loss)


# The methods that need none


def track_forgetting(history: Tensor, rows: Tensor, right: Tensor) -> None:
    """Update history (2, D) in place, given which of these rows the model now gets right.

    history[0] says whether a row was ever right, and history[1] whether it was wrong after that.
    """
    learnt, forgotten = history
    forgotten[rows] |= learnt[rows] & ~right
    learnt[rows] |= right


def forgettable(run: Run) -> Model:
    """Naive training, then more of it on the rows that were forgotten or never learnt."""
    model = run.new_model()
    history = torch.zeros(2, len(run.labels), dtype=torch.bool)
    model.register_buffer("history", history)  # so that a checkpoint holds it

    def watched_loss(model: Model, batch: Batch) -> Tensor:
        logits = model(batch.inputs)
        right = logits.argmax(dim=1) == batch.labels
        track_forgetting(model.get_buffer("history"), batch.rows, right)
        return F.cross_entropy(logits, batch.labels)

    train(run, "watched", model, watched_loss)
    learnt, forgotten = (run.last_weights or model.state_dict())["history"].cpu()
    is_hard = forgotten | ~learnt
    if len(run.labels[is_hard].unique()) < 2:  # more training would teach one answer
        return model
    rows = _equally_many_of_each_class(is_hard, run.labels, run.options.seed)
    lr = run.options.lr / 10
    return train(run, "forgettable", model, cross_entropy, rows=rows, epochs=4, lr=lr)


def _equally_many_of_each_class(eligible: Tensor, labels: Tensor, seed: int) -> Tensor:
    """A random choice of the eligible (D,) rows, with as many of each class as the rarest has."""
    torch.manual_seed(seed)
    shuffled = torch.randperm(len(labels))
    rows = shuffled[eligible[shuffled]]
    by_class = [rows[labels[rows] == label] for label in labels[rows].unique()]
    fewest = min(len(members) for members in by_class)
    return torch.cat([members[:fewest] for members in by_class])


def self_debias_loss(logits: Tensor, labels: Tensor, shallow: Tensor) -> Tensor:
    """The shallow head's own XE, plus the main one's weighted by the shallow head's 1 − β."""
    bias = shallow.detach().float().log_softmax(dim=1)
    weight = doubt(bias, labels)
    return F.cross_entropy(shallow, labels) + weighted_loss(logits, labels, weight)


def self_debias(run: Run) -> Model:
    """A head on the encoder's bottom layers, trained alongside, is the bias model."""
    model = run.new_model()
    encoder: Any = model.encoder
    shallow = nn.Linear(encoder.bottom_width, len(run.classes))
    model.shallow = shallow  # so that it is trained and saved with the model

    def loss(model: Model, batch: Batch) -> Tensor:
        features, bottom = encoder.with_bottom(batch.inputs)
        return self_debias_loss(model.heads(features), batch.labels, shallow(bottom))

    return train(run, "self-debias", model, loss)


def eiil_matrix(logits: Tensor, labels: Tensor, steps: int = 300, lr: float = 0.1) -> Tensor:
    """EIIL (Creager et al., 2021), which Eq. 5 grew from: M (D, 2) for two soft environments.

    Unlike Eq. 5, it has one dummy scale for all classes, and it divides each environment's loss by
    all D rows, not by the environment's own size.
    """
    num_rows = len(labels)
    gradient = stratify.dummy_gradient(logits, labels).sum(dim=1)  # (D,)
    matrix = (0.01 * torch.randn(num_rows, 2)).to(logits.device).requires_grad_()
    optimizer = torch.optim.Adam([matrix], lr=lr, eps=1e-16, maximize=True)
    for _ in range(steps):
        membership = matrix.softmax(dim=1)
        slopes = gradient @ membership / num_rows  # one for each environment
        objective = slopes.square().sum()
        optimizer.zero_grad()
        objective.backward()
        optimizer.step()
    return matrix.detach()


def eiil(run: Run) -> Model:
    """Two environments from the reference model, then IRMv1."""
    naive(run, predict_train=True)
    torch.manual_seed(run.options.seed)
    env = eiil_matrix(run.reference, run.labels).argmax(dim=1)
    membership = stratify.partition(env)
    run.partitions[2] = membership
    env = env.to(run.device)

    def loss(model: Model, batch: Batch) -> Tensor:
        # A small batch overstates the penalty: at BAI's λ it would shrink every logit to 0.
        penalty = 1.0 if batch.progress >= 0.5 else 0.0
        return irmv1_loss(model(batch.inputs), batch.labels, env[batch.rows], penalty)

    return train(run, "eiil", run.new_model(), loss, membership=membership)


def error_weights(wrong: Tensor) -> Tensor:
    """JTT's weights (D,), with a mean of 1: the errors together weigh as much as the rest."""
    num_right = (~wrong).sum()
    num_wrong = wrong.sum().clamp(min=1)
    weight_of_an_error = (num_right / num_wrong).clamp(min=1)  # never less than a right row's
    weight = torch.where(wrong, weight_of_an_error, 1.0)
    return weight / weight.mean()


def jtt(run: Run) -> Model:
    """Just train twice: the second time, give more weight to what one epoch got wrong."""
    if run.options.repair:  # the given model has been trained once already
        naive(run, predict_train=True)
        first_logits = run.reference
    else:
        steps_per_epoch = math.ceil(len(run.labels) / run.options.batch_size)
        steps = min(run.steps, steps_per_epoch)
        brief = train(run, "brief", run.new_model(), cross_entropy, steps=steps, scored=False)
        first_logits = run.outputs("brief", brief)
    wrong = first_logits.argmax(dim=1) != run.labels
    weight = error_weights(wrong).to(run.device)

    def loss(model: Model, batch: Batch) -> Tensor:
        return weighted_loss(model(batch.inputs), batch.labels, weight[batch.rows])

    return train(run, "jtt", run.new_model(), loss)


def group_dro(run: Run) -> Model:
    """Split the rows into groups, and keep moving the weight to the group with the highest loss."""
    naive(run, predict_train="group" not in run.splits["train"].extra)
    membership = _dro_groups(run)
    group = membership.argmax(dim=1).to(run.device)
    # Draw every group equally often. A large weight on a rare row would not do the same, because
    # the loop clips the gradient.
    visits = 1 / membership.mean(dim=0)[group.cpu()]  # (D,)
    rows = draw(visits, run.steps * run.options.batch_size, run.options.seed)
    share = torch.full([membership.shape[1]], 1 / membership.shape[1], device=run.device)
    model = run.new_model()
    model.register_buffer("log_q", torch.zeros_like(share))  # so that a checkpoint holds it

    def loss(model: Model, batch: Batch) -> Tensor:
        losses = F.cross_entropy(model(batch.inputs), batch.labels, reduction="none")
        return dro_loss(losses, group[batch.rows], share, model.get_buffer("log_q"), rate=0.01)

    return train(run, "group-dro", model, loss, rows=rows, steps=run.steps, membership=membership)


def _dro_groups(run: Run) -> Tensor:
    """A membership (D, groups), with a group for each label and each value of --group.

    Without --group, each label has two: the rows that the reference model gets right, and wrong.
    """
    pairs = run.splits["train"]
    if "group" in pairs.extra:
        return stratify.partition(strata("group", pairs) * len(run.classes) + run.labels)
    right = run.reference.argmax(dim=1) == run.labels
    return stratify.partition(2 * run.labels + right.long())


def naive_heads(run: Run) -> Model:
    """The paper's Table 2 (d): as many heads as BAI has, but each is trained on every row."""
    num_heads = sum(run.options.envs)
    model = run.new_model(heads=num_heads)
    nn.init.normal_(model.heads.weight, std=0.02)  # equal heads would stay equal

    def loss(model: Model, batch: Batch) -> Tensor:
        features = model.encoder(batch.inputs)
        logits = torch.einsum("bh,nkh->bkn", features, model.heads.weight)  # (B, K, heads)
        labels = batch.labels[:, None].expand(-1, num_heads)
        return F.cross_entropy(logits, labels)

    return train(run, "naive-heads", model, loss)
