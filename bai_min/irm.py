"""The model, and the losses of invariant risk minimisation (IRM): Eq. 3, 4, 7, 8 and 9.

An environment is a subset of the training rows. A shortcut, such as "the same words mean the same
thing", works in some environments and fails in others. The true signal works in all. So IRM asks
for one classifier that is the best in every environment at once. It has two versions:

    IRMv1   one classifier, and a penalty if any environment would like to rescale its logits
    IRMv2   one classifier, or head, for each environment, and a penalty if the heads differ

Our method, BAI, gives the few rows on which a shortcut fails environments of their own. It then
trains with IRMv2, first in a "fine" round with five environments and then in a "coarse" round with
two. You can skip IRMv1 at first: BAI does not call it, although stratify.py borrows its idea.

Shapes: B rows in a batch, K classes, H features, n environments. XE is the cross-entropy, and λ is
the `penalty`. The equations are those of Yu et al. (EMNLP 2022).
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# IRMv1


def irmv1_penalty(logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 3's second term for one environment: how much it would gain by rescaling the logits.

    If the classifier is already the best for this environment, no rescaling helps: the slope is 0.
    A shortcut makes it too sure where the shortcut fails, and there the slope is large.

    ‖∇_w XE(w · logits, labels)‖² at the scalar w = 1, where XE is the mean over the rows.
    logits is (B, K) and labels is (B,). The result can be differentiated by the logits.
    """
    w = torch.ones((), device=logits.device, requires_grad=True)
    loss = F.cross_entropy(w * logits, labels)
    (slope,) = torch.autograd.grad(loss, w, create_graph=True)
    return slope.square()


def irmv1_loss(logits: Tensor, labels: Tensor, env: Tensor, penalty: float) -> Tensor:
    """Eq. 3, IRMv1: Σ_e XE_e + λ ‖∇_w XE_e‖², over the environments that occur in `env` (B,)."""
    loss = logits.new_zeros(())
    for e in env.unique():
        env_logits = logits[env == e]
        env_labels = labels[env == e]
        risk = F.cross_entropy(env_logits, env_labels)
        loss = loss + risk + penalty * irmv1_penalty(env_logits, env_labels)
    return loss


# The model: an encoder under several heads


class Heads(nn.Module):
    """Linear classifiers on shared features, without biases.

    `weight` (n, K, H) holds one trainable head for each environment of this round.
    `frozen` (m, K, H) holds the m heads of the earlier rounds. In the first round, m is 0.
    """

    frozen: Tensor

    def __init__(self, weight: Tensor, frozen: Tensor | None = None) -> None:
        super().__init__()
        if frozen is None:
            frozen = weight[:0]
        self.weight = nn.Parameter(weight.detach().clone())
        self.register_buffer("frozen", frozen.detach().clone())

    def all(self) -> Tensor:
        """Every head so far, the frozen ones first: (m + n, K, H)."""
        return torch.cat([self.frozen, self.weight])

    def mean(self) -> Tensor:
        """Eq. 9: W̄ (K, H), the mean of every head so far, frozen or not."""
        return self.all().mean(dim=0)

    def grow(self, n: int) -> "Heads":
        """Eq. 8's new Heads: all of these frozen, and n trainable ones that start at their mean."""
        new_heads = self.mean().repeat(n, 1, 1)
        return Heads(new_heads, frozen=self.all())

    def forward(self, features: Tensor, env: Tensor | None = None) -> Tensor:
        """Logits (B, K). In training, `env` (B,) sends each row to its own environment's head.

        A new text belongs to no environment, so without `env` the mean head answers.
        """
        # Float32: the heads differ by less than half precision can tell.
        with torch.autocast(features.device.type, enabled=False):
            if env is None:
                return features.float() @ self.mean().T  # Eq. 9: Ŷ = W̄ · Φ(X)
            return environment_logits(features.float(), self.weight, env)


def environment_logits(features: Tensor, weights: Tensor, env: Tensor) -> Tensor:
    """f^e(X) = W_e · Φ(X) of Eq. 4: each row through the head of its own environment.

    features is (B, H), weights is (n, K, H), env is (B,), and the result is (B, K).
    """
    from_every_head = torch.einsum("bh,nkh->bnk", features, weights)
    rows = torch.arange(len(env), device=env.device)
    return from_every_head[rows, env]


class Model(nn.Module):
    """f = W ∘ Φ. An encoder Φ is any module from a batch's inputs to features (B, H)."""

    def __init__(self, encoder: nn.Module, heads: Heads) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = heads

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        return self.heads(self.encoder(inputs))


# IRMv2


def head_variance(weights: Tensor) -> Tensor:
    """Var(W) of Eq. 4: the mean over the heads of ‖W_e − W̄‖². weights is (n, K, H).

    ‖·‖² adds up a head's K·H squared entries. Averaging them would make the penalty K·H times
    weaker, and let the heads drift apart.
    """
    difference = weights - weights.mean(dim=0)
    squared_distance = difference.square().sum(dim=(1, 2))  # (n,)
    return squared_distance.mean()


