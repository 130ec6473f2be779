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
from .passes import _quick_logits, one_pass

if TYPE_CHECKING:
    from .full import Run

_LOOKS = 16  # how often --select scores a stage's model, at even intervals
_CHECK_EVERY = 50  # steps. Reading a number makes the loop wait for the device.
_USUAL_WAIT = 120  # seconds between checkpoints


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
        self.run = run
        self.name = name
        self.model = model
        self.optimizer = optimizer
        self.steps = steps
        self.inputs = inputs
        self.membership = membership
        self.unread = [] if losses is None else losses  # one for each part of the latest steps

        # --select looks at one split after certain steps, and keeps the best weights.
        split_for = {"last": None, "dev": "dev", "worst-group": "dev", "ood": run.ood}
        self.select_on = split_for[run.options.select] if inputs else None
        self.looks: set[int] = set()
        if self.select_on:
            self.looks = {steps * i // _LOOKS for i in range(1, _LOOKS + 1)}

        # What a checkpoint holds beside the model and the optimizer.
        self.state: dict[str, Any] = {
            "step": 0,
            "seconds": 0.0,  # of training alone
            "best": None,  # the weights at the best look so far
            "looks": [],
            "losses": {},
        }
        self._seconds_to_save = 0.0

    def resume(self) -> int:
        """Load the stage's checkpoint, if there is one, and return the number of steps done."""
        saved = self.run.store.load(self.name)
        self.is_new = saved is None
        if self.is_new:
            self.run.store.drop_unused()
        else:
            self.model.load_state_dict(saved.pop("model"))
            if "optimizer" in saved:  # a finished stage needs none
                self.optimizer.load_state_dict(saved.pop("optimizer"))
            note(f"{self.name}: resuming after step {saved['step']:,} of {self.steps:,}")
            self.state |= saved
        self.first_step = self.state["step"]
        self.first_seconds = self.state["seconds"]
        self.progress = Progress(self.name, self.steps, self.first_step)
        self.clock = time.perf_counter()
        self.saved_at = self.clock
        return self.first_step

    def after_step(self) -> None:
        self.state["step"] += 1
        step = self.state["step"]
        if step % _CHECK_EVERY == 0 or step == self.steps:
            self._stop_if_not_finite()
        self.state["seconds"] += time.perf_counter() - self.clock
        if step == self.first_step + 1:
            self.warmed_up_at = self.state["seconds"]
        self.progress.update(step)
        if step in self.looks:
            self._look()
        if time.perf_counter() - self.saved_at >= self._seconds_between_checkpoints():
            self._checkpoint()
        self.clock = time.perf_counter()

    def finish(self) -> None:
        """Keep the selected weights, score them, and add the stage to the run's record."""
        state = self.state
        has_changed = self.is_new or state["step"] > self.first_step
        if state["best"]:
            state["last"] = copy.deepcopy(self.model.state_dict())
            self.model.load_state_dict(state["best"])
            state["best"] = None
            has_changed = True
        if has_changed:
            self._save()
        self._record()

    def seconds_a_step(self) -> float | None:
        """The speed, once it is known. The first step is far slower, and does not count."""
        steps = self.state["step"] - self.first_step - 1
        seconds = self.state["seconds"] - self.warmed_up_at
        is_finished = self.state["step"] == self.steps
        is_steady = steps >= 100 or (steps >= 10 and seconds >= 15)
        if steps > 0 and (is_finished or is_steady):
            return seconds / steps
        return None

    # Checkpoints

    def _seconds_between_checkpoints(self) -> float:
        """A large model on a slow disk waits longer, so that saving takes 1% of the time."""
        asked_for = self.run.options.checkpoint_every
        if asked_for < _USUAL_WAIT:
            return asked_for
        return max(asked_for, 100 * self._seconds_to_save)

    def _checkpoint(self) -> None:
        started = time.perf_counter()
        if self._is_finite():  # if not, all processes stop together at the next check
            self._save(optimizer=self.optimizer.state_dict())
        self.saved_at = time.perf_counter()
        self._seconds_to_save = self.saved_at - started

    def _save(self, **more: Any) -> None:
        self.run.store.save(self.name, self.state | {"model": self.model.state_dict()} | more)

    # Training that has gone wrong

    def _read_losses(self) -> None:
        """Move the latest steps' losses from the device to the record."""
        if not self.unread:
            return
        parts = torch.stack(self.unread).view(-1, self.run.options.accumulate)  # (steps, parts)
        losses = parts.sum(dim=1).tolist()
        first_step = self.state["step"] - len(losses) + 1
        self.state["losses"].update(enumerate(losses, start=first_step))
        self.unread.clear()

    def _is_finite(self) -> bool:
        """Whether the weights have survived the latest steps."""
        self._read_losses()
        if self.run.mixed and self.optimizer.param_groups[0].get("loss_scale", 1) < 2**-8:
            return False  # float16 skips the steps that overflow, but no scale has helped
        return bool(nn.utils.get_total_norm(self.model.parameters()).isfinite())

    def _stop_if_not_finite(self) -> None:
        if self._is_finite():
            return
        bad_steps = [step for step, loss in self.state["losses"].items() if not math.isfinite(loss)]
        step = min(bad_steps, default=self.state["step"])
        raise InputError(
            f"The loss is not finite at step {step} of {self.name}. The last good checkpoint is "
            "kept. Start a new run with a lower --lr or --penalty, or --precision float32."
        )

    # Scores

    def _look(self) -> None:
        """Score the model for --select, and remember its weights if they are the best so far."""
        run = self.run
        split = self.select_on
        assert split
        title = f"{self.name}: {split}"
        inputs = self.inputs[split]
        if isinstance(inputs, Tokens) and run._scoring_half:
            logits = _quick_logits(self.model, inputs, run.scoring_batch, title, run._scoring_half)
        else:
            logits = one_pass(self.model, inputs, run.scoring_batch, title)
        measure = "worst_group" if run.options.select == "worst-group" else "accuracy"
        accuracy = score(logits, run.classes, run.splits[split])[measure]
        if all(accuracy > look["accuracy"] for look in self.state["looks"]):
            self.state["best"] = copy.deepcopy(self.model.state_dict())
        self.state["looks"].append({"step": self.state["step"], "accuracy": accuracy})

    def _record(self) -> None:
        run = self.run
        logits = {split: self._logits(split) for split in self.inputs if split != "train"}
        accuracy = {
            split: score(logits[split], run.classes, run.splits[split])["accuracy"]
            for split in logits
        }
        seconds = self.state["seconds"]
        kind = self.name.rstrip("0123456789").removesuffix("-")  # "coarse-1" is a "coarse" stage
        record = {"name": kind, "id": self.name, "seconds": seconds, "accuracy": accuracy}
        if self.membership is not None:
            record["env_sizes"] = self.membership.sum(dim=0).round().long().tolist()
        if self.state["looks"]:
            record["looks"] = self.state["looks"]
        run.stages.append(record)
        run.logits[self.name] = logits
        run.losses[self.name] = self.state["losses"]
        scores = "".join(f", {split} {100 * value:.1f}" for split, value in accuracy.items())
        note(f"{self.name}: {duration(seconds)}{scores}")

    def _logits(self, split: str) -> Tensor:
        run = self.run
        inputs = self.inputs[split]
        if not isinstance(inputs, Tokens):  # the frozen features of a coarse round
            return predict(self.model.heads, inputs, batch_size=4096)

        # A coarse round may follow a stage with environments, and needs its features in float32.
        half = run._scoring_half
        if half and self.membership is None:
            title = f"{self.name}: logits of {split}"
            name = f"{self.name}.quick.{list(run.splits).index(split)}"
            batch_size = run.scoring_batch
            return _quick_logits(self.model, inputs, batch_size, title, half, run.store, name)
        features = Features(run.outputs(self.name, self.model.encoder, split, inputs))
        return predict(self.model.heads, features, batch_size=4096)


Stage = Watcher  # its name in the first release
