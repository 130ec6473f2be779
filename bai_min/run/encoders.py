"""Hugging Face models as encoders, and trained models as ordinary sequence classifiers."""

import copy
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..data import InputError, Tokens
from ..irm import Encoder, Heads, Model, set_dropout
from ..output.messages import flag, note
from ..shortcuts.toy import ToyEncoder, ToyTokenizer

_TOY = "bai_min_toy"  # the model_type in the config.json of a trained toy
_CLASSIFIER = "AutoModelForSequenceClassification"
_LAST_OF_A_TOKENIZER = ("tokenizer.json", "vocab.txt", "merges.txt", ".model")  # to be downloaded
NO_LIMIT = 10**9  # tokens
SIGMOID = ["sigmoid under 0.5", "sigmoid over 0.5"]  # the classes of a model with one logit


def model_of(name: str) -> str:
    """A model's name or folder. A run folder stands for its exported model."""
    name = os.path.expanduser(name)
    return str(Path(name, "model")) if Path(name, "run.json").exists() else name


def is_toy(name: str) -> bool:
    file = Path(name, "config.json")
    return name == "toy" or (file.is_file() and _TOY.encode() in file.read_bytes())


def open_model(name: str) -> "Pretrained | Toy":
    return Toy(name) if is_toy(name) else Pretrained(name)


