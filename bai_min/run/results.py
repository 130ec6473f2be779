"""A finished run: its scores and tensors, in memory or in its folder."""

import copy
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor, nn

from ..data import InputError, Pairs, Tokens
from ..evaluate import answers, matching_offsets, predict, score
from ..irm import Model
from ..output import plots
from ..output.files import atomic_write, move, write_text
from ..output.tables import score_table
from ..reader.lists import checked
from ..reader.predictions import write_csv
from ..shortcuts import pictures
from ..shortcuts.environment_report import report
from ._copies import _trained_on
from ._display import _page, _short_repr
from .classifier import Classifier, _LoadedClassifier, check_paired
from .encoders import most_tokens, save_classifier
from .folder import (
    FORMAT,
    file_digest,
    read_checkpoint,
    read_metrics,
    read_partitions,
    read_tensors,
    stored_options,
    write_json,
)
from .full import Run
from .options import Options
from .passes import _EXACT_ROWS
from .stratifiers import environment_names
from .verdict import _verdict, as_text

_SELECTION = {
    "last": "the last checkpoint",
    "dev": "the best checkpoint on dev",
    "worst-group": "the checkpoint with the best worst group on dev",
    "ood": "ORACLE-SELECTED, the best checkpoint on the OOD test set",
}


def selection_rule(select: str) -> str:
    return f"Selection: {_SELECTION[select]}."


@dataclass(repr=False)
class Result:
    """What `fit` and `open_run` return. A notebook shows its advice, tables and picture."""

    metrics: dict[str, Any]  # the content of metrics.json
    logits: dict[str, dict[str, Tensor]]  # {stage or "final": {split: (rows, K)}}
    reference: Tensor  # (D, K) for the training rows; (0, K) if the method needs none
    partitions: dict[int, Tensor]  # {n: membership (D, n)}
    folder: Path | None = None
    _classifier: tuple[nn.Module, Any] | None = None  # the model and its tokenizer, once loaded
    _training: Pairs | None = None  # its training rows. A stored run has them in rows.csv.

    def __repr__(self) -> str:
        name = self.metrics["config"]["method"]
        if self.folder:
            name += f" in {self.folder}"
        return _short_repr(f"Result of {name}", self.metrics["scores"], self.metrics.get("verdict"))

    def _repr_html_(self) -> str:
        return _page(self.metrics["scores"], self.metrics.get("verdict"), self._remarks())

    @property
    def options(self) -> Options:
        return stored_options(self.metrics["config"])

    @property
    def classes(self) -> list[str]:
        return self.metrics["classes"]

    def table(self) -> str:
        """Naive training, the moved-threshold control and the method, then the verdict."""
        parts = [score_table(self.metrics["scores"]), "\n".join(self._remarks())]
        if "verdict" in self.metrics:  # older runs have none
            parts.append(as_text(self.metrics["verdict"]))
        return "\n\n".join(parts)

    def _remarks(self) -> list[str]:
        """Which checkpoint was scored, and any caveat about a split."""
        caveats = [f"{split}: {remark}" for split, remark in self.metrics["remarks"].items()]
        return [selection_rule(self.metrics["config"]["select"]), *caveats]

    def probabilities(self, text_a: Sequence[str], text_b: Sequence[str] | None = None) -> Tensor:
        """The final model's probabilities (rows, K), in the order of `classes`."""
        if self._classifier is None:
            given = Classifier(str(self.folder))
            self._classifier = given.module, given.tokenizer
        model, tokenizer = self._classifier
        no_labels = ["?"] * len(text_a)
        pairs = checked(Pairs(text_a, text_b, no_labels), "the texts")  # type: ignore[arg-type]
        check_paired(self.metrics, pairs)
        tokens = Tokens(pairs, tokenizer, self.options.max_length)
        return predict(model, tokens).softmax(1)

    def predict(self, text_a: Sequence[str], text_b: Sequence[str] | None = None) -> list[str]:
        """The final model's class for each text or pair."""
        predictions = self.probabilities(text_a, text_b).argmax(1)
        return [self.classes[k] for k in predictions.tolist()]


def _classifier_of(
    model: str | Path | Result,
    wanted: Sequence[str] = (),
    stated: Sequence[str] = (),
    device: str = "auto",
    max_length: int | None = None,
    stated_if_needed: bool = False,
) -> Classifier:
    """A Classifier from a model's name or folder, a run's folder, or what `fit` returned."""
    if isinstance(model, str | os.PathLike):
        return Classifier(model, wanted, stated, device, max_length, stated_if_needed)
    if not isinstance(model, Result):
        raise InputError(
            f"A model cannot be a {type(model).__name__}. Give what fit returned, a run's folder, "
            "or the name or folder of a Hugging Face classifier."
        )
    if model._classifier is None or model._training is None:
        return Classifier(str(model.folder), wanted, stated, device, max_length, stated_if_needed)
    name = str(model.folder or model.metrics["config"]["method"])
    run = (model._classifier, model.metrics, model._training)
    return _LoadedClassifier(name, *run, wanted, stated, max_length, stated_if_needed)


