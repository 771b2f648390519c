"""Trains a built-in backbone within a budget, and keeps the best-validating weights.

Every worker runs it. Its decisions read only values that the whole group has combined, so all the
workers stop, validate and keep weights at the same steps.
"""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from semgen.config.training import TrainConfig
from semgen.core.models.files import BuiltInBackbone
from semgen.core.search.spec import ExcludeSeen
from semgen.progress import track_progress
from semgen.training.next_click import NextClickData
from semgen.training.next_days.task import NextDaysData
from semgen.training.progress import limit_threads
from semgen.training.task import Extension, Stage, Task, WarmStart
from semgen.training.validation import (
    ValidationSet,
    build_validation_catalog,
    compute_mean_score,
    compute_ndcg_at_100,
)
from semgen.training.workers import WorkerGroup

log = logging.getLogger(__name__)

WARMUP_STEPS = 100
# Weight averaging replaces learning-rate decay, which would need the step count in advance.
AVERAGE_DECAY = 0.998
# In early steps the decay is step / (step + this offset), so the initial weights fade quickly.
AVERAGE_STEP_OFFSET = 8
EARLY_STOPPING_VALIDATIONS = 4
MIN_RELATIVE_GAIN = 0.003  # A smaller gain counts toward early stopping.
_EARLY_STOPPING = "early stopping"
_SEED_STRIDE = 1_000_003
# With an extension, the shares of the limits at which the first stage and the trial end.
_FIRST_STAGE_SHARE, _TRIAL_SHARE = 0.5, 0.75

TrainingData = NextClickData | NextDaysData


@dataclass(frozen=True)
class ValidationResult:
    step: int
    seconds: float
    loss: float
    ndcg_at_100: float

    def __str__(self) -> str:
        return (
            f"Step {self.step}, {self.seconds:.0f} s: loss {self.loss:.3f}, "
            f"validation NDCG@100 {self.ndcg_at_100:.4f}"
        )


@dataclass(frozen=True)
class TrainingResult:
    backbone: BuiltInBackbone
    slots: Tensor  # [items], as in `ItemFeatures`
    validations: list[ValidationResult]
    best: ValidationResult  # of `backbone`
    steps: int
    click_count: int  # that the workers held
    example_count: int  # in all steps: clicks, or (user, cutoff) pairs under next_days
    seconds: float
    stopped_by: str
    validation_sets: Sequence[ValidationSet]


def train_backbone(
    data: TrainingData,
    kind: str,
    codebook_sizes: tuple[int, ...] | None = None,
    warm_start: WarmStart | None = None,
    exclude_seen: ExcludeSeen | None = None,
) -> TrainingResult:
    """Train a backbone of `kind` on `data`, from `warm_start` or from random weights.

    `codebook_sizes` reserves codes that only later items will use. `exclude_seen` applies to
    validation (default: the model's own choice).
    """
    group, seed = data.group, data.settings.seed
    gpus = [group.device] if group.device.type == "cuda" else []
    with torch.random.fork_rng(gpus), limit_threads():
        torch.manual_seed(seed)
        sizes = codebook_sizes or tuple((data.sids.amax(0) + 1).tolist())
        task = data.build_task(kind, sizes, warm_start)
        if group.rank:  # The workers share the initial weights, but not the later draws.
            torch.manual_seed(seed + group.rank * _SEED_STRIDE)
        click_count = int(group.sum_numbers(len(data.sequences.values)))
        trainer = _Trainer(task, data.settings, exclude_seen, group, click_count)
        log.info("Training on %s clicks, on %s", f"{click_count:,}", group.device)
        with track_progress(
            "Training",
            "steps",
            lambda: trainer.step,
            total=data.settings.max_steps,
            max_seconds=60 * data.settings.max_minutes,
        ):
            return trainer.run()


def _compute_warmup_factor(completed_steps: int) -> float:
    return min(1, (completed_steps + 1) / WARMUP_STEPS)


class Optimization:
    """Optimizes `stage` for `model` in `group`, and keeps a moving `average` of the weights."""

    def __init__(self, model: BuiltInBackbone, stage: Stage, group: WorkerGroup) -> None:
        self.average = copy.deepcopy(model).requires_grad_(False)
        self._averages: list[Tensor] = list(self.average.parameters())
        self._weights = [parameter.detach() for parameter in model.parameters()]
        groups = [dict(entry) for entry in stage.parameter_groups]  # AdamW writes to them.
        self._optimizer = torch.optim.AdamW(
            groups, stage.learning_rate, (0.9, 0.98), weight_decay=0, fused=True
        )
        self._scheduler = LambdaLR(self._optimizer, _compute_warmup_factor)
        parameters = [parameter for entry in groups for parameter in entry["params"]]
        self._compute_loss = group.share_gradients(stage.compute_loss, parameters)
        self.step_count = 0

    def run_step(self) -> tuple[Tensor, int]:
        """Train on one batch without waiting for the device; return its loss and its size."""
        loss, example_count = self._compute_loss()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        self._scheduler.step()
        self.step_count += 1
        # `AveragedModel` would copy its step count to the device, and read it back.
        rate = AVERAGE_STEP_OFFSET / (self.step_count + AVERAGE_STEP_OFFSET)
        torch._foreach_lerp_(self._averages, self._weights, max(1 - AVERAGE_DECAY, rate))
        return loss.detach(), example_count


