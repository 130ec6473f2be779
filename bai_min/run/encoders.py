"""Hugging Face models as encoders, and trained models as ordinary sequence classifiers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..data import InputError
from ..irm import Encoder, Heads, Model, set_dropout
from ..shortcuts.toy import ToyEncoder, ToyTokenizer

_TOY = "bai_min_toy"


class Pretrained(Encoder):
    """An Encoder that is sped up for its device."""

    def __init__(self, network: Any, device: torch.device) -> None:
        from .speed import speed_up

        speed_up(network, device)
        super().__init__(network)
        self.width: int = network.get_submodule(self.last).in_features
        self.bottom_width: int = network.config.hidden_size

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The features, and the mean token a third of the way up."""
        output = self.network(**inputs, output_hidden_states=True)
        layers, mask = output.hidden_states, inputs["attention_mask"][..., None]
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


def load_tokenizer(name: str, max_length: int) -> Any:
    if name == "toy":
        return ToyTokenizer()
    config, tokenizer = _load("AutoConfig", name), _load("AutoTokenizer", name)
    # Without its files a tokenizer still loads, and turns every word into [UNK].
    if not getattr(config, "vocab_size", 0) / 2 <= len(tokenizer) or tokenizer.pad_token is None:
        raise InputError(
            f"The tokenizer of {name} is missing or cannot pad. Use an encoder such as BERT, "
            "and keep its tokenizer's files beside its weights."
        )
    limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 10**9))
    if max_length > limit > 0:
        raise InputError(f"{name} reads at most {limit} tokens. Lower --max-length.")
    return tokenizer


def _load_network(name: str, **how: Any) -> tuple[Any, set[str]]:
    """The sequence classifier, and the names of the weights that its files lack."""
    how |= dict(dtype=torch.float32, weights_only=True, output_loading_info=True)
    how |= dict(use_kernels=False)  # or on a GPU it would fetch code from the Hub, and run it
    network, report = _load("AutoModelForSequenceClassification", name, **how)
    return network, set(report["missing_keys"])


def load_encoder(name: str, dropout: float, device: torch.device) -> nn.Module:
    """A fresh encoder: pretrained, or for "toy" random."""
    if name == "toy":
        return ToyEncoder(dropout)
    config = _load("AutoConfig", name)
    set_dropout(config, dropout)
    network, missing = _load_network(name, config=config)
    if len(missing) > len(network.state_dict()) / 2:
        raise InputError(f"Most weights of {name} are not in its files. Download it again.")
    return Pretrained(network, device).without_head()


def save_classifier(model: Model, tokenizer: Any, classes: Sequence[str], folder: Path) -> None:
    """Write the encoder with its mean head (Eq. 9) as the last layer."""
    head, names = model.heads.mean().detach().cpu(), dict(enumerate(classes))
    if not isinstance(model.encoder, Pretrained):
        folder.mkdir()
        save_file(model.encoder.state_dict() | {"head": head}, folder / "model.safetensors")
        config = json.dumps({"model_type": _TOY, "id2label": names})
        (folder / "config.json").write_text(config, encoding="utf-8")
        return
    network, last = model.encoder.network, model.encoder.last
    network.config.id2label = names
    network.config.label2id = {name: k for k, name in names.items()}
    network.config.problem_type = "single_label_classification"
    head_weights = {f"{last}.weight": head, f"{last}.bias": torch.zeros(len(head))}
    network.save_pretrained(folder, state_dict=network.state_dict() | head_weights)
    tokenizer.save_pretrained(folder)


def load_classifier(name: str, device: torch.device) -> tuple[nn.Module, Any, list[str]]:
    """Anyone's sequence classifier: a module that gives logits, its tokenizer, and its classes."""
    file = Path(name, "config.json")
    if file.is_file() and _TOY.encode() in file.read_bytes():
        try:
            weights, encoder = load_file(Path(name, "model.safetensors")), ToyEncoder()
            model = Model(encoder, Heads(weights.pop("head")[None]))
            encoder.load_state_dict(weights)
            classes = list(json.loads(file.read_bytes())["id2label"].values())
        except (SafetensorError, ValueError, KeyError, RuntimeError):
            raise InputError(f"The model in {name} is damaged. Restore it from a copy.") from None
        return model.to(device), ToyTokenizer(), classes
    tokenizer, (network, missing) = load_tokenizer(name, 8), _load_network(name)
    if missing:
        raise InputError(f"{name} has no trained classifier. Train it first, with --model {name}.")
    classes = [network.config.id2label[k] for k in range(network.config.num_labels)]
    return Pretrained(network, device).to(device), tokenizer, classes
