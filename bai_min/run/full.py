"""The full Run: a BasicRun that checks its data, keeps a record, and can stop and resume."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from ..data import Batch, InputError, Pairs, Tokens, label_ids
from ..irm import Heads, Model
from ..output.messages import note
from ..reader.tasks import match_label
from ..shortcuts.environment_report import summary
from ..shortcuts.interventions import terms_of
from ..train import BasicRun, Loss, Stage
from ._checks import _check_classes, _check_options, _introduce_splits, _warn_of_poor_partition
from ._duration import _announce_time, _warn_if_slow
from ._setup import _check_setup
from .classifier import Classifier
from .devices import by_first, my_share, parallel, pick_device, reusing_memory, seed_step
from .encoders import (
    _freeze_word_embeddings,
    is_fine_tuned,
    is_toy,
    load_encoder,
    load_for_repair,
    load_tokenizer,
    width_of,
)
from .folder import Store, digest, file_digest, read_json, read_partitions
from .options import Options
from .passes import one_pass
from .precision import autocast, half_type, loss_scale, unscaling
from .splits import class_names, load_splits, prepare, task_classes
from .stratifiers import environment_names, stratified, with_genre
from .watcher import Watcher

_SLOW_TO_SCORE = 384  # a model's width. A narrower one scores in seconds, even in float32.
_VERY_MANY_ROWS = 200_000  # from here on, Eq. 5 spends more time on getting memory than on sums


class Run(BasicRun):
    """Reads and tokenises the data once. Only a `fork` that is given a store writes to the disk.

    Beside what a BasicRun has, it keeps a record of its stages:

        stages   a dict for each finished stage, with its time and accuracies
        logits   {stage: {split: logits}}
        losses   {stage: {step: the training loss}}
    """

    options: Options

    def __init__(self, options: Options, splits: dict[str, Pairs] | None = None) -> None:
        self.options = options
        device = pick_device(options.device)
        too_small_to_gain = options.precision == "auto" and is_toy(options.model)
        self.half = None if too_small_to_gain else half_type(options.precision, device)
        self.mixed = self.half is not None
        self.tokenizer = load_tokenizer(options.model, options.max_length)

        if options.repair:
            splits, classes = self._rows_for_repair(splits)
        else:
            splits, classes = self._rows_for_fresh_model(splits)
        if options.stratifier == "domain":
            splits["train"] = with_genre(splits["train"])
        _check_options(options, splits)

        # A BasicRun takes the device's name literally, and sorts the classes. We know better.
        super().__init__(splits, replace(options, device=str(device)), self.tokenizer)
        self.options = options
        self.classes = classes
        self.labels = label_ids(splits["train"], classes)
        self.data = self._fingerprints()
        _introduce_splits(self.splits, self.tokens, options)
        if not options.repair and is_fine_tuned(options.model) and options.preset != "laptop":
            note(
                f"{options.model} is a trained classifier, and its head is replaced. "
                "--repair keeps it."
            )
        self._start()

    def _rows_for_fresh_model(
        self, splits: dict[str, Pairs] | None
    ) -> tuple[dict[str, Pairs], tuple[str, ...]]:
        """The run's splits, and its classes: those of the task or of the training rows."""
        splits = splits or load_splits(self.options)
        classes = class_names(self.options, splits["train"])
        self.exported_classes = classes
        _check_classes(splits["train"])
        return prepare(splits, classes, self.options), classes

    def _rows_for_repair(
        self, splits: dict[str, Pairs] | None
    ) -> tuple[dict[str, Pairs], tuple[str, ...]]:
        """The run's splits, and its classes: the model's, in its order and the data's spelling."""
        options = self.options
        assert options.repair
        model = Classifier(options.repair, task_classes(options), options.model_labels, "cpu")
        splits = splits or load_splits(options, known=model.classes)
        spellings = class_names(options, splits["train"])
        classes = tuple(match_label(name, spellings) or name for name in model.classes)
        self.exported_classes = tuple(options.model_labels or model.own_names)
        _check_classes(splits["train"])
        prepared = prepare(splits, classes, options)
        _check_setup(model, prepared["train"])  # dev may be too small to tell
        if "dev" not in splits:
            model.check_unseen(prepared["dev"])
        return prepared, classes

    def _fingerprints(self) -> dict[str, dict[str, Any]]:
        """What identifies the run's inputs, so that it cannot be resumed on others."""
        data: dict[str, dict[str, Any]] = {}
        for name, pairs in self.splits.items():
            data[name] = {"rows": len(pairs), "sha256": pairs.sha256()}
            if "group" in pairs.extra:
                data[name]["groups"] = digest(pairs.extra["group"])
        weight_files = sorted(Path(self.options.model).glob("*.safetensors"))
        if self.options.repair and weight_files:
            data["--repair"] = {"sha256": digest(*map(file_digest, weight_files))}
        return data | _terms_in_use(self.options)

    def _start(self, store: Store | None = None, cost: float | None = None) -> None:
        """Begin with an empty record."""
        self.store = store or Store()
        self.passes = cost or 0.0  # the method's cost in naive runs, until its time is announced
        self.work = 0.0  # training rows through the encoder; a pass without gradients counts 1/3
        self.reference = torch.empty(0, len(self.classes))
        self.partitions = {}
        self.borrowed = by_first(self._borrow) if self.options.partitions else {}
        self.stages: list[dict[str, Any]] = []
        self.logits: dict[str, dict[str, Tensor]] = {}
        self.losses: dict[str, dict[int, float]] = {}
        # The latest stage's weights at its last step, if --select put others in their place.
        self.last_weights: dict[str, Tensor] | None = None
        # What `adjust` measured of each shortcut that it removed, for the verdict.
        self._removed: dict[str, dict[str, Any]] = {}
        self._ranking: dict[str, dict[str, Any]] = {}

    def fork(
        self, options: Options, store: Store | None = None, cost: float | None = None
    ) -> "Run":
        """A new run on the same data and tokenizer, with other options for the method.

        Given the method's `cost` in naive runs, it says how long it will take.
        """
        _check_options(options, self.splits)
        run = copy.copy(self)
        run.options = options
        run._start(store, cost)
        return run

    @property
    def ood(self) -> str | None:
        """The main out-of-distribution split: the first after train and dev."""
        if self.options.plant:
            return "planted"
        others = list(self.splits)[2:]
        return others[0] if others else None

    @property
    def scoring_batch(self) -> int:
        """The rows in a batch without gradients. It shrinks with --accumulate, as memory does."""
        return max(2 * self.options.batch_size // self.options.accumulate, 1)

    @property
    def _scoring_half(self) -> torch.dtype | None:
        """The half precision to score in, where scoring would otherwise be most of the run."""
        is_short = self.options.repair or self.options.preset == "laptop"
        if is_short and width_of(self.options.model) >= _SLOW_TO_SCORE:
            return self.half
        return None

    @property
    def naive_rows(self) -> float:
        """A naive run's work in training rows, for estimates of time. A scored row counts half."""
        scored_rows = sum(len(pairs) for name, pairs in self.splits.items() if name != "train")
        return self.steps * self.options.batch_size + scored_rows / 2

    @property
    def steps(self) -> int:
        """The steps of a stage that trains on every row."""
        if self.options.steps is not None:
            return self.options.steps
        steps_per_epoch = math.ceil(len(self.labels) / self.options.batch_size)
        return self.options.epochs * steps_per_epoch

    @property
    def borrowed_digest(self) -> dict[str, Any]:
        """What identifies the partitions from --partitions, in the manner of `data`."""
        if not self.borrowed:
            return {}
        content = save({str(n): membership.contiguous() for n, membership in self.borrowed.items()})
        return {"--partitions": {"sha256": sha256(content).hexdigest()}}

    # Fresh models

    def new_encoder(self) -> nn.Module:
        if self.encoder is not None:
            return super().new_encoder()
        return load_encoder(self.options.model, self.options.dropout, self.device)

    def new_model(self, heads: int = 1) -> Model:
        options = self.options
        if options.repair:
            torch.manual_seed(options.seed)
            encoder, head = load_for_repair(options.model, options.dropout, self.device)
            model = Model(encoder, Heads(head.repeat(heads, 1, 1))).to(self.device)
        else:
            model = super().new_model(heads)
        if options.preset == "laptop":
            _freeze_word_embeddings(model)
        return model

    # The hooks of the training loop

    def watch(self, stage: Stage, batches: Iterator[Tensor]) -> Iterator[tuple[int, Tensor]]:
        if self.options.repair and stage.name == "reference":
            # In a repair, the reference is the model as it was given: scored once, never trained.
            if stage.name in self.logits:
                return
            stage.steps = 0
            batches = iter(())
        if self.passes and not self.stages:
            _warn_if_slow(self, stage.model)

        watcher = Watcher(self, **vars(stage))
        steps_done = watcher.resume()
        with unscaling(stage.optimizer) if self.half == torch.float16 else nullcontext():
            for step, rows in islice(enumerate(batches), steps_done, None):
                seed_step(self.options.seed, step, self.device)  # the same dropout on resuming
                yield step, rows  # the loop takes its step here
                watcher.after_step()
                seconds_a_step = watcher.seconds_a_step()
                if self.passes and seconds_a_step:
                    _announce_time(self, seconds_a_step)
                    self.passes = 0.0
        watcher.finish()

        self.last_weights = watcher.state.get("last")
        vars(stage.model)["_last_weights"] = self.last_weights  # they live as long as their model
        trains_encoder = len(list(stage.model.encoder.parameters())) > 0
        if trains_encoder:
            self.work += stage.steps * self.options.batch_size

    def parts(self, rows: Tensor) -> list[tuple[Tensor, float]]:
        num_parts = self.options.accumulate
        return [my_share(rows, part, num_parts) for part in range(num_parts)]

    def objective(self, stage: Stage, loss: Loss) -> Callable[[Batch], Tensor]:
        shared_loss = parallel(stage.model, loss)  # its gradients are averaged over the processes

        def objective(batch: Batch) -> Tensor:
            with autocast(self.device, self.half):
                value = shared_loss(batch)
            if self.half == torch.float16:
                value.register_hook(lambda grad: grad * loss_scale(stage.optimizer))
            return value

        return objective

    def last_state(self, model: Model) -> dict[str, Tensor]:
        """The model's weights and buffers at its last step, whatever --select chose."""
        return getattr(model, "_last_weights", None) or model.state_dict()

    def at_last_step(self, model: Model) -> Model:
        last_weights = getattr(model, "_last_weights", None)
        if last_weights is None:
            return model
        model = copy.deepcopy(model)
        model.load_state_dict(last_weights)
        return model

    unselected = at_last_step  # its name in the first release

    # Passes without gradients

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
        if split == "train":
            self.work += len(self.labels) / 3
        return one_pass(
            module,
            inputs or self.tokens[split],
            self.scoring_batch,
            f"{stage}: {kind} of {split}",
            half=self.half if split == "train" else None,
            store=self.store,
            name=f"{stage}.{kind}.{list(self.splits).index(split)}",
        )

    # Environments

    def environments(self, n: int, solve: Callable[[], Tensor]) -> Tensor:
        if self.options.stratifier == "auto":
            return self.partition(n, solve)

        def split_another_way() -> Tensor:
            return stratified(self.options, n, self.splits["train"], self.reference, self.labels)

        return self.partition(n, split_another_way)

    def partition(self, n: int, find: Callable[[], Tensor]) -> Tensor:
        """Keep and describe the membership that `find` gives, or the one from --partitions."""
        if n in self.borrowed:
            membership = self.borrowed[n]
        else:
            with reusing_memory() if len(self.labels) >= _VERY_MANY_ROWS else nullcontext():
                membership = self.store.remember(f"partition-{n}", lambda: by_first(find))
        self.partitions[n] = membership

        train = self.splits["train"]
        names = [] if self.borrowed else environment_names(self.options, train)
        _warn_of_poor_partition(membership, n, names, self.labels, self.options)
        note(summary(train, membership.argmax(dim=1), self.reference, self.labels, names))
        return membership

    def _borrow(self) -> dict[int, Tensor]:
        """The memberships of the finished run that --partitions names."""
        folder = Path(self.options.partitions or "")
        partitions = read_partitions(folder)
        their_rows = read_json(folder / "run.json", "data")["data"].get("train", {})
        if their_rows.get("sha256") != self.data["train"]["sha256"]:
            raise InputError(
                f"The partitions in {folder} are of other training rows. Use that run's data, "
                "--seed, --edition, --max-train and --plant, or leave out --partitions."
            )
        missing = set(self.options.envs) - set(partitions)
        if missing:
            raise InputError(f"{folder} has no partition into {min(missing)}. Change --envs.")
        return partitions


def _terms_in_use(options: Options) -> dict[str, dict[str, Any]]:
    """The terms of each `words:` shortcut, in the manner of `Run.data`. Their file may change."""
    names = [name for name in options.shortcut if name.startswith("words:")]
    return {name: {"terms": terms_of(name)} for name in names}