def environment_risk(logits: Tensor, labels: Tensor, env: Tensor, share: Tensor) -> Tensor:
    """The mean over the environments of each one's loss, estimated from a batch.

    Every environment counts the same, however small it is. With two environments that hold 90% and
    10% of the training set, a row of the first weighs 1 / (2 · 0.9) and of the second
    1 / (2 · 0.1). In general a row weighs 1 / (n * share[env]). env (B,) is each row's environment,
    and share (n,) holds the environments' shares of the whole training set.
    """
    # A batch often lacks a small environment. Weighing rows stays unbiased even then.
    n = len(share)
    row_weights = 1 / (n * share[env])
    row_losses = F.cross_entropy(logits, labels, reduction="none")
    return (row_weights * row_losses).mean()


def irmv2_loss(
    heads: Heads,
    features: Tensor,
    labels: Tensor,
    env: Tensor,
    share: Tensor,
    penalty: float,
    variance: Callable[[Tensor], Tensor] = head_variance,
) -> Tensor:
    """Eq. 4, 7 and 8, IRMv2, divided by this round's number of environments n.

    (1/n) [Σ_e XE(W_e · Φ(X^e), Y) + λ Var(W)], where Var covers every head so far.
    env and share are as in `environment_risk`. With frozen heads this is Eq. 8, else Eq. 7.

    With a very large λ the heads stay equal, and this is one head on reweighted rows. That already
    makes a shortcut useless, because the rows where it fails now weigh about as much as the rest.
    With a smaller λ, the head of those rows can lean against the shortcut, and pull the mean head
    with it. The coarse round relies on that. Lesson 4 measures how much it adds.
    """
    n = len(share)
    risk = environment_risk(heads(features, env), labels, env, share)  # already divided by n
    return risk + penalty / n * variance(heads.all())


# A Hugging Face model as the encoder Φ


class Encoder(nn.Module):
    """Wraps a Hugging Face sequence classifier. `Encoder(network).without_head()` is Φ.

    Such a network ends in a linear layer from features to logits. We have our own heads, so we
    replace that layer with one that does nothing, and the network then returns its features.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        linear_layers = [
            name for name, module in network.named_modules() if isinstance(module, nn.Linear)
        ]
        self.last = linear_layers[-1]  # the name of the network's own head
        self.has_bias = network.get_submodule(self.last).bias is not None
        config = network.config.get_text_config()
        self.num_layers = config.num_hidden_layers
        self.bottom_layer = max((self.num_layers + 1) // 3, 1)  # a third of the way up
        self.bottom_width = config.hidden_size

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.network(**inputs).logits

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The features, and the mean of the tokens after an early layer."""
        output = self.network(**inputs, output_hidden_states=True)
        layers = output.get("hidden_states") or output.encoder_hidden_states
        tokens = layers[self.bottom_layer]  # (B, length, H)
        is_token = inputs["attention_mask"][..., None]  # 0 where there is padding
        return output.logits, (tokens * is_token).sum(dim=1) / is_token.sum(dim=1)

    def layers(self) -> nn.ModuleList:
        """The network's transformer layers. Empty if it repeats a single one, as ALBERT does."""
        lists = [module for module in self.modules() if isinstance(module, nn.ModuleList)]
        return next((found for found in lists if len(found) == self.num_layers), nn.ModuleList())

    def without_head(self) -> "Encoder":
        """From now on, what the network calls its logits are the features (B, H)."""
        self.network.set_submodule(self.last, nn.Identity())
        return self


class Bottom(nn.Module):
    """An encoder's mean token after an early layer. It deletes the encoder's later layers."""

    def __init__(self, encoder: Any, layer: int | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        for module in encoder.modules():
            if isinstance(module, Encoder):
                module.bottom_layer = layer or module.bottom_layer
                del module.layers()[module.bottom_layer :]

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.encoder.with_bottom(inputs)[1]


def set_dropout(config: Any, rate: float) -> None:
    """Set every dropout rate in a Hugging Face config. Each kind of model has its own names."""
    for key, value in config.to_dict().items():
        is_dropout = "drop" in key and "layerdrop" not in key  # layerdrop skips whole layers
        if is_dropout and type(value) in (int, float):
            setattr(config, key, rate)


# Where the authors' code differs from their paper


def relative_variance(weights: Tensor) -> Tensor:
    """Var(W) as the authors' code has it: the mean over the heads of (‖W_e − W̄‖₂ / ‖W_e‖₁)²."""
    difference = weights - weights.mean(dim=0)
    squared_distance = difference.square().sum(dim=(1, 2))
    l1_norm = weights.abs().sum(dim=(1, 2))
    return (squared_distance / l1_norm.square()).mean()
