"""The full Run: a BasicRun that checks its data, keeps a record, and can stop and resume."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from safetensors.torch import save
from torch import Tensor, nn

from ..data import Batch, InputError, Pairs, Tokens, label_ids
from ..irm import Heads, Model
from ..output.messages import duration, note, warn
from ..reader.tasks import match_label
from ..shortcuts.environment_report import summary
from ..train import BasicRun, Loss, Stage
from .classifier import Classifier
from .devices import by_first, my_share, parallel, pick_device, reusing_memory, seed_step
from .encoders import is_fine_tuned, is_toy, load_encoder, load_for_repair, load_tokenizer
from .folder import Store, digest, file_digest, read_json, read_partitions
from .options import MAX_ENVS, Options
from .passes import one_pass
from .precision import autocast, half_type, loss_scale, unscaling
from .splits import class_names, load_splits, prepare, task_classes
from .stratifiers import environment_names, label_told, stratified, with_genre
from .watcher import Watcher


class Run(BasicRun):
    """Reads and tokenises the data once. Only a `fork` that is given a store writes to the disk.

    Beside what a BasicRun has: `stages`, a dict for each finished stage; `logits`, each one's
    {split: logits}; and `losses`, each one's training loss at every step.
    """

    options: Options

    def __init__(self, options: Options, splits: dict[str, Pairs] | None = None) -> None:
        o = self.options = options
        self.device = pick_device(o.device)
        too_small_to_gain = o.precision == "auto" and is_toy(o.model)
        self.half = None if too_small_to_gain else half_type(o.precision, self.device)
        self.mixed = self.half is not None
        self.tokenizer = load_tokenizer(o.model, o.max_length)
        if o.repair:  # the classes are the model's, in its own order
            given = Classifier(o.repair, task_classes(o), o.model_labels, "cpu")
            splits = splits or load_splits(o, known=given.classes)
            spelled = class_names(o, splits["train"])
            self.classes = tuple(match_label(name, spelled) or name for name in given.classes)
            self.exported_classes = tuple(o.model_labels or given.own_names)
        else:
            splits = splits or load_splits(o)
            self.classes = self.exported_classes = class_names(o, splits["train"])
        _need_two_classes(splits["train"])
        self.splits = prepare(splits, self.classes, o)
        if o.repair and "dev" not in splits:
            given.check_unseen(self.splits["dev"])
        if o.stratifier == "domain":
            self.splits["train"] = with_genre(self.splits["train"])
        self.labels = label_ids(self.splits["train"], self.classes)
        self._check()
        self.tokens = {k: Tokens(v, self.tokenizer, o.max_length) for k, v in self.splits.items()}
        self.data: dict[str, dict[str, Any]] = {
            k: {"rows": len(v), "sha256": v.sha256()} for k, v in self.splits.items()
        }
        for name, pairs in self.splits.items():
            if "group" in pairs.extra:
                self.data[name]["groups"] = digest(pairs.extra["group"])
        if o.repair and (weights := sorted(Path(o.model).glob("*.safetensors"))):
            self.data["--repair"] = {"sha256": digest(*map(file_digest, weights))}
        self._introduce()
        self._start()

    def _start(self, store: Store | None = None, cost: float | None = None) -> None:
        self.store, self._cost_to_announce = store or Store(), cost
        self.reference = torch.empty(0, len(self.classes))
        self.partitions = {}
        self.stages: list[dict[str, Any]] = []
        self.logits: dict[str, dict[str, Tensor]] = {}
        self.losses: dict[str, dict[int, float]] = {}
        self._last: WeakKeyDictionary[Model, dict[str, Tensor] | None] = WeakKeyDictionary()
        self.work = 0.0  # training rows through the encoder; a pass without gradients counts 1/3
        self.borrowed = by_first(self._borrow) if self.options.partitions else {}

    def fork(
        self, options: Options, store: Store | None = None, cost: float | None = None
    ) -> "Run":
        """A new run on the same data and tokenizer, with other options for the method.

        Given the method's `cost` in naive runs, it says how long it will take.
        """
        run = copy.copy(self)
        run.options = options
        run._check()
        run._start(store, cost)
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
        return self.steps * self.options.batch_size + scored / 2

    @property
    def steps(self) -> int:
        """Of a stage that trains on every row."""
        o = self.options
        return o.steps or o.epochs * math.ceil(len(self.labels) / o.batch_size)

    @property
    def borrowed_digest(self) -> dict[str, Any]:
        """What identifies the partitions from --partitions, in the manner of `data`."""
        content = save({str(n): m.contiguous() for n, m in self.borrowed.items()})
        return {"--partitions": {"sha256": sha256(content).hexdigest()}} if self.borrowed else {}

    def new_encoder(self) -> nn.Module:
        return load_encoder(self.options.model, self.options.dropout, self.device)

    def new_model(self, heads: int = 1) -> Model:
        o = self.options
        if not o.repair:
            return super().new_model(heads)
        torch.manual_seed(o.seed)
        encoder, head = load_for_repair(o.model, o.dropout, self.device)
        return Model(encoder, Heads(head.repeat(heads, 1, 1))).to(self.device)

    def watch(self, stage: Stage, batches: Iterator[Tensor]) -> Iterator[tuple[int, Tensor]]:
        if self.options.repair and stage.name == "reference":  # the model as it was given
            if stage.name in self.logits:
                return
            stage.steps, batches = 0, iter(())
        watcher = Watcher(self, **vars(stage))
        with unscaling(stage.optimizer) if self.half == torch.float16 else nullcontext():
            for step, rows in islice(enumerate(batches), watcher.resume(), None):
                seed_step(self.options.seed, step, self.device)  # the same dropout on resuming
                yield step, rows
                watcher.after_step()
                if self._cost_to_announce and (seconds := watcher.seconds_a_step()):
                    self._announce(self._cost_to_announce * seconds)
        watcher.finish()
        self._last[stage.model] = watcher.state.get("last")
        if list(stage.model.encoder.parameters()):
            self.work += stage.steps * self.options.batch_size

    def _announce(self, seconds_a_step: float) -> None:
        total, advice = self.naive_rows / self.options.batch_size * seconds_a_step, ""
        if total > 2 * 3600 and self.device.type == "cpu":
            advice = " On a CPU, --preset small and --max-train take minutes."
        note(f"The whole run should take about {duration(total)} on {self.device}.{advice}")
        self._cost_to_announce = None

    def parts(self, rows: Tensor) -> list[tuple[Tensor, float]]:
        return [my_share(rows, i, self.options.accumulate) for i in range(self.options.accumulate)]

    def objective(self, stage: Stage, loss: Loss) -> Callable[[Batch], Tensor]:
        in_step = parallel(stage.model, loss)

        def objective(batch: Batch) -> Tensor:
            with autocast(self.device, self.half):
                value = in_step(batch)
            if self.half == torch.float16:
                value.register_hook(lambda grad: grad * loss_scale(stage.optimizer))
            return value

        return objective

    def last_state(self, model: Model) -> dict[str, Tensor]:
        """The model's weights and buffers at its last step, whatever --select chose."""
        return self._last.get(model) or model.state_dict()

    def at_last_step(self, model: Model) -> Model:
        if weights := self._last.get(model):
            model = copy.deepcopy(model)
            model.load_state_dict(weights)
        return model

    unselected = at_last_step

    def predict(self, module: nn.Module, rows: Tensor) -> Tensor:
        """The module's outputs for a few training rows."""
        self.work += len(rows) / 3
        inputs = self.tokens["train"]
        return one_pass(module, inputs, self.scoring_batch, "rows", rows=rows, half=self.half)

    def outputs(
        self, stage: str, module: nn.Module, split: str = "train", inputs: Tokens | None = None
    ) -> Tensor:
        """What the module, as `stage` left it, gives for a split. An interrupted pass resumes.

        Only the training rows go in mixed precision: scores are those of the exported model.
        """
        kind = "logits" if isinstance(module, Model) else "features"
        self.work += len(self.labels) / 3 * (split == "train")
        return one_pass(
            module,
            inputs or self.tokens[split],
            self.scoring_batch,
            f"{stage}: {kind} of {split}",
            half=self.half if split == "train" else None,
            store=self.store,
            name=f"{stage}.{kind}.{list(self.splits).index(split)}",
        )

    def environments(self, n: int, solve: Callable[[], Tensor]) -> Tensor:
        o, pairs = self.options, self.splits["train"]
        if o.stratifier == "auto":
            return self.partition(n, solve)
        return self.partition(n, lambda: stratified(o, n, pairs, self.reference, self.labels))

    def partition(self, n: int, find: Callable[[], Tensor]) -> Tensor:
        """Keep and describe the membership that `find` gives, or the one from --partitions."""
        if n in self.borrowed:
            membership = self.borrowed[n]
        else:
            with reusing_memory():
                membership = self.store.remember(f"partition-{n}", lambda: by_first(find))
        self.partitions[n] = membership
        names = [] if self.borrowed else environment_names(self.options, self.splits["train"])
        if membership.shape[1] < n and not names:
            warn(f"only {membership.shape[1]} of {n} environments have rows. The rest are dropped.")
        if (
            self.options.stratifier == "auto"
            and (told := label_told(membership, self.labels)) > 0.25
        ):
            warn(
                f"the {n} environments split by label (they tell {told:.0%} of it), so each head "
                "can answer without the text, and the model may end with one class. "
                "--stratifier by-class prevents that."
            )
        if (smallest := float(membership.mean(0).min())) < 0.01:
            warn(
                f"the smallest of {n} environments has {smallest:.2%} of the rows, and weighs as "
                "much as any other. Fewer --stratify-steps or --envs keep it larger."
            )
        note(
            summary(self.splits["train"], membership.argmax(1), self.reference, self.labels, names)
        )
        return membership

    def _borrow(self) -> dict[int, Tensor]:
        folder = Path(self.options.partitions or "")
        partitions = read_partitions(folder)
        theirs = read_json(folder / "run.json", "data")["data"].get("train", {})
        if theirs.get("sha256") != self.data["train"]["sha256"]:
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
        if o.select == "worst-group" and "group" not in self.splits["dev"].extra:
            raise InputError("--select worst-group needs groups in dev. Give --group COLUMN.")
        if o.stratifier == "group" and not 0 < len(environment_names(o, train)) <= MAX_ENVS:
            raise InputError(f"--stratifier group needs --group, with up to {MAX_ENVS} values.")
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
        if not self.options.repair and is_fine_tuned(model := self.options.model):
            note(f"{model} is a trained classifier, and its head is replaced. --repair keeps it.")


def _need_two_classes(train: Pairs) -> None:
    if len(set(train.labels)) < 2:
        raise InputError(
            f"{train.source}: the training rows have only one class. Check --label and --max-train."
        )
