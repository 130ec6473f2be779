"""The model, and invariant risk minimisation: penalties and heads (Eq. 3, 4, 7, 8, 9).

XE is the cross-entropy. BAI trains with IRMv2, and Eq. 5 maximises a form of IRMv1's penalty.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def irmv1_penalty(logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 3's second term for one environment: how much it would gain by rescaling the logits.

    ‖∇_w XE(w · logits, labels)‖² at the scalar w = 1, where XE is the mean over the rows.
    logits is (B, K) and labels is (B,). The result can be differentiated by the logits.
    """
    w = torch.ones((), device=logits.device, requires_grad=True)
    (slope,) = torch.autograd.grad(F.cross_entropy(w * logits, labels), w, create_graph=True)
    return slope.square()


def irmv1_loss(logits: Tensor, labels: Tensor, env: Tensor, penalty: float) -> Tensor:
    """Eq. 3, IRMv1: Σ_e XE_e + λ ‖∇_w XE_e‖², over the environments that occur in `env` (B,)."""
    loss = logits.new_zeros(())
    for e in env.unique():
        z, y = logits[env == e], labels[env == e]
        loss = loss + F.cross_entropy(z, y) + penalty * irmv1_penalty(z, y)
    return loss


def head_variance(weights: Tensor) -> Tensor:
    """Var(W) of Eq. 4: the mean over the heads of ‖W_e − W̄‖². weights is (n, K, H).

    ‖·‖² sums over the entries: their mean would be weaker by K·H, and let the heads drift apart.
    """
    return (weights - weights.mean(0)).square().sum((1, 2)).mean()


def relative_variance(weights: Tensor) -> Tensor:
    """Var(W) as the authors' code has it: the mean over the heads of (‖W_e − W̄‖₂ / ‖W_e‖₁)²."""
    distance = (weights - weights.mean(0)).square().sum((1, 2))
    return (distance / weights.abs().sum((1, 2)).square()).mean()


def environment_risk(logits: Tensor, labels: Tensor, env: Tensor, share: Tensor) -> Tensor:
    """The mean over the environments of each one's loss, estimated from a batch.

    mean_i XE_i / (n π_e(i)), where env (B,) is each row's environment and share (n,) holds π,
    the environments' shares of the whole training set.
    """
    # A batch often lacks a small environment. Weighing rows stays unbiased even then.
    weight = 1 / (len(share) * share[env])
    return (weight * F.cross_entropy(logits, labels, reduction="none")).mean()


class Heads(nn.Module):
    """Linear classifiers on shared features, without biases.

    `weight` (n, K, H) holds one trainable head for each environment of this round.
    `frozen` (m, K, H) holds the heads of the earlier rounds.
    """

    frozen: Tensor

    def __init__(self, weight: Tensor, frozen: Tensor | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().clone())
        self.register_buffer("frozen", (weight[:0] if frozen is None else frozen).detach().clone())

    def all(self) -> Tensor:
        """Every head so far, the frozen ones first: (m + n, K, H)."""
        return torch.cat([self.frozen, self.weight])

    def mean(self) -> Tensor:
        """Eq. 9: W̄ (K, H), the mean of every head so far, frozen or not."""
        return self.all().mean(0)

    def grow(self, n: int) -> "Heads":
        """Eq. 8's new Heads: all of these frozen, and n trainable ones that start at their mean."""
        return Heads(self.mean().repeat(n, 1, 1), frozen=self.all())

    def forward(self, features: Tensor, env: Tensor | None = None) -> Tensor:
        """Logits (B, K) from each row's own head, or without `env` from the mean head."""
        # Float32: the heads differ by less than half precision can tell.
        with torch.autocast(features.device.type, enabled=False):
            if env is None:
                return features.float() @ self.mean().T  # Eq. 9: Ŷ = W̄ · Φ(X)
            return environment_logits(features.float(), self.weight, env)


def environment_logits(features: Tensor, weights: Tensor, env: Tensor) -> Tensor:
    """f^e(X) = W_e · Φ(X) of Eq. 4: each row through the head of its own environment.

    features is (B, H), weights is (n, K, H), env is (B,), and the result is (B, K).
    """
    every = torch.einsum("bh,nkh->bnk", features, weights)
    return every[torch.arange(len(env), device=env.device), env]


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
    """
    risk = environment_risk(heads(features, env), labels, env, share)
    return risk + penalty / len(share) * variance(heads.all())


class Model(nn.Module):
    """f = W ∘ Φ. An encoder Φ is any module from a batch's inputs to features (B, H)."""

    def __init__(self, encoder: nn.Module, heads: Heads) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = heads

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        return self.heads(self.encoder(inputs))


class Encoder(nn.Module):
    """Φ, once `without_head` is called on it: a Hugging Face sequence classifier's features."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.last = [name for name, m in network.named_modules() if isinstance(m, nn.Linear)][-1]

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.network(**inputs).logits

    def without_head(self) -> "Encoder":
        """From now on, what the network calls its logits are the features (B, H)."""
        self.network.set_submodule(self.last, nn.Identity())
        return self


def set_dropout(config: Any, rate: float) -> None:
    """Set every dropout rate in a Hugging Face config. Each kind of model names them its way."""
    for key, value in config.to_dict().items():
        if "drop" in key and "layerdrop" not in key and type(value) in (int, float):
            setattr(config, key, rate)
