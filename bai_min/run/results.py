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
from ..output.atomic import atomic_write, move, write_text
from ..output.tables import score_table
from ..reader.lists import checked
from ..reader.predictions import write_csv
from ..shortcuts import pictures
from ..shortcuts.environment_report import report
from .classifier import Classifier, check_paired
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
from .stratifiers import environment_names
from .verdict import as_text, verdict

_SELECTION = {
    "last": "the last checkpoint",
    "dev": "the best checkpoint on dev",
    "worst-group": "the checkpoint with the best worst group on dev",
    "ood": "ORACLE-SELECTED, the best checkpoint on the OOD test set",
}


def selection_rule(select: str) -> str:
    return f"Selection: {_SELECTION[select]}."


@dataclass
class Result:
    """What `fit` and `open_run` return."""

    metrics: dict[str, Any]  # the content of metrics.json
    logits: dict[str, dict[str, Tensor]]  # {stage or "final": {split: (rows, K)}}
    reference: Tensor  # (D, K) for the training rows; (0, K) if the method needs none
    partitions: dict[int, Tensor]  # {n: membership (D, n)}
    folder: Path | None = None
    _classifier: tuple[nn.Module, Any] | None = None

    @property
    def options(self) -> Options:
        return stored_options(self.metrics["config"])

    @property
    def classes(self) -> list[str]:
        return self.metrics["classes"]

    def table(self) -> str:
        """Naive training, the moved-threshold control and the method, then the verdict."""
        rule = selection_rule(self.options.select)
        remarks = [f"{k}: {v}" for k, v in self.metrics["remarks"].items()]
        parts = [score_table(self.metrics["scores"]), "\n".join([rule, *remarks])]
        if "verdict" in self.metrics:  # older runs have none
            parts.append(as_text(self.metrics["verdict"]))
        return "\n\n".join(parts)

    def probabilities(self, text_a: Sequence[str], text_b: Sequence[str] | None = None) -> Tensor:
        """The final model's probabilities (rows, K), in the order of `classes`."""
        if self._classifier is None:
            given = Classifier(str(self.folder))
            self._classifier = given.module, given.tokenizer
        model, tokenizer = self._classifier
        pairs = checked(Pairs(text_a, text_b, ["?"] * len(text_a)), "the texts")  # type: ignore[arg-type]
        check_paired(self.metrics, pairs)
        return predict(model, Tokens(pairs, tokenizer, self.options.max_length)).softmax(1)

    def predict(self, text_a: Sequence[str], text_b: Sequence[str] | None = None) -> list[str]:
        """The final model's class for each text or pair."""
        return [self.classes[k] for k in self.probabilities(text_a, text_b).argmax(1).tolist()]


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
    return {
        name: {split: judge(logits[split], classes, splits[split]) for split in logits}
        for name, logits in models.items()
    }


def said(logits: Tensor, classes: Sequence[str], pairs: Pairs) -> list[str]:
    return answers(logits, classes, pairs.labels)


def summarise(run: Run, model: Model, naive: dict[str, Tensor] | None = None) -> Result:
    """Score the model that a method returned, beside the `naive` logits or the run's own."""
    final = run.logits.get(run.stages[-1]["id"]) if run.stages else None
    probe = predict(model, run.tokens["dev"], torch.arange(min(len(run.splits["dev"]), 16)), 4)
    if not final or not torch.allclose(probe, final["dev"][: len(probe)], atol=1e-3):
        # The method changed its model after the last stage, or returned an earlier one.
        final = {k: run.outputs("final", model, k) for k in run.splits if k != "train"}
    naive = naive or run.logits.get("reference")
    scores, models = all_scores(run, naive, final), with_controls(run.options.method, final, naive)
    metrics = {
        "format": FORMAT,
        "config": {
            k: list(v) if isinstance(v, tuple) else v for k, v in asdict(run.options).items()
        },
        "data": run.data,
        "remarks": {k: pairs.remark for k, pairs in run.splits.items() if pairs.remark},
        "classes": list(run.classes),
        "paired": run.splits["train"].text_b is not None,
        "stages": run.stages,
        "scores": scores,
        "accuracy": {split: s["accuracy"] for split, s in scores[run.options.method].items()},
        "verdict": verdict(each(said, models, run.classes, run.splits), run.splits),
    }
    logits = run.logits | {"final": final}
    return Result(metrics, logits, run.reference, run.partitions, None, (model, run.tokenizer))


