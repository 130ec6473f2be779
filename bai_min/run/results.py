"""A finished run: its scores, tensors and models, in memory or in its folder."""

import copy
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data import InputError, Pairs
from ..evaluate import answers, matching_offsets, predict, score
from ..irm import Model
from ..output import plots
from ..output.tables import Report, accuracy_table, as_html, as_markdown, as_text, score_tables
from ..verdict import verdict, wording
from .classifier import Classifier, trained_on
from .devices import pick_device
from .folder import FORMAT, read_metrics, read_partitions, read_tensors
from .full import Run
from .options import Options

SELECTION = {
    "last": "the last checkpoint",
    "dev": "the best checkpoint on dev",
    "worst-group": "the checkpoint with the best worst group on dev",
    "ood": "the best checkpoint on the OOD test set (ORACLE-SELECTED)",
}
SHALLOW_REMARK = "our variant of BAI, which has a shallow reference model in place of the paper's"

Logits = dict[str, Tensor]  # {split: (rows, K)}


class Judged:
    """Scores and a verdict, which can show themselves: a run's result, or a comparison."""

    scores: dict[str, dict[str, Any]]  # {model: {split: scores}}
    verdict: dict[str, Any]

    def remarks(self) -> Report:
        return []

    def summary(self) -> Report:
        """The advice, one table, and what must be known to read it."""
        judged = self.verdict
        report: Report = [accuracy_table(self.scores)]
        if "advice" in judged:
            report = [judged["advice"], *report, *judged["control"], *judged["removals"]]
        elif judged:  # an older run has its verdict only as Markdown, and the oldest have none
            for part in judged["text"].split("\n\n"):
                is_table = part.startswith("|")
                report += [textwrap.indent(part, "  ")] if is_table else part.splitlines()
        return [*report, *wording.warning_lines(judged), *self.remarks()]

    def details(self) -> Report:
        """Every score, and the intervals behind the advice."""
        reasons = wording.reasons(self.verdict) if "advice" in self.verdict else []
        return [*score_tables(self.scores), *reasons]

    def table(self) -> str:
        """Every score and the whole verdict, as Markdown."""
        scores = as_markdown(score_tables(self.scores))
        ending = as_markdown([*wording.warning_lines(self.verdict), *self.remarks()])
        return "\n\n".join(filter(None, [scores, self.verdict.get("text"), ending]))

    def __repr__(self) -> str:
        return as_text(self.summary())

    def _repr_html_(self) -> str:
        picture = plots.image_tag(plots.comparison(self.scores), "Each model's accuracy by split")
        return (
            f"{as_html(self.summary())}{picture}<details><summary>Intervals and other scores"
            f"</summary>{as_html(self.details())}</details>"
        )


@dataclass(repr=False)
class Result(Judged):
    """What `fit` and `open_run` return."""

    metrics: dict[str, Any]  # the content of metrics.json
    logits: dict[str, Logits]  # for each stage, and "final"
    reference: Tensor  # (D, K) for the training rows; (0, K) if the method needs none
    partitions: dict[int, Tensor]  # {n: membership (D, n)}
    folder: Path | None = None
    splits: dict[str, Pairs] = field(default_factory=dict)  # a stored run must read them again
    loaded: dict[str, Classifier] = field(default_factory=dict)  # "model" and "naive"

    def __post_init__(self) -> None:
        self.scores = self.metrics["scores"]
        self.verdict = self.metrics.get("verdict", {})
        self.classes: list[str] = self.metrics["classes"]

    @property
    def options(self) -> Options:
        return Options.stored(self.metrics["config"])

    @property
    def model(self) -> Classifier:
        """The model that the run trained."""
        if "model" not in self.loaded:
            self.loaded["model"] = Classifier.load(str(self.folder))
        return replace(self.loaded["model"], name=str(self.folder or self.loaded["model"].name))

    @property
    def naive(self) -> Classifier | None:
        """The model that it was compared with: the plainly trained one, or the one it repaired."""
        if "naive" not in self.loaded and self.folder and (self.folder / "naive").is_dir():
            self.loaded["naive"] = Classifier.load(str(self.folder / "naive"))
        name = str(Path(self.folder or "", "naive"))
        return replace(self.loaded["naive"], name=name) if "naive" in self.loaded else None

    def probabilities(self, text_a: Any, text_b: Sequence[str] | None = None) -> Tensor:
        """(rows, K), in the order of `classes`, for one or two lists of texts, or for a table."""
        return self.model.probabilities(text_a, text_b)

    def predict(self, text_a: Any, text_b: Sequence[str] | None = None) -> list[str]:
        """The class of each text, pair, or row of a table."""
        return self.model.predict(text_a, text_b)

    def remarks(self) -> Report:
        """Any caveat about a split or the checkpoint, and which model to use."""
        config = self.metrics["config"]
        remarks: Report = [f"{name} is {text}." for name, text in self.metrics["remarks"].items()]
        if has_shallow_reference(config):
            remarks.append(f"This is {SHALLOW_REMARK}.")
        if config["select"] != "last":
            remarks.append(f"Selection: {SELECTION[config['select']]}.")
        new, old = "the result's .model", "the result's .naive"
        if self.folder:
            new, old = str(self.folder / "model"), str(self.folder / "naive")
        if "naive" not in self.loaded and not (self.folder and Path(old).is_dir()):
            return [*remarks, f"The model is in {new}"] if self.folder else remarks
        if config.get("repair"):
            remarks.append(f"The naive model is {config['repair']}, as it was given.")
        chosen = {"old": old, "new": new}.get(self.verdict.get("choice", ""))
        both = f"The new model is {new}, and the naive one is {old}"
        return [*remarks, f"The model to use is {chosen}" if chosen else both]


