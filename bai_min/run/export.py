"""What a finished run leaves in its folder. docs/runs.md lists the files."""

import copy
import os
import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor

from ..data import InputError, atomic_write
from ..output import plots
from ..output.files import as_csv, write_text
from ..output.tables import as_markdown
from ..shortcuts import pictures
from ..shortcuts.environment_report import report
from .encoders import save_classifier
from .folder import file_digest, write_json
from .full import Run
from .results import Result
from .stratifiers import COLUMNS


def write_run(result: Result, run: Run, folder: Path) -> None:
    """Fill the run folder. metrics.json comes last, and marks the run as finished."""
    logits: dict[str, Tensor] = {}
    for stage, by_split in result.logits.items():
        logits |= {f"{stage}/{split}": values for split, values in by_split.items()}
    _write_tensors(folder / "logits.safetensors", logits)
    _write_tensors(folder / "reference.safetensors", {"logits": result.reference})
    _write_tensors(folder / "partitions.safetensors", result.partitions)
    for name, classifier in result.loaded.items():
        _write_model(run, classifier.module, folder / name)

    pairs = run.splits["train"]
    environments = {n: membership.argmax(1) for n, membership in result.partitions.items()}
    write_text(folder / "rows.csv", _training_rows(run, environments))
    if environments:
        names = sorted(set(pairs.extra.get(COLUMNS.get(run.options.stratifier, ""), [])))
        description = report(pairs, environments, run.reference, run.labels, names)
        write_text(folder / "environments.md", as_markdown(description) + "\n")
        picture = pictures.environments(pairs, list(environments.values()))
        plots.save(picture, folder / "environments.png")

    losses = [(stage, *point) for stage, points in run.losses.items() for point in points.items()]
    write_text(folder / "losses.csv", as_csv(["stage", "step", "loss"], losses))
    plots.save(plots.losses(run.losses), folder / "losses.png")
    plots.save(plots.stages(run.stages), folder / "stages.png")
    plots.save(plots.comparison(result.scores), folder / "accuracy.png")
    write_text(folder / "report.md", result.table() + "\n")

    kept = [*folder.glob("*.safetensors"), *folder.glob("model/*"), *folder.glob("naive/*")]
    result.metrics["files"] = {
        path.relative_to(folder).as_posix(): file_digest(path) for path in sorted(kept)
    }
    write_json(folder / "metrics.json", result.metrics)
    shutil.rmtree(folder / "cache", ignore_errors=True)


def _training_rows(run: Run, environments: dict[int, Tensor]) -> str:
    pairs = run.splits["train"]
    columns: dict[str, Any] = {"id": pairs.extra.get("id"), "text_a": pairs.text_a}
    columns |= {"text_b": pairs.text_b, "label": pairs.labels}
    for n, environment in environments.items():
        columns[f"environment_of_{n}"] = environment.tolist()
    if len(run.reference):
        confidence = run.reference.softmax(1).gather(1, run.labels[:, None])[:, 0]
        columns["reference_prediction"] = [run.classes[k] for k in run.reference.argmax(1).tolist()]
        columns["reference_confidence"] = confidence.double().round(decimals=4).tolist()
    columns = {name: column for name, column in columns.items() if column}
    return as_csv(list(columns), zip(*columns.values(), strict=True))


def _write_tensors(path: Path, tensors: dict[Any, Tensor]) -> None:
    with atomic_write(path) as file:
        file.write(save({str(k): v.contiguous().clone() for k, v in tensors.items()}))


def _write_model(run: Run, model: Any, folder: Path) -> None:
    tokenizer = copy.copy(run.tokenizer)
    tokenizer.model_max_length = run.options.max_length  # so that it reads what we scored it on
    partial = folder.with_name(f".{folder.name}.partial")
    try:
        save_classifier(model, tokenizer, run.exported_classes, partial)
        for path in partial.iterdir():
            shutil.copymode(partial / "config.json", path)  # safetensors leaves its file private
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        shutil.rmtree(folder, ignore_errors=True)  # from a try that ended before metrics.json
        os.replace(partial, folder)
    except Exception as error:
        if not isinstance(error, SafetensorError) and "os error" not in str(error):
            raise
        remedy = "Free some space, then run the same command again."
        raise InputError(f"Cannot write {folder}: {error}. {remedy}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
