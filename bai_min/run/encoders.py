"""Hugging Face models as encoders, and trained models as ordinary sequence classifiers."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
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

_TOY = "bai_min_toy"  # the model_type in the config.json of a trained toy
_NO_LIMIT = 10**9
SIGMOID = ["sigmoid under 0.5", "sigmoid over 0.5"]  # the classes of a model with one logit


class Pretrained(Encoder):
    """An Encoder that is sped up for its device."""

    def __init__(self, network: Any, device: torch.device) -> None:
        from .speed import speed_up

        speed_up(network, device)
        super().__init__(network)
        head = network.get_submodule(self.last)
        self.width: int = head.in_features
        self.biased = head.bias is not None
        self.bottom_width: int = network.config.hidden_size

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The features, and the mean of the tokens at the layer a third of the way up."""
        output = self.network(**inputs, output_hidden_states=True)
        layers = output.get("hidden_states") or output.encoder_hidden_states
        tokens = layers[max(len(layers) // 3, 1)]  # (B, length, H)
        is_token = inputs["attention_mask"][..., None]  # 0 where there is padding
        return output.logits, (tokens * is_token).sum(dim=1) / is_token.sum(dim=1)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide the library's reports and progress bars, then give the caller its settings back."""
    from transformers import logging  # here, because it takes seconds and the toy does without it

    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _load(kind: str, name: str, **how: Any) -> Any:
    """`transformers.<kind>.from_pretrained(name)`, with a refusal in place of any traceback."""
    import transformers

    _refuse_adapter(name)
    try:
        with _quiet_transformers():
            return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **how)
    except Exception as error:  # the hub, the formats and each model have errors of their own
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        if Path(name).is_dir():
            remedy = "The folder must hold what save_pretrained writes for a model and a tokenizer."
        else:
            remedy = "Check its name or folder, and that you are online the first time."
        raise InputError(
            f"Cannot load the model {name}: {reason} {remedy} "
            "Models that need their own code are not run."
        ) from None


def _refuse_adapter(name: str) -> None:
    if Path(name, "adapter_config.json").exists() and not Path(name, "config.json").exists():
        raise InputError(
            f"{name} holds an adapter, such as LoRA, and not a whole model. Merge it into its base "
            "model with PEFT's merge_and_unload(), and save that and its tokenizer with "
            "save_pretrained()."
        )


def _refuse_setfit(name: str) -> None:
    if Path(name, "model_head.pkl").exists() or Path(name, "config_setfit.json").exists():
        raise InputError(
            f"{name} is a SetFit model. Its classifier is a separate file that only SetFit can "
            "run. Save its predictions, and score them with python -m bai_min.evaluate "
            f"--predictions FILE. Or train a new classifier on its encoder, with --model {name}."
        )


def _freeze_word_embeddings(model: nn.Module) -> None:
    """They are half of a small model's weights, and a few hundred steps hardly move them."""
    for module in model.modules():
        if isinstance(module, Pretrained):
            module.network.get_input_embeddings().requires_grad_(False)


def model_of(name: str | os.PathLike[str]) -> str:
    """A model's name or folder. A run folder stands for its exported model."""
    return str(Path(name, "model")) if Path(name, "run.json").exists() else os.fspath(name)


def is_toy(name: str) -> bool:
    file = Path(name, "config.json")
    return name == "toy" or (file.is_file() and _TOY.encode() in file.read_bytes())


def is_fine_tuned(name: str) -> bool:
    if is_toy(name):
        return False
    return "SequenceClass" in str(_load("AutoConfig", name).architectures)


def width_of(name: str) -> int:
    if is_toy(name):
        return ToyEncoder.width
    return _load("AutoConfig", name).hidden_size


def repair_rate(name: str) -> float:
    """A learning rate for going on from a fine-tuned model. Narrower ones need a higher one."""
    rate = 2e-5 * (768 / width_of(name)) ** 1.5
    return float(f"{rate:.1g}")  # to one significant digit


def most_tokens(name: str) -> int:
    """How many tokens the model has positions for."""
    if is_toy(name):
        return _NO_LIMIT
    config = _load("AutoConfig", name)
    positions = getattr(config, "max_position_embeddings", 0)
    if positions <= 0:
        return _NO_LIMIT
    return positions - _first_position(config)


def _first_position(config: Any) -> int:
    """BERT counts positions from 0. RoBERTa and its kin count from after their padding id."""
    from transformers import MODEL_MAPPING, AutoModel

    if type(config) not in MODEL_MAPPING:
        return 0
    with torch.device("meta"), _quiet_transformers():  # the layers alone, without any weights
        modules = dict(AutoModel.from_config(config).named_modules())
    padding_id = getattr(modules.get("embeddings.position_embeddings"), "padding_idx", None)
    return 0 if padding_id is None else padding_id + 1


def load_tokenizer(name: str, max_length: int) -> Any:
    if is_toy(name):
        return ToyTokenizer()
    config = _load("AutoConfig", name)
    how: dict[str, Any] = {}
    if config.is_encoder_decoder:
        # BART and T5 classify at the last </s>, and fail if a text seems to hold one more.
        how["split_special_tokens"] = True
    if config.model_type != "xlnet":  # on the left, padding would move the others' positions
        how["padding_side"] = "right"
    tokenizer = _load("AutoTokenizer", name, **how)
    # Without its files a tokenizer still loads, and turns every word into [UNK].
    lacks_its_words = len(tokenizer) < getattr(config, "vocab_size", 0) / 2
    if lacks_its_words or tokenizer.pad_token is None:
        raise InputError(
            f"The tokenizer of {name} is missing or cannot pad. Use an encoder such as BERT, "
            "and keep its tokenizer's files beside its weights."
        )
    limit = most_tokens(name)
    if max_length > limit:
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
        self.inner = encoder
        self.bottom_width = encoder.bottom_width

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
    encoder = model.encoder
    head = model.heads.mean().detach().cpu()
    bias = torch.zeros(len(head))
    if isinstance(encoder, WithBias):  # the last column of its head is the bias
        encoder = encoder.inner
        bias = head[:, -1].contiguous()
        head = head[:, :-1].contiguous()
    if not isinstance(encoder, Pretrained):
        _save_toy(encoder, head, classes, folder)
        return

    network = encoder.network
    network.config.id2label = dict(enumerate(classes))
    network.config.label2id = {name: k for k, name in enumerate(classes)}
    network.config.problem_type = "single_label_classification"
    weights = network.state_dict()
    weights[f"{encoder.last}.weight"] = head
    if encoder.biased:
        weights[f"{encoder.last}.bias"] = bias
    with _quiet_transformers():
        network.save_pretrained(folder, state_dict=weights)
        tokenizer.save_pretrained(folder)


def _save_toy(encoder: nn.Module, head: Tensor, classes: Sequence[str], folder: Path) -> None:
    folder.mkdir()
    save_file(encoder.state_dict() | {"head": head}, folder / "model.safetensors")
    config = json.dumps({"model_type": _TOY, "id2label": dict(enumerate(classes))})
    (folder / "config.json").write_text(config, encoding="utf-8")


def _load_toy(folder: str, dropout: float) -> tuple[Model, list[str]]:
    try:
        weights = load_file(Path(folder, "model.safetensors"))
        heads = Heads(weights.pop("head")[None])
        encoder = ToyEncoder(dropout)
        encoder.load_state_dict(weights)
        config = json.loads(Path(folder, "config.json").read_bytes())
        return Model(encoder, heads), list(config["id2label"].values())
    except (SafetensorError, ValueError, KeyError, RuntimeError):
        raise InputError(f"The model in {folder} is damaged. Restore it from a copy.") from None


def load_classifier(
    name: str, device: torch.device, dropout: float | None = None
) -> tuple[nn.Module, Any, list[str]]:
    """Anyone's sequence classifier: a module that gives logits, its tokenizer, and its classes."""
    if name != "toy" and is_toy(name):
        model, classes = _load_toy(name, dropout or 0)
        return model.to(device), ToyTokenizer(), classes

    _refuse_setfit(name)
    tokenizer = load_tokenizer(name, max_length=8)
    network, missing = _load_network(name, dropout)
    if missing:
        raise InputError(f"{name} has no trained classifier. Train it first, with --model {name}.")
    config = network.config
    module = Pretrained(network, device).to(device)
    if config.num_labels == 1 and config.problem_type != "regression":
        # A sigmoid of the one logit z is a softmax of the two logits (0, z).
        put_zero_first = nn.ConstantPad1d((1, 0), 0.0)
        return nn.Sequential(module, put_zero_first), tokenizer, SIGMOID
    if config.problem_type in ("regression", "multi_label_classification"):
        raise InputError(
            f"{name} was trained for {config.problem_type.replace('_', ' ')}, so its highest logit "
            "is not its answer. Only models that choose one class for a row are supported."
        )
    return module, tokenizer, [config.id2label[k] for k in range(config.num_labels)]