def has_shallow_reference(config: dict[str, Any]) -> bool:
    """Whether a run's figures are those of our BAI, so that nobody takes them for the paper's."""
    return config["method"] == "bai" and config.get("reference") == "shallow"


def classifier_of(model: Any, device: str = "auto", max_length: int | None = None) -> Classifier:
    """From a model's name or folder, a run's folder, or what `fit` returned."""
    model = model.model if isinstance(model, Result) else model
    if isinstance(model, str | Path):
        model = Classifier.load(str(model), device)
    elif isinstance(model, Classifier) and device != "auto":
        model = replace(model, module=copy.deepcopy(model.module).to(pick_device(device)))
    elif not isinstance(model, Classifier):
        raise InputError(
            f"A model cannot be a {type(model).__name__}. Give what fit returned, a run's folder, "
            "or the name or folder of a Hugging Face classifier. Rows go in data=."
        )
    return replace(model, max_length=min(max_length or model.max_length, model.files.positions))


def scores_and_verdict(
    models: dict[str, Logits],
    classes: Sequence[str],
    splits: dict[str, Pairs],
    seen: dict[str, list[bool]],
    checks: dict[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of one model, or of an old and a new one. Those get the moved threshold between them."""
    if len(models) == 2:
        (old, before), (new, after) = models.items()
        matched = "dev" if "dev" in after else next(iter(after))
        offsets = matching_offsets(before[matched], after[matched])
        moved = {split: logits + offsets for split, logits in before.items()}
        models = {old: before, "moved threshold": moved, new: after}
    scores: dict[str, Any] = {name: {} for name in models}
    said: dict[str, Any] = {name: {} for name in models}
    for name, by_split in models.items():
        for split, logits in by_split.items():
            scores[name][split] = score(logits, classes, splits[split])
            said[name][split] = answers(logits, classes, splits[split].labels)
    return scores, verdict(said, splits, seen, checks)


def summarise(run: Run, model: Model, data: dict[str, Any], naive: Logits | None = None) -> Result:
    """Score the model beside the `naive` logits or the run's own. `data` has its fingerprints."""
    options = run.options
    training = run.splits["train"]
    final = _final_logits(run, model)
    naive = naive or run.logits.get("reference")
    models = ({"naive": naive} if naive else {}) | {options.method: final}
    seen = {name: trained_on(run.splits[name], training, options.repair) for name in final}
    scores, judged = scores_and_verdict(models, run.classes, run.splits, seen, run.checks)

    metrics: dict[str, Any] = {
        "format": FORMAT,
        "config": {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(options).items()},
        "data": data,
        "remarks": {name: pairs.remark for name, pairs in run.splits.items() if pairs.remark},
        "classes": list(run.classes),
        "reading": run.reading,
        "paired": training.text_b is not None,
        "stages": run.stages,
        "scores": scores,
        "accuracy": {split: own["accuracy"] for split, own in scores[options.method].items()},
        **run.checks,
        "verdict": judged,
    }
    classes = list(run.classes)
    classifier = Classifier(options.method, model, run.tokenizer, classes, options.max_length)
    classifier = replace(classifier, metrics=metrics, training=training, files=run.files)
    loaded = {"model": classifier}
    if run.naive_model and options.method != "naive":
        loaded["naive"] = replace(classifier, module=run.naive_model)
    logits = run.logits | {"final": final}
    return Result(metrics, logits, run.reference, run.partitions, None, run.splits, loaded)


def _final_logits(run: Run, model: Model) -> Logits:
    """The model's logits. The last stage has them, unless the method changed its model since."""
    last_stage = run.logits.get(run.stages[-1]["id"]) if run.stages else None
    first_rows = torch.arange(min(len(run.splits["dev"]), 16))
    sample = predict(model, run.tokens["dev"], first_rows)
    if last_stage and torch.allclose(sample, last_stage["dev"][first_rows], atol=1e-3):
        return last_stage
    return {name: run.outputs("final", model, name) for name in run.splits if name != "train"}


def open_run(folder: str | Path) -> Result:
    """A finished run, from its folder."""
    folder = Path(folder).expanduser()
    metrics = read_metrics(folder)
    logits: dict[str, Logits] = {stage["id"]: {} for stage in metrics["stages"]}
    for key, value in read_tensors(folder / "logits.safetensors").items():
        stage, split = key.split("/", 1)
        logits.setdefault(stage, {})[split] = value
    reference = read_tensors(folder / "reference.safetensors")["logits"]
    stored = read_partitions(folder)
    in_order_of_rounds = {n: stored[n] for n in metrics["config"]["envs"] if n in stored}
    return Result(metrics, logits, reference, in_order_of_rounds | stored, folder)