class _Trainer:
    def __init__(
        self,
        task: Task,
        settings: TrainConfig,
        exclude_seen: ExcludeSeen | None,
        group: WorkerGroup,
        click_count: int,
    ) -> None:
        self.start_time = time.monotonic()
        self.task, self.settings, self.exclude_seen = task, settings, exclude_seen
        self.group, self.click_count = group, click_count
        self.catalog = build_validation_catalog(task.features, group.device)
        self.step, self.example_count, self.validation_seconds = 0, 0, 0.0
        self.reached_limit: str | None = None
        self.validations: list[ValidationResult] = []

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def run(self) -> TrainingResult:
        """Train the task's stage and then, if its trial shows a gain, its extension."""
        task, share = self.task, _FIRST_STAGE_SHARE if self.task.extension else 1
        backbone, best = self._train_best_backbone(task.stage, share)
        if (
            task.extension
            and not self._find_reached_limit(1)
            and self._run_trial(task.extension, backbone)
        ):
            backbone, best = self._train_best_backbone(task.extension.stage, 1)
        example_count = int(self.group.sum_numbers(self.example_count))
        return TrainingResult(
            backbone=backbone.cpu().eval(),
            slots=task.features.slots,
            validations=self.validations,
            best=best,
            steps=self.step,
            click_count=self.click_count,
            example_count=example_count,
            seconds=self.elapsed_seconds,
            stopped_by=self.reached_limit or _EARLY_STOPPING,
            validation_sets=task.validation,
        )

    def _train_best_backbone(
        self, stage: Stage, budget_share: float
    ) -> tuple[BuiltInBackbone, ValidationResult]:
        """Run `stage` within `budget_share` of the limits, until validation stops improving."""
        best_score, unimproved_count = -1.0, 0
        for backbone, loss in self._iterate_checkpoints(stage, budget_share):
            seconds = self.elapsed_seconds
            score = compute_mean_score(
                self._score(backbone, self.task.validation, self.exclude_seen)
            )
            self.validations.append(ValidationResult(self.step, seconds, loss, score))
            log.info("%s", self.validations[-1])
            is_improved = score > best_score * (1 + MIN_RELATIVE_GAIN)
            unimproved_count = 0 if is_improved else unimproved_count + 1
            if score >= best_score:
                best_score, best = score, (copy.deepcopy(backbone), self.validations[-1])
            if unimproved_count == EARLY_STOPPING_VALIDATIONS:
                break
        return best

    def _run_trial(self, extension: Extension, backbone: BuiltInBackbone) -> bool:
        """Return whether the trial of `extension` beats `backbone` by a paired standard error."""
        self.task.model.load_state_dict(backbone.state_dict())
        [(trained, _)] = self._iterate_checkpoints(extension.trial, _TRIAL_SHARE)
        before, after = (
            self._score(model, [extension.trial_validation], True) for model in (backbone, trained)
        )
        gains = after - before
        is_better = len(gains) > 1 and bool(gains.mean() > gains.std() / len(gains) ** 0.5)
        log.info(
            "Step %d: on later, unseen targets, NDCG@100 is %.4f with preferences and %.4f "
            "without, so they are %s",
            self.step,
            compute_mean_score(after),
            compute_mean_score(before),
            "trained" if is_better else "left out",
        )
        return is_better and not self._find_reached_limit(1)

    def _iterate_checkpoints(
        self, stage: Stage, budget_share: float
    ) -> Iterator[tuple[BuiltInBackbone, float]]:
        """Optimize `stage`; yield (averaged model, loss) at each interval and at the end."""
        optimization = Optimization(self.task.model, stage, self.group)
        for stage_step in count(1):
            loss, example_count = optimization.run_step()
            self.example_count += example_count
            self.step += 1
            self.reached_limit = self._find_reached_limit(budget_share)
            is_last = bool(self.reached_limit) or stage_step == stage.max_steps
            if is_last or stage_step % stage.validation_interval == 0:
                yield optimization.average, self.group.compute_mean(float(loss))
            if is_last:
                return

    def _find_reached_limit(self, budget_share: float) -> str | None:
        max_steps = self.settings.max_steps
        if max_steps and self.step >= budget_share * max_steps:
            return "train.max_steps"
        seconds = self.group.compute_mean(self.elapsed_seconds + 2 * self.validation_seconds)
        if seconds >= budget_share * self.settings.max_minutes * 60:
            return "train.max_minutes"
        return None

    def _score(
        self,
        backbone: BuiltInBackbone,
        validation: Sequence[ValidationSet],
        exclude_seen: ExcludeSeen | None,
    ) -> Tensor:
        seconds = self.elapsed_seconds
        scores = self.group.concatenate_tensors(
            compute_ndcg_at_100(backbone, backbone.kind, self.catalog, validation, exclude_seen)
        )
        self.validation_seconds = self.elapsed_seconds - seconds
        return scores