def with_controls(
    name: str, final: dict[str, Tensor], naive: dict[str, Tensor] | None, old: str = "naive"
) -> dict[str, dict[str, Tensor]]:
    """{model: {split: logits}}: the naive model and its moved threshold, if any, then this one."""
    if not naive or name == old == "naive":
        return {name: final}
    matched = "dev" if "dev" in final else next(iter(final))
    offsets = matching_offsets(naive[matched], final[matched])
    moved = {split: logits + offsets for split, logits in naive.items()}
    return {old: naive, "moved threshold": moved, name: final}


def all_scores(
    run: Run, naive: dict[str, Tensor] | None, final: dict[str, Tensor]
) -> dict[str, Any]:
    """{model: {split: scores}} for the method and, given the naive model, it and the control."""
    return each(score, with_controls(run.options.method, final, naive), run.classes, run.splits)


def each(
    judge: Callable[[Tensor, Sequence[str], Pairs], Any],
    models: dict[str, dict[str, Tensor]],
    classes: Sequence[str],
    splits: dict[str, Pairs],
) -> dict[str, dict[str, Any]]:
    """{model: {split: what `judge` makes of its logits}}"""
    return {
        name: {split: judge(logits[split], classes, splits[split]) for split in logits}
        for name, logits in models.items()
    }


def said(logits: Tensor, classes: Sequence[str], pairs: Pairs) -> list[str]:
    """The model's answer to each row."""
    labels = [label for label in pairs.labels if label]  # some rows may have none
    return answers(logits, classes, labels)


def summarise(run: Run, model: Model, naive: dict[str, Tensor] | None = None) -> Result:
    """Score the model that a method returned, beside the `naive` logits or the run's own."""
    method = run.options.method
    final = _final_logits(run, model)
    models = with_controls(method, final, naive or run.logits.get("reference"))
    scores = each(score, models, run.classes, run.splits)

    config = asdict(run.options)
    metrics: dict[str, Any] = {
        "format": FORMAT,
        "config": {k: list(v) if isinstance(v, tuple) else v for k, v in config.items()},
        "data": run.data,
        "remarks": {name: pairs.remark for name, pairs in run.splits.items() if pairs.remark},
        "classes": list(run.classes),
        "paired": run.splits["train"].text_b is not None,
        "stages": run.stages,
        "scores": scores,
        "accuracy": {split: figures["accuracy"] for split, figures in scores[method].items()},
    }
    if run._removed:
        metrics["removed"] = run._removed
    if run._ranking:
        metrics["ranking"] = run._ranking

    training = run.splits["train"]
    seen = {name: _trained_on(run.splits[name], training, run.options.repair) for name in final}
    predictions = each(said, models, run.classes, run.splits)
    metrics["verdict"] = _verdict(predictions, run.splits, "naive", seen, metrics)

    logits = run.logits | {"final": final}
    loaded = (model, run.tokenizer)
    return Result(metrics, logits, run.reference, run.partitions, None, loaded, training)


def _final_logits(run: Run, model: Model) -> dict[str, Tensor]:
    """{split: the model's logits}. The last stage has them, unless the method changed its model."""
    last_stage = run.logits.get(run.stages[-1]["id"]) if run.stages else None
    first_rows = torch.arange(min(len(run.splits["dev"]), _EXACT_ROWS))
    sample = predict(model, run.tokens["dev"], first_rows, batch_size=4)
    if last_stage and torch.allclose(sample, last_stage["dev"][first_rows], atol=1e-3):
        return last_stage
    return {name: run.outputs("final", model, name) for name in run.splits if name != "train"}


def write_run(result: Result, run: Run, model: Model, folder: Path) -> None:
    """Fill the run folder. metrics.json comes last, and marks the run as finished."""
    logits = {}
    for stage, by_split in result.logits.items():
        for split, values in by_split.items():
            logits[f"{stage}/{split}"] = values
    _write_tensors(folder / "logits.safetensors", logits)
    _write_tensors(folder / "reference.safetensors", {"logits": result.reference})
    _write_tensors(folder / "partitions.safetensors", result.partitions)

    environments = {n: membership.argmax(1) for n, membership in result.partitions.items()}
    _write_training_rows(run, environments, result.reference, folder / "rows.csv")
    if environments:
        _write_environments(run, environments, result.reference, folder)
    _write_losses(run, folder)
    plots.save(plots.stages(result.metrics["stages"]), folder / "stages.png")
    plots.save(plots.comparison(result.metrics["scores"]), folder / "accuracy.png")

    _write_model(run, model, folder / "model")
    if "moved threshold" in result.metrics["scores"]:
        _write_model(run, _naive_model(run, folder), folder / "naive")

    kept = [*folder.glob("*.safetensors"), *folder.glob("model/*"), *folder.glob("naive/*")]
    result.metrics["files"] = {
        path.relative_to(folder).as_posix(): file_digest(path) for path in sorted(kept)
    }
    write_json(folder / "metrics.json", result.metrics)
    shutil.rmtree(folder / "cache", ignore_errors=True)


