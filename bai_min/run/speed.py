"""Less work for the same mathematics, in BERT and the encoders that are built like it."""

from typing import Any

import torch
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
        draws = bits.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        keep = torch.ge(draws, round(self.p * 2**16) - 2**15, out=draws).to(x.dtype)
        return (x * keep).mul_(1 / (1 - self.p))


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **how: Any
) -> tuple[Tensor, None]:
    """Plain attention, on (B, heads, length, width). A CPU has no fused kernel with dropout."""
    scores = (query * how["scaling"]) @ key.transpose(2, 3)
    if mask is not None:
        scores = scores + mask
    return (module.dropout(scores.softmax(3)) @ value).transpose(1, 2), None


AttentionInterface.register("bai_min", _attention)
AttentionMaskInterface.register("bai_min", eager_mask)


class _FirstTokenAttention(nn.Module):
    """BERT's self-attention for the first token alone, with no keys or values for the others.

    q·(Wx + b) = (Wᵀq)·x + q·b and Σ p (Wx + b) = W Σ p x + b Σ p, so the two matrices meet
    one vector for each head, and not every token.
    """

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.query, self.key, self.value = attention.query, attention.key, attention.value
        self.dropout, self.heads = attention.dropout, attention.num_attention_heads
        self.train(attention.training)

    def forward(
        self, x: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, None]:
        key, key_bias, value, value_bias = (
            tensor.unflatten(0, (self.heads, -1))
            for tensor in (self.key.weight, self.key.bias, self.value.weight, self.value.bias)
        )
        query = self.query(x[:, 0]).unflatten(1, (self.heads, -1)) * key.shape[1] ** -0.5
        scores = torch.einsum("bhd,hdc->bhc", query, key) @ x.mT  # (B, heads, length)
        scores = scores + (query * key_bias).sum(2, keepdim=True)
        if attention_mask is not None:
            scores = scores + attention_mask[:, :, 0]
        p = self.dropout(scores.softmax(2))
        output = torch.einsum("bhc,hdc->bhd", p @ x, value) + p.sum(2, keepdim=True) * value_bias
        return output.flatten(1)[:, None], None


def _first_token(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor[:, :1] for tensor in inputs)


def speed_up(network: Any, device: torch.device) -> None:
    """Change a sequence classifier in place. Its weights and outputs stay as they are."""
    if device.type == "cpu":
        for name, module in list(network.named_modules()):
            if type(module) is nn.Dropout:
                network.set_submodule(name, CheapDropout(module.p).train(module.training))
    if network.config.model_type in _LIKE_BERT and not network.config.is_decoder:
        # The classifier reads only the first token, so the last layer need not finish the others.
        last = network.base_model.encoder.layer[-1].attention
        last.output.register_forward_pre_hook(_first_token)
        if device.type == "cpu":
            last.self = _FirstTokenAttention(last.self)
            network.set_attn_implementation("bai_min")
