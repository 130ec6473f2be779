"""Hugging Face models as encoders, and trained models as ordinary sequence classifiers."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..data import InputError
from ..irm import Encoder, Heads, Model, set_dropout
from ..shortcuts.toy import ToyEncoder, ToyTokenizer

_TOY = "bai_min_toy"
SIGMOID = ["sigmoid under 0.5", "sigmoid over 0.5"]  # the classes of a model with one logit


class Pretrained(Encoder):
    """An Encoder that is sped up for its device."""

    def __init__(self, network: Any, device: torch.device) -> None:
        from .speed import speed_up

        speed_up(network, device)
        super().__init__(network)
        self.width: int = network.get_submodule(self.last).in_features
        self.biased = network.get_submodule(self.last).bias is not None
        self.bottom_width: int = network.config.hidden_size

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The features, and the mean token a third of the way up."""
        output = self.network(**inputs, output_hidden_states=True)
        layers = output.get("hidden_states") or output.encoder_hidden_states
        mask = inputs["attention_mask"][..., None]
        return output.logits, (layers[max(len(layers) // 3, 1)] * mask).sum(1) / mask.sum(1)


def _load(kind: str, name: str, **how: Any) -> Any:
    import transformers  # here, because it takes seconds and the toy does without it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **how)
    except Exception as error:  # the hub, the formats and each model have errors of their own
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"Cannot load the model {name}: {reason} Check its name or folder, and that you are "
            "online the first time. Models that need their own code are not run."
        ) from None


def model_of(name: str | os.PathLike[str]) -> str:
    """A model's name or folder. A run folder stands for its exported model."""
    return str(Path(name, "model")) if Path(name, "run.json").exists() else os.fspath(name)


def is_toy(name: str) -> bool:
    file = Path(name, "config.json")
    return name == "toy" or (file.is_file() and _TOY.encode() in file.read_bytes())


def is_fine_tuned(name: str) -> bool:
    return not is_toy(name) and "SequenceClass" in str(_load("AutoConfig", name).architectures)


def width_of(name: str) -> int:
    return ToyEncoder.width if is_toy(name) else _load("AutoConfig", name).hidden_size


def repair_rate(name: str) -> float:
    """A learning rate for going on from a fine-tuned model. Narrower ones need a higher one."""
    return float(f"{2e-5 * (768 / width_of(name)) ** 1.5:.1g}")


def most_tokens(name: str) -> int:
    """How many tokens the model has positions for."""
    if is_toy(name):
        return 10**9
    from transformers import MODEL_MAPPING, AutoModel

    config = _load("AutoConfig", name)
    limit = getattr(config, "max_position_embeddings", 0)
    if limit > 0 and type(config) in MODEL_MAPPING:
        with torch.device("meta"):  # RoBERTa and its kin count from after their padding id
            modules = dict(AutoModel.from_config(config).named_modules())
        padding = getattr(modules.get("embeddings.position_embeddings"), "padding_idx", None)
        limit -= 0 if padding is None else padding + 1
    return limit if limit > 0 else 10**9


def load_tokenizer(name: str, max_length: int) -> Any:
    if is_toy(name):
        return ToyTokenizer()
    config = _load("AutoConfig", name)
    # BART and T5 classify at the last </s>, and fail if a text seems to hold one more.
    how: dict[str, Any] = {"split_special_tokens": True} if config.is_encoder_decoder else {}
    if config.model_type != "xlnet":  # on the left, padding would move the others' positions
        how["padding_side"] = "right"
    tokenizer = _load("AutoTokenizer", name, **how)
    # Without its files a tokenizer still loads, and turns every word into [UNK].
    if not getattr(config, "vocab_size", 0) / 2 <= len(tokenizer) or tokenizer.pad_token is None:
        raise InputError(
            f"The tokenizer of {name} is missing or cannot pad. Use an encoder such as BERT, "
            "and keep its tokenizer's files beside its weights."
        )
    if max_length > (limit := most_tokens(name)):
        raise InputError(f"{name} reads at most {limit} tokens. Lower --max-length.")
    return tokenizer


def _load_network(name: str, dropout: float | None = None) -> tuple[Any, set[str]]:
    """The sequence classifier, and the names of the weights that its files lack."""
    config = _load("AutoConfig", name)
    config.return_dict = True
    if dropout is not None:
        set_dropout(config, dropout)
    if getattr(config, "pad_token_id", None) is None:  # GPT-2 finds a row's last token by it
        config.pad_token_id = _load("AutoTokenizer", name).pad_token_id
    how = dict(config=config, dtype=torch.float32, weights_only=True, output_loading_info=True)
    # With use_kernels, a model on a GPU would fetch code from the Hub and run it.
    network, report = _load("AutoModelForSequenceClassification", name, use_kernels=False, **how)
    return network, set(report["missing_keys"])


def load_encoder(name: str, dropout: float, device: torch.device) -> nn.Module:
    """A fresh encoder: pretrained, or for "toy" random."""
    if name == "toy":
        return ToyEncoder(dropout)
    network, missing = _load_network(name, dropout)
    if len(missing) > len(network.state_dict()) / 2:
        raise InputError(f"Most weights of {name} are not in its files. Download it again.")
    return Pretrained(network, device).without_head()


class WithBias(nn.Module):
    """An encoder with a last feature of 1, whose weight in a head is that head's bias."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.inner, self.bottom_width = encoder, encoder.bottom_width

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return F.pad(self.inner(inputs), (0, 1), value=1.0)

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        features, bottom = self.inner.with_bottom(inputs)
        return F.pad(features, (0, 1), value=1.0), bottom


def load_for_repair(name: str, dropout: float, device: torch.device) -> tuple[nn.Module, Tensor]:
    """A fine-tuned classifier as an encoder and a head (K, H), which together give its logits."""
    module: Any = load_classifier(name, device, dropout)[0]
    if isinstance(module, Model):
        return module.encoder, module.heads.mean()
    if not isinstance(module, Pretrained):
        raise InputError(f"{name} has one logit, and --repair needs one for each class.")
    last = module.network.get_submodule(module.last)
    if last.bias is None:
        return module.without_head(), last.weight
    return WithBias(module.without_head()), torch.cat([last.weight, last.bias[:, None]], 1)


def save_classifier(model: Model, tokenizer: Any, classes: Sequence[str], folder: Path) -> None:
    """Write the encoder with its mean head (Eq. 9) as the last layer."""
    encoder, head, names = (
        model.encoder,
        model.heads.mean().detach().cpu(),
        dict(enumerate(classes)),
    )
    bias = torch.zeros(len(head))
    if isinstance(encoder, WithBias):
        encoder, head, bias = encoder.inner, head[:, :-1].contiguous(), head[:, -1].contiguous()
    if not isinstance(encoder, Pretrained):
        folder.mkdir()
        save_file(encoder.state_dict() | {"head": head}, folder / "model.safetensors")
        config = json.dumps({"model_type": _TOY, "id2label": names})
        (folder / "config.json").write_text(config, encoding="utf-8")
        return
    network, last = encoder.network, encoder.last
    network.config.id2label = names
    network.config.label2id = {name: k for k, name in names.items()}
    network.config.problem_type = "single_label_classification"
    head_weights = {f"{last}.weight": head} | ({f"{last}.bias": bias} if encoder.biased else {})
    network.save_pretrained(folder, state_dict=network.state_dict() | head_weights)
    tokenizer.save_pretrained(folder)


def load_classifier(
    name: str, device: torch.device, dropout: float | None = None
) -> tuple[nn.Module, Any, list[str]]:
    """Anyone's sequence classifier: a module that gives logits, its tokenizer, and its classes."""
    if name != "toy" and is_toy(name):
        try:
            weights, encoder = load_file(Path(name, "model.safetensors")), ToyEncoder(dropout or 0)
            model = Model(encoder, Heads(weights.pop("head")[None]))
            encoder.load_state_dict(weights)
            classes = list(json.loads(Path(name, "config.json").read_bytes())["id2label"].values())
        except (SafetensorError, ValueError, KeyError, RuntimeError):
            raise InputError(f"The model in {name} is damaged. Restore it from a copy.") from None
        return model.to(device), ToyTokenizer(), classes
    tokenizer, (network, missing) = load_tokenizer(name, 8), _load_network(name, dropout)
    if missing:
        raise InputError(f"{name} has no trained classifier. Train it first, with --model {name}.")
    config, module = network.config, Pretrained(network, device).to(device)
    if config.num_labels == 1 and config.problem_type != "regression":
        return nn.Sequential(module, nn.ConstantPad1d((1, 0), 0.0)), tokenizer, SIGMOID
    if config.problem_type in ("regression", "multi_label_classification"):
        raise InputError(
            f"{name} was trained for {config.problem_type.replace('_', ' ')}, so its highest logit "
            "is not its answer. Only models that choose one class for a row are supported."
        )
    return module, tokenizer, [config.id2label[k] for k in range(config.num_labels)]
