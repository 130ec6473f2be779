"""What a method works with: the data as tensors, fresh models, and a record of its stages."""

import copy
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from .data import Features, Tokens, class_names, label_ids, load_splits, prepare
from .devices import by_first, fast_bfloat16, pick_device
from .encoders import load_encoder, load_tokenizer
from .environments import summary
from .evaluate import predict
from .irm import Heads, Model
from .messages import InputError, Progress, note, warn
from .options import MAX_ENVS, Options
from .pairs import Pairs
from .store import Store, read_json


class Run:
    """Reads and tokenises the data once. On its own it writes nothing to the disk.

    classes    the class names, in the order of the logits
    splits     {split: Pairs}, and `tokens` the same as Tokens
    labels     (D,) the training labels
    reference  (D, K) the reference model's logits for them, once a method has set it
    partitions {n: membership (D, n)}, as they are found
    stages     a dict for each finished stage, and `logits` its {split: logits}
    """

    def __init__(self, options: Options, splits: dict[str, Pairs] | None = None) -> None:
        o = self.options = options
        self.device = pick_device(o.device)
        faster = o.precision == "auto" and o.model != "toy" and fast_bfloat16(self.device)
        self.mixed = faster or o.precision == "bfloat16"
        self.tokenizer = load_tokenizer(o.model, o.max_length)
        splits = splits or load_splits(o)
        self.classes = class_names(o, splits["train"])
        _need_two_classes(splits["train"])
        self.splits = prepare(splits, self.classes, o)
        if o.stratifier == "domain":
            self.splits["train"] = with_genre(self.splits["train"])
        self.labels = label_ids(self.splits["train"], self.classes)
        self._check()
        self.tokens = {k: Tokens(v, self.tokenizer, o.max_length) for k, v in self.splits.items()}
        self.data = {k: {"rows": len(v), "sha256": v.sha256()} for k, v in self.splits.items()}
        self._introduce()
        self._start()

    def _start(self) -> None:
        self.store = Store()
        self.reference = torch.empty(0, len(self.classes))
        self.partitions: dict[int, Tensor] = {}
        self.stages: list[dict[str, Any]] = []
        self.logits: dict[str, dict[str, Tensor]] = {}
        self.last_weights: dict[str, Tensor] | None = None  # if --select put others in their place
        self.work = 0.0  # training rows through the encoder; a pass without gradients counts 1/3
        self.passes = 0.0  # the method's cost in naive runs, until the time has been announced
        self.borrowed = by_first(self._borrow) if self.options.partitions else {}

    def fork(self, options: Options) -> "Run":
        """A new run on the same data and tokenizer, with other options for the method."""
        run = copy.copy(self)
        run.options = options
        run._check()
        run._start()
        return run

    @property
    def ood(self) -> str | None:
        """The main out-of-distribution split."""
        return "planted" if self.options.plant else next(iter(list(self.splits)[2:]), None)

    @property
    def scoring_batch(self) -> int:
        """The rows in a batch without gradients. It shrinks with --accumulate, as memory does."""
        return max(2 * self.options.batch_size // self.options.accumulate, 1)

    @property
    def naive_rows(self) -> float:
        """A naive run's work in training rows, for estimates of time. A scored row counts half."""
        scored = sum(map(len, self.splits.values())) - len(self.labels)
        return self.options.epochs * len(self.labels) + scored / 2

    @property
    def borrowed_digest(self) -> dict[str, Any]:
        """What identifies the partitions from --partitions, in the manner of `data`."""
        content = save({str(n): m.contiguous() for n, m in self.borrowed.items()})
        return {"--partitions": {"sha256": sha256(content).hexdigest()}} if self.borrowed else {}

    def new_model(self, heads: int = 1) -> Model:
        """The encoder as it was before any fine-tuning, under new heads."""
        o = self.options
        torch.manual_seed(o.seed)
        encoder = load_encoder(o.model, o.dropout, self.device)
        weight = 0.02 * torch.randn(heads, len(self.classes), encoder.width)
        if o.head_init == "mean":
            weight = weight[:1].expand_as(weight)
        return Model(encoder, Heads(weight)).to(self.device)

    def unselected(self, model: Model) -> Model:
        """The model just trained as it was at its last step, whatever --select chose."""
        if self.last_weights:
            model = self.new_model()
            model.load_state_dict(self.last_weights)
        return model

    def outputs(
        self, stage: str, module: nn.Module, split: str = "train", inputs: Tokens | None = None
    ) -> Tensor:
        """What the module, as `stage` left it, gives for a split. An interrupted pass resumes.

        Only the training rows go in mixed precision: scores are those of the exported model.
        """
        inputs, table = inputs or self.tokens[split], None
        kind = "logits" if isinstance(module, Model) else "features"
        mixed = self.mixed and split == "train"
        parts = inputs.lengths.argsort(stable=True).split(4096)
        progress = Progress(f"{stage}: {kind} of {split}", len(parts))
        for i, rows in enumerate(parts):
            name = f"{stage}.{kind}.{list(self.splits).index(split)}.{i}"
            if (part := self.store.load(name)) is None:
                part = predict(module, inputs, rows, self.scoring_batch, mixed)
                self.store.save(name, part)
            if table is None:
                table = self.store.table(len(inputs.lengths), part.shape[1])
            table[rows] = part
            progress.update(i + 1)
        self.work += len(inputs.lengths) / 3 * (split == "train")
        assert table is not None
        return table

    def features(self, stage: str, model: Model) -> dict[str, Features]:
        """Φ(X) for every split, computed once."""
        return {k: Features(self.outputs(stage, model.encoder, k)) for k in self.splits}

    def partition(self, n: int, find: Callable[[], Tensor]) -> Tensor:
        """Keep and describe the membership that `find` gives, or the one from --partitions."""
        if n in self.borrowed:
            membership = self.borrowed[n]
        else:
            membership = self.store.remember(f"partition-{n}", lambda: by_first(find))
        self.partitions[n] = membership
        if membership.shape[1] < n:
            warn(f"only {membership.shape[1]} of {n} environments have rows. The rest are dropped.")
        if (smallest := float(membership.mean(0).min())) < 0.01:
            warn(
                f"the smallest of {n} environments has {smallest:.2%} of the rows, and weighs as "
                "much as any other. Fewer --stratify-steps or --envs keep it larger."
            )
        note(summary(self.splits["train"], membership.argmax(1), self.reference, self.labels))
        return membership

    def _borrow(self) -> dict[int, Tensor]:
        folder = Path(self.options.partitions or "")
        partitions = read_partitions(folder)
        if read_json(folder / "run.json", "data")["data"].get("train") != self.data["train"]:
            raise InputError(
                f"The partitions in {folder} are of other training rows. Use that run's data, "
                "--seed, --max-train and --plant, or leave out --partitions."
            )
        if missing := set(self.options.envs) - set(partitions):
            raise InputError(f"{folder} has no partition into {min(missing)}. Change --envs.")
        return partitions

    def _check(self) -> None:
        o, train = self.options, self.splits["train"]
        _need_two_classes(train)
        if o.method == "bai" and max(o.envs) > len(train):
            raise InputError(f"--envs {max(o.envs)} is more than the {len(train)} training rows.")
        if o.select == "ood" and not self.ood:
            raise InputError("--select ood needs an out-of-distribution split. Give --ood FILE.")
        for pairs in self.splits.values():
            if (pairs.text_b is None) != (train.text_b is None):
                raise InputError(
                    f"Of {train.source} and {pairs.source}, one has pairs and one single texts. "
                    "Name the columns with --text-a and --text-b."
                )
        if o.stratifier == "overlap" and train.text_b is None:
            raise InputError("--stratifier overlap needs pairs of texts. Choose another.")

    def _introduce(self) -> None:
        """Say what there is, and what could make a score mislead."""
        seen = {hash(row[:2]) for row in self.splits["train"].rows()}
        for name, pairs in self.splits.items():
            line = f"{name}: {len(pairs):,} rows"
            if cut := self.tokens[name].truncated:
                line += f", {cut:,} truncated to {self.options.max_length} tokens (--max-length)"
            if name != "train" and (shared := sum(hash(row[:2]) in seen for row in pairs.rows())):
                line += f", {shared:,} shared with train"
            note(line)


def _need_two_classes(train: Pairs) -> None:
    if len(set(train.labels)) < 2:
        raise InputError(
            f"{train.source}: the training rows have only one class. Check --label and --max-train."
        )


def with_genre(pairs: Pairs) -> Pairs:
    """The rows that have a genre."""
    genres = pairs.extra.get("genre", [])
    if not 0 < len(set(genres) - {""}) <= MAX_ENVS:
        raise InputError(
            f"{pairs.source}: --stratifier domain needs a column named genre, with 1 to "
            f"{MAX_ENVS} different values. Add one, or choose another stratifier."
        )
    if "" not in genres:
        return pairs
    note(f"Leaving out {genres.count(''):,} training rows that have no genre.")
    return pairs.take([i for i, genre in enumerate(genres) if genre])


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Name the folder of a finished run.") from None
    except SafetensorError:
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None


def read_partitions(folder: Path) -> dict[int, Tensor]:
    return {int(n): m for n, m in read_tensors(folder / "partitions.safetensors").items()}
