"""Less work for the same mathematics, in BERT and the encoders that are built like it.

`speed_up`, at the end, applies the four savings above it. You need none of this to follow BAI.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

_LIKE_BERT = ("bert", "roberta", "xlm-roberta", "electra")


class CheapDropout(nn.Dropout):
    """Dropout that cuts each 64-bit random number into four. A CPU draws them one at a time."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64, device=x.device)
        bits.random_(-(2**63), None)  # over the whole range, so that all 64 bits are random
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)  # from −2**15 to 2**15 − 1
        threshold = round(self.p * 2**16) - 2**15  # a share p of the draws lies below it
        keep = torch.ge(draws, threshold, out=draws).to(x.dtype)
        return (x * keep).mul_(1 / (1 - self.p))


class _QuickLinear(nn.Linear):
    """Scores in float32 through oneDNN. On AMD's CPUs, torch's default takes over twice as long."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or x.device.type != "cpu":
            return super().forward(x)
        return F.linear(x.to_mkldnn(), self.weight, self.bias).to_dense()


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Plain attention, on tensors (B, heads, length, width).

    It calls the module's own dropout, and so uses CheapDropout. torch's attention would not, and on
    a CPU it has no fused kernel with dropout that would make up for that.
    """
    scores = (query * kwargs["scaling"]) @ key.transpose(2, 3)
    if mask is not None:
        scores = scores + mask
    attention = module.dropout(scores.softmax(dim=3))
    return (attention @ value).transpose(1, 2), None


AttentionInterface.register("bai_min", _attention)
AttentionMaskInterface.register("bai_min", eager_mask)


class _FirstTokenAttention(nn.Module):
    """BERT's self-attention for the first token alone, with no keys or values for the others.

    Usually every token x is multiplied by the key matrix and by the value matrix. With only one
    query q, it is cheaper to move each matrix W (with its bias b) to the other side:

        a token's score    q·(Wx + b)   = (Wᵀq)·x + q·b
        the output         Σ p (Wx + b) = W Σ p x + b Σ p,    where p is the attention to x

    Each matrix then multiplies one vector for each head. In the einsums, b is the row of the
    batch, h the head, d a feature of the head, and c a feature of the token.
    """

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.query = attention.query
        self.key = attention.key
        self.value = attention.value
        self.dropout = attention.dropout
        self.heads = attention.num_attention_heads
        self.train(attention.training)

    def forward(
        self, x: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, None]:
        key_weight, key_bias = self._by_head(self.key)
        value_weight, value_bias = self._by_head(self.value)
        head_width = key_weight.shape[1]
        query = self.query(x[:, 0]).unflatten(1, (self.heads, head_width)) * head_width**-0.5

        # (Wᵀq)·x + q·b
        scores = torch.einsum("bhd,hdc->bhc", query, key_weight) @ x.mT  # (B, heads, length)
        scores = scores + (query * key_bias).sum(dim=2, keepdim=True)
        if attention_mask is not None:
            scores = scores + attention_mask[:, :, 0]
        p = self.dropout(scores.softmax(dim=2))

        # W Σ p x + b Σ p. After dropout, Σ p is not 1.
        output = torch.einsum("bhc,hdc->bhd", p @ x, value_weight)
        output = output + p.sum(dim=2, keepdim=True) * value_bias
        return output.flatten(1)[:, None], None  # a sequence of one token

    def _by_head(self, layer: nn.Linear) -> tuple[Tensor, Tensor]:
        """The layer's weight (heads, d, c) and its bias (heads, d)."""
        shape = (self.heads, -1)
        return layer.weight.unflatten(0, shape), layer.bias.unflatten(0, shape)


def _first_token(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A hook that cuts each of a module's inputs (B, length, width) down to its first token."""
    return tuple(tensor[:, :1] for tensor in inputs)


def speed_up(network: Any, device: torch.device) -> None:
    """Change a sequence classifier in place. Its weights and outputs stay as they are."""
    if device.type == "cpu":
        for name, module in list(network.named_modules()):
            if type(module) is nn.Dropout:
                network.set_submodule(name, CheapDropout(module.p).train(module.training))
            if type(module) is nn.Linear and torch.backends.mkldnn.is_available():
                module.__class__ = _QuickLinear
    if network.config.model_type in _LIKE_BERT and not network.config.is_decoder:
        # The classifier reads only the first token, so the last layer need not finish the others.
        last = network.base_model.encoder.layer[-1].attention
        last.output.register_forward_pre_hook(_first_token)
        if device.type == "cpu":
            last.self = _FirstTokenAttention(last.self)
            network.set_attn_implementation("bai_min")