def write_run(result: Result, run: Run, model: Model, folder: Path) -> None:
    """Fill the run folder. metrics.json comes last, and marks the run as finished."""
    pairs, reference = run.splits["train"], result.reference
    envs = {n: membership.argmax(1) for n, membership in result.partitions.items()}
    flat = {f"{stage}/{k}": v for stage, splits in result.logits.items() for k, v in splits.items()}
    _write_tensors(folder / "logits.safetensors", flat)
    _write_tensors(folder / "reference.safetensors", {"logits": reference})
    _write_tensors(folder / "partitions.safetensors", result.partitions)

    columns: dict[str, Any] = {"id": pairs.extra.get("id"), "text_a": pairs.text_a}
    columns |= {"text_b": pairs.text_b, "label": pairs.labels}
    columns |= {f"environment_of_{n}": env.tolist() for n, env in envs.items()}
    if len(reference):
        confidence = reference.softmax(1).gather(1, run.labels[:, None])[:, 0]
        columns["reference_prediction"] = [run.classes[k] for k in reference.argmax(1).tolist()]
        columns["reference_confidence"] = confidence.double().round(decimals=4).tolist()
    columns = {name: column for name, column in columns.items() if column}
    write_csv(folder / "rows.csv", list(columns), zip(*columns.values(), strict=True))

    plots.save(plots.stages(result.metrics["stages"]), folder / "stages.png")
    plots.save(plots.comparison(result.metrics["scores"]), folder / "accuracy.png")
    if envs:
        names = [] if run.borrowed else environment_names(run.options, pairs)
        write_text(folder / "environments.md", report(pairs, envs, reference, run.labels, names))
        plots.save(pictures.environments(pairs, list(envs.values())), folder / "environments.png")
    losses = [(name, *step) for name, steps in run.losses.items() for step in steps.items()]
    write_csv(folder / "losses.csv", ["stage", "step", "loss"], losses)
    plots.save(plots.losses(run.losses), folder / "losses.png")
    _write_model(run, model, folder / "model")
    if "moved threshold" in result.metrics["scores"]:
        _write_model(run, _naive_model(run, folder), folder / "naive")
    kept = [*folder.glob("*.safetensors"), *folder.glob("model/*"), *folder.glob("naive/*")]
    result.metrics["files"] = {
        p.relative_to(folder).as_posix(): file_digest(p) for p in sorted(kept)
    }
    write_json(folder / "metrics.json", result.metrics)
    shutil.rmtree(folder / "cache", ignore_errors=True)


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
        tokenizer, o = copy.copy(run.tokenizer), run.options
        # So that `truncation=True` cuts as training did, or as the repaired model did before.
        limit = min(getattr(tokenizer, "model_max_length", 10**9), most_tokens(o.model))
        tokenizer.model_max_length = limit if o.repair and limit < 10**9 else o.max_length
        save_classifier(model, tokenizer, run.exported_classes, partial)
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


def open_run(folder: str | Path) -> Result:
    """A finished run, from its folder."""
    folder = Path(folder)
    metrics = read_metrics(folder)
    logits: dict[str, dict[str, Tensor]] = {stage["id"]: {} for stage in metrics["stages"]}
    for key, value in read_tensors(folder / "logits.safetensors").items():
        stage, split = key.split("/", 1)
        logits.setdefault(stage, {})[split] = value
    reference = read_tensors(folder / "reference.safetensors")["logits"]
    found = read_partitions(folder)
    partitions = {n: found[n] for n in (*metrics["config"]["envs"], *found) if n in found}
    return Result(metrics, logits, reference, partitions, folder)
