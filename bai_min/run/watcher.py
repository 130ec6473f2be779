"""What goes on around the training loop: progress, checkpoints, selection and the record."""

import copy
import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..data import Features, InputError, Tokens
from ..evaluate import predict, score
from ..irm import Model
from ..output.messages import Progress, duration, note
from .passes import one_pass

if TYPE_CHECKING:
    from .full import Run

_LOOKS = 16  # evenly spaced, for --select
_CHECK_EVERY = 50  # steps. Reading a number makes the loop wait for the device.


class Watcher:
    """Watches one call of the loop. `inputs` holds the splits to score: none for a helper model."""

    def __init__(
        self,
        run: "Run",
        name: str,
        model: Model,
        optimizer: torch.optim.Optimizer,
        steps: int,
        inputs: Mapping[str, Tokens | Features],
        membership: Tensor | None,
        losses: list[Tensor] | None = None,
    ) -> None:
        if run.store.folder and any(stage["id"] == name for stage in run.stages):
            raise ValueError(f"Two stages are named {name}, and would share a checkpoint.")
        self.run, self.name, self.model, self.optimizer = run, name, model, optimizer
        self.steps, self.inputs, self.membership = steps, inputs, membership
        splits = {"dev": "dev", "worst-group": "dev", "ood": run.ood}
        self.select_on = splits.get(run.options.select) if inputs else None
        self.looks = {steps * i // _LOOKS for i in range(1, _LOOKS + 1)} if self.select_on else ()
        self.state: dict[str, Any] = {"step": 0, "seconds": 0.0, "best": None, "looks": []}
        self.state["losses"] = {}
        self.unread = [] if losses is None else losses  # one for each part of the latest steps

    def resume(self) -> int:
        """Load the stage's checkpoint, if there is one, and return the number of steps done."""
        if saved := self.run.store.load(self.name):
            self.model.load_state_dict(saved.pop("model"))
            if "optimizer" in saved:
                self.optimizer.load_state_dict(saved.pop("optimizer"))
            note(f"{self.name}: resuming after step {saved['step']:,} of {self.steps:,}")
            self.state |= saved
        else:
            self.run.store.drop_unused()
        self.is_new = not saved
        self.first_step = self.state["step"]
        self.progress = Progress(self.name, self.steps, self.first_step)
        self.clock = self.saved_at = time.perf_counter()
        return self.first_step

    def after_step(self) -> None:
        state = self.state
        state["step"] += 1
        if state["step"] % _CHECK_EVERY == 0 or state["step"] == self.steps:
            self._check()
        state["seconds"] += time.perf_counter() - self.clock
        if state["step"] == self.first_step + 1:
            self.warmed_up_at = state["seconds"]
        self.progress.update(state["step"])
        if state["step"] in self.looks:
            self._look()
        if time.perf_counter() - self.saved_at >= self.run.options.checkpoint_every:
            if self._finite():  # if not, all processes stop together at the next check
                self._save(optimizer=self.optimizer.state_dict())
            self.saved_at = time.perf_counter()
        self.clock = time.perf_counter()

    def finish(self) -> None:
        """Keep the selected weights, score them, and add the stage to the run's record."""
        run, state = self.run, self.state
        if state["best"]:
            state["last"] = copy.deepcopy(self.model.state_dict())
            self.model.load_state_dict(state["best"])
        if state["best"] or self.is_new or state["step"] > self.first_step:
            state["best"] = None
            self._save()
        logits = {k: self._logits(k) for k in self.inputs if k != "train"}
        accuracy = {k: score(logits[k], run.classes, run.splits[k])["accuracy"] for k in logits}
        kind = self.name.rstrip("0123456789").removesuffix("-")
        record = {"name": kind, "id": self.name, "seconds": state["seconds"], "accuracy": accuracy}
        if self.membership is not None:
            record["env_sizes"] = self.membership.sum(0).round().long().tolist()
        if state["looks"]:
            record["looks"] = state["looks"]
        run.stages.append(record)
        run.logits[self.name], run.losses[self.name] = logits, state["losses"]
        scores = "".join(f", {split} {100 * value:.1f}" for split, value in accuracy.items())
        note(f"{self.name}: {duration(state['seconds'])}{scores}")

    def _logits(self, split: str) -> Tensor:
        inputs = self.inputs[split]
        if isinstance(inputs, Tokens):  # by way of the features, which a later round may need
            inputs = Features(self.run.outputs(self.name, self.model.encoder, split, inputs))
        return predict(self.model.heads, inputs, batch_size=4096)

    def _finite(self) -> bool:
        """Read the latest steps' losses, and say whether the weights have survived them."""
        if self.unread:
            losses = torch.stack(self.unread).view(-1, self.run.options.accumulate).sum(1).tolist()
            self.state["losses"].update(enumerate(losses, self.state["step"] - len(losses) + 1))
            self.unread.clear()
        if self.optimizer.param_groups[0].get("loss_scale", 1) < 2**-8 and self.run.mixed:
            return False  # float16 skips the steps that overflow, but no scale has helped
        return bool(nn.utils.get_total_norm(self.model.parameters()).isfinite())

    def _check(self) -> None:
        if not self._finite():
            bad = (step for step, loss in self.state["losses"].items() if not math.isfinite(loss))
            raise InputError(
                f"The loss is not finite at step {next(bad, self.state['step'])} of {self.name}. "
                "The last good checkpoint is kept. Start a new run with a lower --lr or --penalty, "
                "or --precision float32."
            )

    def _save(self, **more: Any) -> None:
        self.run.store.save(self.name, self.state | {"model": self.model.state_dict()} | more)

    def _look(self) -> None:
        run, split, looks = self.run, self.select_on or "", self.state["looks"]
        logits = one_pass(
            self.model, self.inputs[split], run.scoring_batch, f"{self.name}: {split}"
        )
        measure = "worst_group" if run.options.select == "worst-group" else "accuracy"
        accuracy = score(logits, run.classes, run.splits[split])[measure]
        if all(accuracy > look["accuracy"] for look in looks):
            self.state["best"] = copy.deepcopy(self.model.state_dict())
        looks.append({"step": self.state["step"], "accuracy": accuracy})

    def seconds_a_step(self) -> float | None:
        """The speed, once it is known. The first step is far slower, and does not count."""
        done = self.state["step"] - self.first_step - 1
        seconds = self.state["seconds"] - self.warmed_up_at
        enough = done >= 100 or self.state["step"] == self.steps or (done >= 10 and seconds >= 15)
        return seconds / done if enough and done else None


Stage = Watcher  # its name in the first release
