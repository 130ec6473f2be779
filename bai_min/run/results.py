"""A finished run: its scores and tensors, in memory or in its folder."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor, nn

from ..data import InputError, Pairs, Tokens
from ..evaluate import matching_offsets, predict, score
from ..irm import Model
from ..output import plots
from ..output.atomic import atomic_write, write_text
from ..output.tables import score_table
from ..reader.lists import checked
from ..reader.predictions import write_csv
from ..shortcuts import pictures
from ..shortcuts.environment_report import report
from .devices import pick_device
from .encoders import load_classifier, save_classifier
from .folder import FORMAT, read_json, read_partitions, read_tensors, stored_options, write_json
from .full import Run
from .options import Options

_SELECTION = {
    "last": "the last checkpoint",
    "dev": "the best checkpoint on dev",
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
        """Naive training, the moved-threshold control and the method, on every split."""
        rule = selection_rule(self.options.select)
        remarks = [f"{k}: {v}" for k, v in self.metrics["remarks"].items()]
        if "naive" not in self.metrics["scores"]:
            remarks.append("For naive training and the moved threshold, run experiments table1.")
        return "\n\n".join([score_table(self.metrics["scores"]), "\n".join([rule, *remarks])])

    def predict(self, text_a: Sequence[str], text_b: Sequence[str] | None = None) -> list[str]:
        """The final model's class for each text or pair."""
        if self._classifier is None:
            self._classifier = load_classifier(f"{self.folder}/model", pick_device())[:2]
        model, tokenizer = self._classifier
        pairs = checked(Pairs(text_a, text_b, ["?"] * len(text_a)), "the texts")  # type: ignore[arg-type]
        check_paired(self.metrics, pairs)
        logits = predict(model, Tokens(pairs, tokenizer, self.options.max_length))
        return [self.classes[k] for k in logits.argmax(1).tolist()]


def check_paired(metrics: dict[str, Any], pairs: Pairs) -> None:
    if metrics["paired"] != (pairs.text_b is not None):
        kind = "pairs of texts" if metrics["paired"] else "single texts"
        raise InputError(
            f"{pairs.source}: the run was trained on {kind}, so give it those. "
            "In a file, name the columns with --text-a and --text-b."
        )


def all_scores(
    run: Run, naive: dict[str, Tensor] | None, final: dict[str, Tensor]
) -> dict[str, Any]:
    """{model: {split: scores}} for the method and, given the naive model, it and the control."""
    models = {run.options.method: final}
    if naive and run.options.method != "naive":
        offsets = matching_offsets(naive["dev"], final["dev"])
        moved = {split: logits + offsets for split, logits in naive.items()}
        models = {"naive": naive, "moved threshold": moved} | models
    return {
        name: {split: score(logits[split], run.classes, run.splits[split]) for split in logits}
        for name, logits in models.items()
    }


def summarise(run: Run, model: Model, naive: dict[str, Tensor] | None = None) -> Result:
    """Score the model that a method returned, beside the `naive` logits or the run's own."""
    final = run.logits.get(run.stages[-1]["id"]) if run.stages else None
    probe = predict(model, run.tokens["dev"], torch.arange(min(len(run.splits["dev"]), 16)), 4)
    if not final or not torch.allclose(probe, final["dev"][: len(probe)], atol=1e-3):
        # The method changed its model after the last stage, or returned an earlier one.
        final = {k: run.outputs("final", model, k) for k in run.splits if k != "train"}
    scores = all_scores(run, naive or run.logits.get("reference"), final)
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
        write_text(folder / "environments.md", report(pairs, envs, reference, run.labels))
        plots.save(pictures.environments(pairs, list(envs.values())), folder / "environments.png")
    _write_model(run, model, folder / "model")
    write_json(folder / "metrics.json", result.metrics)
    shutil.rmtree(folder / "cache", ignore_errors=True)


def _write_tensors(path: Path, tensors: dict[Any, Tensor]) -> None:
    with atomic_write(path) as file:
        file.write(save({str(k): v.contiguous().clone() for k, v in tensors.items()}))


def _write_model(run: Run, model: Model, folder: Path) -> None:
    if folder.exists():  # whole, from an earlier try that ended before metrics.json
        return
    partial = folder.with_name(f".{folder.name}.partial")
    try:
        save_classifier(model, run.tokenizer, run.classes, partial)
        for path in partial.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        partial.rename(folder)
    except Exception as error:
        if not isinstance(error, SafetensorError) and "os error" not in str(error):
            raise
        raise InputError(
            f"Cannot write {folder}: {error}. Free some space, then run the same command again."
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_metrics(folder: Path) -> dict[str, Any]:
    if not (folder / "metrics.json").is_file():
        raise InputError(f"{folder} holds no finished run. If one was stopped, repeat its command.")
    return read_json(folder / "metrics.json", "config", "data", "classes", "stages", "scores")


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