class Pretrained:
    """A Hugging Face model's files. Once they are on this machine, no network is used."""

    def __init__(self, name: str) -> None:
        import transformers  # here, because it takes seconds and the toy does without it

        self.name = name
        self.folder = Path(name) if Path(name).is_dir() else _in_cache(name) or self._download()
        if (self.folder / "adapter_config.json").exists():
            raise InputError(
                f"{name} holds an adapter, such as LoRA, and not a whole model. Merge it with "
                "PEFT's merge_and_unload(), and save that and its tokenizer with save_pretrained()."
            )
        self.config = self._load("AutoConfig", self.folder)
        if type(self.config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
            raise InputError(f"{name} is a {self.config.model_type}, which cannot classify texts.")
        self.text_config = self.config.get_text_config()
        self.width: int = self.text_config.hidden_size
        self.layers: int = self.text_config.num_hidden_layers

    def _download(self) -> Path:
        beside = Path(self.name).parent
        if beside.name and any(beside.glob("*/run.json")):  # a run's folder, mistyped
            raise InputError(f"There is no folder {self.name}. Name one of the runs in {beside}.")
        note(f"There is no folder {self.name}, so it is looked for on the Hugging Face Hub.")
        self._load("AutoTokenizer", self.name)
        self._load(_CLASSIFIER, self.name, use_kernels=False)
        return _in_cache(self.name) or Path(self.name)

    def _load(self, kind: str, source: str | Path, **how: Any) -> Any:
        """`transformers.<kind>.from_pretrained`, with a refusal in place of any traceback."""
        import transformers

        try:
            with _quiet_transformers():
                load = getattr(transformers, kind).from_pretrained
                return load(str(source), trust_remote_code=False, **how)
        except Exception as error:  # the hub, the formats and each model have errors of their own
            reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            raise InputError(
                f"Cannot load the model {self.name}: {reason}. Give a run's folder, a folder that "
                "save_pretrained wrote for a model and its tokenizer, or a name on the Hub, which "
                "needs a network the first time. Models that need their own code are not run."
            ) from None

    @cached_property
    def tokenizer(self) -> Any:
        config = self.text_config
        # On the left, padding would move the other tokens' positions. Only XLNet expects that.
        how: dict[str, Any] = {"padding_side": "left" if config.model_type == "xlnet" else "right"}
        if self.config.is_encoder_decoder:  # they fail if a text seems to hold one more </s>
            how["split_special_tokens"] = True
        tokenizer = self._load("AutoTokenizer", self.folder, **how)
        if len(tokenizer) < config.vocab_size / 2:  # it would turn every word into [UNK]
            raise InputError(f"{self.name} has no tokenizer. Keep its files beside the weights.")

        # A model such as GPT-2 answers at the last token that is not its own padding token.
        if getattr(config, "pad_token_id", None) not in range(config.vocab_size):
            ending = tokenizer("a")["input_ids"][-1:]
            spare = [tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id, 0]
            config.pad_token_id = next(i for i in spare if i is not None and [i] != ending)
        tokenizer.pad_token_id = config.pad_token_id
        return tokenizer

    @cached_property
    def positions(self) -> int:
        """How many tokens the model has positions for."""
        from transformers import AutoModelForSequenceClassification

        with torch.device("meta"), _quiet_transformers():  # the layers alone, without any weights
            network = AutoModelForSequenceClassification.from_config(copy.deepcopy(self.config))
        for name, table in network.named_modules():
            if isinstance(table, nn.Embedding) and ("position" in name or "wpe" in name):
                # BERT counts from 0. RoBERTa and its kin count from after their padding id.
                first = 0 if table.padding_idx is None else table.padding_idx + 1
                return getattr(self.text_config, "max_position_embeddings", NO_LIMIT) - first
        return NO_LIMIT

    @property
    def reads(self) -> int:
        """How many tokens it reads in transformers' `pipeline`, with `truncation=True`."""
        return min(self.positions, int(self.tokenizer.model_max_length))

    def check(self, tokens: Tokens, source: str) -> None:
        """Refuse rows for which the tokenizer gives what the model has no weights for."""
        sizes = {"input_ids": "vocab_size", "token_type_ids": "type_vocab_size"}
        for key, column in tokens.columns.items():
            size = getattr(self.text_config, sizes.get(key, ""), 0)
            if size and (column >= size).any():
                raise InputError(
                    f"For {source}, the tokenizer of {self.name} gives {key} up to {column.max()}, "
                    f"but its {sizes[key]} is {size}. Use the tokenizer that it was trained with."
                )

    def _network(self, device: torch.device, dropout: float | None) -> tuple[Encoder, set[str]]:
        """The sequence classifier, and the names of the weights that its files lack."""
        from .speed import speed_up

        self.text_config.pad_token_id = self.tokenizer.pad_token_id
        config = copy.deepcopy(self.config)
        config.return_dict = True
        if dropout is not None:
            set_dropout(config.get_text_config(), dropout)
        how = dict(config=config, dtype=torch.float32, weights_only=True, output_loading_info=True)
        # With use_kernels, a model on a GPU would fetch code from the Hub and run it.
        network, report = self._load(_CLASSIFIER, self.folder, use_kernels=False, **how)
        speed_up(network, device)
        return Encoder(network), set(report["missing_keys"])

    def encoder(self, device: torch.device, dropout: float) -> nn.Module:
        """Φ, to be trained under new heads."""
        encoder, missing = self._network(device, dropout)
        if len(missing) > len(encoder.state_dict()) / 2:
            raise InputError(f"Most weights of {self.name} are not in its files. Get it again.")
        return encoder.without_head()

    def classifier(self, device: torch.device, dropout: float | None = None) -> Model:
        """The trained classifier, as an encoder under one head."""
        encoder, missing = self._network(device, dropout)
        if missing:
            remedy = f"Train one first, with {flag('model', self.name)}"
            raise InputError(f"{self.name} has no classifier that transformers can run. {remedy}.")
        problem = self.config.problem_type or ""
        if problem == "regression" or ("multi_label" in problem and self.classes != SIGMOID):
            raise InputError(
                f"{self.name} was trained for {problem.replace('_', ' ')}. "
                "Only models that choose one class for a row are supported."
            )
        last = encoder.network.get_submodule(encoder.last)
        head = last.weight if last.bias is None else torch.cat([last.weight, last.bias[:, None]], 1)
        if len(head) == 1:  # a sigmoid of the one logit z is a softmax of the two logits (0, z)
            head = F.pad(head, (0, 0, 1, 0))
        encoder.without_head()
        return Model(encoder if last.bias is None else _WithBias(encoder), Heads(head[None]))

    @property
    def classes(self) -> list[str]:
        names = self.config.id2label
        return [names[k] for k in range(len(names))] if len(names) > 1 else SIGMOID


class Toy:
    """The same for the toy's encoder: a random one if the name is "toy", or else a trained one."""

    width = ToyEncoder.width
    layers = 2
    positions = NO_LIMIT
    reads = 128
    tokenizer = ToyTokenizer()

    def __init__(self, name: str) -> None:
        self.name = name

    def check(self, tokens: Tokens, source: str) -> None:
        """It can read any text."""

    def encoder(self, device: torch.device, dropout: float) -> nn.Module:
        if self.name == "toy":
            return ToyEncoder(dropout)
        return self.classifier(device, dropout).encoder

    def classifier(self, device: torch.device, dropout: float | None = None) -> Model:
        encoder = ToyEncoder(dropout or 0)
        try:
            weights = load_file(Path(self.name, "model.safetensors"))
            heads = Heads(weights.pop("head")[None])
            encoder.load_state_dict(weights)
        except (SafetensorError, FileNotFoundError, KeyError, RuntimeError):
            raise InputError(f"{self.name} holds no trained model. Name a run's folder.") from None
        return Model(encoder, heads)

    @property
    def classes(self) -> list[str]:
        return list(json.loads(Path(self.name, "config.json").read_bytes())["id2label"].values())


def _in_cache(name: str) -> Path | None:
    """The folder of a model from the Hub, if its weights and its tokenizer have been downloaded."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # it is no name that the Hub could have
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    files = {path.name for path in folder.iterdir()}
    has_weights = bool(files & {"model.safetensors", "pytorch_model.bin"})
    for index in folder.glob("*.index.json"):  # a large model comes in several files
        has_weights |= files.issuperset(json.loads(index.read_bytes())["weight_map"].values())
    has_words = any(file.endswith(_LAST_OF_A_TOKENIZER) for file in files)
    return folder if has_weights and has_words else None


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide the library's reports and progress bars, then give the caller its settings back."""
    from transformers import logging

    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


class _WithBias(nn.Module):
    """An encoder with a last feature of 1, whose weight in a head is that head's bias."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.inner = encoder
        self.bottom_width = encoder.bottom_width

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return F.pad(self.inner(inputs), (0, 1), value=1.0)

    def with_bottom(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        features, bottom = self.inner.with_bottom(inputs)
        return F.pad(features, (0, 1), value=1.0), bottom


def save_classifier(model: Model, tokenizer: Any, classes: Sequence[str], folder: Path) -> None:
    """Write the encoder with its mean head (Eq. 9) as the last layer."""
    from_bias = isinstance(model.encoder, _WithBias)
    encoder: Any = model.encoder.inner if from_bias else model.encoder
    head = model.heads.mean().detach().cpu()
    if not isinstance(encoder, Encoder):  # the toy's
        folder.mkdir()
        save_file(encoder.state_dict() | {"head": head}, folder / "model.safetensors")
        config = json.dumps({"model_type": _TOY, "id2label": dict(enumerate(classes))})
        (folder / "config.json").write_text(config, encoding="utf-8")
        return

    network = encoder.network
    network.config.id2label = dict(enumerate(classes))
    network.config.label2id = {name: k for k, name in enumerate(classes)}
    network.config.problem_type = "single_label_classification"
    weights = network.state_dict()
    weights[f"{encoder.last}.weight"] = (head[:, :-1] if from_bias else head).contiguous()
    if encoder.has_bias:
        bias = head[:, -1] if from_bias else torch.zeros(len(head))
        weights[f"{encoder.last}.bias"] = bias.contiguous()
    if tokenizer.pad_token_id not in tokenizer.added_tokens_decoder:
        tokenizer = copy.deepcopy(tokenizer)
        tokenizer.pad_token = None  # or once loaded, it would cut that word out of longer ones
    with _quiet_transformers():
        network.save_pretrained(folder, state_dict=weights)
        tokenizer.save_pretrained(folder)
