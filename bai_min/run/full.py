"""The full Run: a BasicRun whose rows, encoder and environments come from the options."""

import copy
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from ..data import InputError, Pairs
from ..irm import Encoder
from ..output.messages import flag, note
from ..train import BasicRun
from .classifier import Classifier, spelled_as
from .encoders import SIGMOID, Pretrained, Toy, open_model
from .folder import digest, file_digest, read_json, read_partitions
from .options import Options
from .splits import prepare, read_rows, task_classes
from .stratifiers import stratified, with_genre

_MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model")  # weights, config, tokenizer


class Run(BasicRun):
    """Reads and tokenises the rows once. `data` is a table or several, in place of the options'."""

    options: Options

    def __init__(self, options: Options, data: Any = None) -> None:
        given = None  # the classifier to repair
        if options.repair:
            given = Classifier.load(options.repair, "cpu")
            self.exported_classes = list(options.model_labels or given.files.classes)
            given = given.named(task_classes(options), options.model_labels)
        self.files = given.files if given else open_model(options.model)
        _check_model(self.files, options)
        known = given.reading if given else None
        all_rows, self.reading = read_rows(options, data, known)
        if "train" not in all_rows:
            raise InputError(f'The data needs a split named "train". It has {list(all_rows)}.')
        classes = self.reading["classes"]
        if given:  # the model's order, in the rows' spelling
            in_rows = sorted(set(all_rows["train"].labels))
            classes = [next(iter(spelled_as([name], in_rows)), name) for name in given.classes]
        else:
            self.exported_classes = classes
        splits = prepare(all_rows, classes, options)
        if options.stratifier == "domain":
            splits["train"] = with_genre(splits["train"])
        _check_rows(splits)

        encoder = partial(_new_encoder, self.files, options)
        super().__init__(splits, options, self.files.tokenizer, encoder, classes)
        self.stratifier = stratified
        for name, tokens in self.tokens.items():
            self.files.check(tokens, splits[name].source or name)
        if given:
            if given.files.classes == SIGMOID:
                raise InputError(f"{given.name} has one logit. A repair needs one for each class.")
            given.check_order(splits["train"], named_by_user=bool(options.model_labels))
            self.head = given.module.heads.mean().detach()  # type: ignore[union-attr, operator]
        self.borrowed = self._borrow()
        self._introduce(all_rows)

    def fork(self, options: Options, folder: Path | None = None) -> "Run":
        """A new run on the same rows and encoder, with other options for the method."""
        run = copy.copy(self)
        run.start(options, folder)
        run.encoder = partial(_new_encoder, self.files, options)
        run.borrowed = run._borrow()
        return run

    def fingerprints(self) -> dict[str, dict[str, Any]]:
        """What identifies the run's inputs, so that it cannot be resumed on others."""
        options = self.options
        data: dict[str, dict[str, Any]] = {}
        for name, pairs in self.splits.items():
            data[name] = {"rows": len(pairs), "sha256": pairs.sha256()}
            for column in sorted({"group", "genre"} & set(pairs.extra)):
                data[name][f"{column}s"] = digest(pairs.extra[column])
        if Path(options.model).is_dir():
            files = sorted(p for p in Path(options.model).iterdir() if p.suffix in _MODEL_FILES)
            digests = {path: file_digest(path) for path in files}
            weights = [digests[path] for path in files if path.suffix == ".safetensors"]
            name = "--repair" if options.repair else "--model"
            data[name] = {"sha256": digest(*weights), "files": digest(*digests.values())}
        if self.borrowed:
            content = save({str(n): m.contiguous() for n, m in self.borrowed.items()})
            data["--partitions"] = {"sha256": sha256(content).hexdigest()}
        for name in options.shortcut:
            if name.startswith("words:"):
                from ..shortcuts.terms import terms_of  # only `adjust` needs this file

                data[name] = {"terms": terms_of(name)}
        return data

    def _borrow(self) -> dict[int, Tensor]:
        """The memberships of the finished run that --partitions names."""
        if not self.options.partitions:
            return {}
        folder = Path(self.options.partitions)
        partitions = read_partitions(folder)
        their_rows = read_json(folder / "run.json", "data")["data"].get("train", {})
        if their_rows.get("sha256") != self.splits["train"].sha256():
            raise InputError(
                f"The partitions in {folder} are of other training rows. Use that run's data, "
                f"seed and sample, or leave out {flag('partitions')}."
            )
        missing = set(self.options.envs) - set(partitions)
        if missing:
            raise InputError(
                f"{folder} has no partition into {min(missing)}. Change {flag('envs')}."
            )
        return partitions

    def _introduce(self, all_rows: dict[str, Pairs]) -> None:
        """Say how many rows each split has, of how many, and how many are cut short."""
        parts = []
        for name, pairs in self.splits.items():
            part = f"{name} {len(pairs):,}"
            if len(pairs) == (self.options.max_train if name == "train" else self.options.max_eval):
                part += f" (a sample of {len(all_rows[name]):,})" if name in all_rows else ""
            full = int((self.tokens[name].lengths == self.options.max_length).sum())
            if full:
                part += f" ({full:,} reach the limit of {self.options.max_length} tokens)"
            parts.append(part)
        note(f"Rows: {', '.join(parts)}.")


def _new_encoder(files: Pretrained | Toy, options: Options) -> nn.Module:
    device = torch.device(options.device)
    if options.repair:
        encoder = files.classifier(device, options.dropout).encoder
    else:
        encoder = files.encoder(device, options.dropout)
    for module in encoder.modules():
        if isinstance(module, Encoder) and options.frozen_layers is not None:
            _freeze(module, options.frozen_layers)
    return encoder


def _freeze(encoder: Encoder, layers: int) -> None:
    """Word embeddings are half of a small model's weights, and a short run hardly moves them."""
    encoder.network.get_input_embeddings().requires_grad_(False)
    if layers > 0 and encoder.layers():
        # With all that lies below them frozen too, the backward pass can stop at these layers.
        *_, highest = encoder.layers()[:layers].parameters()
        for weight in encoder.parameters():
            weight.requires_grad_(False)
            if weight is highest:
                break


def _check_model(files: Pretrained | Toy, options: Options) -> None:
    # The last layer finishes only the first token, so it has no mean token to read.
    most = dict(
        max_length=files.positions, frozen_layers=files.layers, reference_layer=files.layers - 1
    )
    for name, limit in most.items():
        if (getattr(options, name) or 0) > limit:
            raise InputError(f"With {options.model}, give {flag(name, limit)} or less.")


def _check_rows(splits: dict[str, Pairs]) -> None:
    train = splits["train"]
    if len(set(train.labels)) < 2:
        problem = f"the {len(train):,} rows to train on have fewer than two classes"
        raise InputError(f"{train.source}: {problem}. Give more rows.")
    for pairs in splits.values():
        if (pairs.text_b is None) != (train.text_b is None):
            raise InputError(
                f"Of {train.source} and {pairs.source}, one has pairs and one single texts. "
                "Give both the same columns."
            )