def _write_training_rows(
    run: Run, environments: dict[int, Tensor], reference: Tensor, path: Path
) -> None:
    pairs = run.splits["train"]
    columns = _columns_of(pairs)
    for n, environment in environments.items():
        columns[f"environment_of_{n}"] = environment.tolist()
    if len(reference):
        confidence = reference.softmax(1).gather(1, run.labels[:, None])[:, 0]
        columns["reference_prediction"] = [run.classes[k] for k in reference.argmax(1).tolist()]
        columns["reference_confidence"] = confidence.double().round(decimals=4).tolist()
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


def _columns_of(pairs: Pairs) -> dict[str, list[Any]]:
    """The columns with which a file of rows begins: those of these four that the rows have."""
    columns = {
        "id": pairs.extra.get("id"),
        "text_a": pairs.text_a,
        "text_b": pairs.text_b,
        "label": pairs.labels if any(pairs.labels) else None,
    }
    return {name: column for name, column in columns.items() if column}


def _write_environments(
    run: Run, environments: dict[int, Tensor], reference: Tensor, folder: Path
) -> None:
    pairs = run.splits["train"]
    names = [] if run.borrowed else environment_names(run.options, pairs)
    description = report(pairs, environments, reference, run.labels, names)
    write_text(folder / "environments.md", description)
    picture = pictures.environments(pairs, list(environments.values()))
    plots.save(picture, folder / "environments.png")


def _write_losses(run: Run, folder: Path) -> None:
    rows = []
    for stage, losses in run.losses.items():
        rows += [(stage, step, loss) for step, loss in losses.items()]
    write_csv(folder / "losses.csv", ["stage", "step", "loss"], rows)
    plots.save(plots.losses(run.losses), folder / "losses.png")


def _naive_model(run: Run, folder: Path) -> Model:
    model = run.new_model()
    model.load_state_dict(read_checkpoint(folder / "checkpoints/reference.pt")["model"])
    return model


def _write_tensors(path: Path, tensors: dict[Any, Tensor]) -> None:
    with atomic_write(path) as file:
        file.write(save({str(k): v.contiguous().clone() for k, v in tensors.items()}))


def _write_model(run: Run, model: Model, folder: Path) -> None:
    if folder.exists():  # whole, from an earlier try that ended before metrics.json
        return
    partial = folder.with_name(f".{folder.name}.partial")
    try:
        save_classifier(model, _exported_tokenizer(run), run.exported_classes, partial)
        for path in partial.iterdir():
            shutil.copymode(partial / "config.json", path)  # safetensors leaves its file private
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        move(partial, folder)
    except Exception as error:
        if not isinstance(error, SafetensorError) and "os error" not in str(error):
            raise
        raise InputError(
            f"Cannot write {folder}: {error}. Free some space, then run the same command again."
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _exported_tokenizer(run: Run) -> Any:
    """A copy whose `truncation=True` cuts as training did, or as a repaired model did before."""
    unlimited = 10**9
    tokenizer = copy.copy(run.tokenizer)
    limit = min(getattr(tokenizer, "model_max_length", unlimited), most_tokens(run.options.model))
    if run.options.repair and limit < unlimited:
        tokenizer.model_max_length = limit
    else:
        tokenizer.model_max_length = run.options.max_length
    return tokenizer


def open_run(folder: str | Path) -> Result:
    """A finished run, from its folder."""
    folder = Path(folder)
    metrics = read_metrics(folder)
    logits: dict[str, dict[str, Tensor]] = {stage["id"]: {} for stage in metrics["stages"]}
    for key, value in read_tensors(folder / "logits.safetensors").items():
        stage, split = key.split("/", 1)
        logits.setdefault(stage, {})[split] = value
    reference = read_tensors(folder / "reference.safetensors")["logits"]
    stored = read_partitions(folder)
    in_order_of_rounds = {n: stored[n] for n in metrics["config"]["envs"] if n in stored}
    partitions = in_order_of_rounds | stored
    return Result(metrics, logits, reference, partitions, folder)
