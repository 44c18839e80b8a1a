"""Fine-tunes an encoder, in full or as a head on its frozen features."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save

from compress.pretrained import hub
from distill.host.formatting import duration
from distill.host.processes import ProcessGroup
from distill.host.progress import note, warn
from distill.pipeline.finetuning import methods
from distill.pipeline.finetuning.learner import FineTuning
from distill.pipeline.finetuning.methods import Features, GoldDataset
from distill.pipeline.plan import Plan
from distill.pipeline.time_budget import TimeBudget
from distill.report.origin import public_name
from distill.tasks.base import Task
from distill.teachers import layer_mix
from distill.teachers.adapter import Adapter
from distill.teachers.backbone import torch_predictor
from distill.teachers.base import Teacher
from distill.tracking import Run
from distill.training.schedule import Stage
from distill.training.trainer import Trainer
from distill.transfer.balance import BALANCED_METRICS, oversampling_counts
from distill.transfer.building import TransferSet

# Without `--minutes`, a teacher that is only a step on the way trains for at most this long.
_MOST_SECONDS = 3600
_CURVE_ROWS, _CURVE_POINTS = 100, 10
# A forward pass, as a share of a training step.
_FORWARD_SHARE = 0.25
# Rows in a batch, and fewer where that would leave few steps.
_ROWS, _FEW_ROWS, _LEAST_STEPS = 32, 16, 400
_EPOCHS, _EPOCHS_FOR_MANY_LABELS, _MANY_LABELS, _MOST_EPOCHS = 3, 5, 20, 10
_RATE_TIMES_WIDTH, _HIGHEST_RATE = 0.04, 1e-3


class EncoderFineTuning(FineTuning):
    network: Adapter
    # Those of `rows`, if they have been read already.
    features: Features | None = None

    def resolve_training(self, plan: Plan, rows: TransferSet, budget: TimeBudget) -> Plan:
        """Also chooses the method and the frozen layers, by the time that an epoch takes."""
        asked, spec = plan.finetune, self.data.task.spec
        epoch = rows.ids.tokens / budget.costs.training_speed
        allowed = math.inf
        if plan.minutes:
            allowed = budget.available()
        elif self.intermediate and not plan.training.epochs:
            allowed = _MOST_SECONDS
        # An embedder's frozen features already tell texts apart, and cost one pass over the rows.
        may_choose = asked.method == "auto" and self.intermediate and not (spec.pairs or spec.per_token)
        if asked.method == "features" or (may_choose and (self._is_embedder or allowed < epoch / 2)):
            about = duration(_FORWARD_SHARE * epoch + budget.costs.finishing())
            note(f"Fitting a head on the frozen {public_name(self.base)}: about {about}.")
            return replace(plan, finetune=replace(asked, method="features"), minutes=None)

        plan = self._with_defaults(plan)
        if allowed < epoch and asked.frozen is None:
            # To see each row once matters more than to train every layer.
            plan = replace(plan, finetune=replace(asked, frozen=self.network.dimensions.depth * 2 // 3))
            epoch = self._epoch_seconds(plan)
        if not plan.minutes and plan.epochs * epoch > allowed:
            plan = plan.shortened(allowed / (plan.epochs * epoch))
            warn(f"The teacher gets an hour, or {plan.epochs:g} epochs. For more, set finetune.epochs.")
        return super().resolve_training(plan, rows, budget.with_speeds(math.inf, rows.ids.tokens / epoch))

    def is_distributed(self, plan: Plan) -> bool:
        return plan.finetune.method == "full"

    def build_trainer(
        self, plan: Plan, rows: TransferSet, teacher: Teacher | None, outputs: Any, group: ProcessGroup
    ) -> tuple[Plan, Trainer]:
        group.check_same(rows.ids.digest())
        if plan.finetune.method == "features":
            features = self.features or methods.read_features(self.network, rows.ids, self.device)
            return plan, methods.feature_trainer(self.network, self._dataset, features, plan.training)
        methods.freeze(self.network, plan.finetune.frozen)
        methods.speed_up_last_layer(self.network)
        return plan, replace(methods.trainer_for(self.network, self._dataset, plan.training), group=group)

    def stages(self, plan: Plan, trainer: Trainer) -> list[Stage]:
        return (
            methods.head_stages(trainer)
            if plan.finetune.method == "features"
            else super().stages(plan, trainer)
        )

    def validate(self) -> dict[str, float]:
        task, val = self.data.task, self.data.corpus.val
        rows = val.take(np.random.default_rng(0).permutation(np.flatnonzero(val.labelled))[:_CURVE_ROWS])
        # A head on features trains in seconds, and each point of a curve would run the whole encoder.
        if not rows or self.network.head is not None:
            return {}
        decisions = task.decisions(torch_predictor(self.network, self.data.tokenizer, task.labels), rows)
        return {f"val/{task.metric}": task.measure(decisions, rows.labels)}

    @torch.no_grad()
    def finish_training(self, run: Run) -> None:
        methods.restore_last_layer(self.network)
        layers, (centre, spread) = [methods.last_layer(self.network)], self._target_scale
        if isinstance(self.network.head, layer_mix.LayerMix):
            layers.append(self.network.head.classifier)
        for layer in layers:
            layer.weight *= spread
            if layer.bias is not None:
                layer.bias.mul_(spread).add_(centre)

    def export(self, plan: Plan, folder: Path) -> Plan:
        head = self.network.cpu().head
        if head is not None:
            getattr(self.loaded.model.config, hub.DECOCT_KEY)["layer_mix"] = True
            (folder / layer_mix.FILE).write_bytes(save(head.state_dict()))
        hub.save_model(self.loaded, folder)
        return plan

    def _open_base(self, task: Task) -> hub.Pretrained:
        config, spec = hub.open_config(self.base), task.spec
        self._is_embedder = hub.trained_task(self.base, config) == "embedding"
        config.id2label = dict(enumerate(task.labels))
        config.label2id = {label: number for number, label in config.id2label.items()}
        config.problem_type = hub.PROBLEM_TYPES.get(spec.name)
        setattr(config, hub.DECOCT_KEY, {"pairs": spec.pairs, "abstains": spec.abstains})
        torch.manual_seed(self.recipe.training.seed)
        loaded = hub.open_base(self.base, config, spec.name)
        self.network = Adapter(loaded.model, spec)
        return loaded

    def _with_defaults(self, plan: Plan) -> Plan:
        asked, ids, base = plan.training, self.rows.ids, self.network.dimensions
        batch_rows = _ROWS if len(ids) >= _ROWS * _LEAST_STEPS / _EPOCHS else _FEW_ROWS
        fewest = _EPOCHS_FOR_MANY_LABELS if base.labels > _MANY_LABELS else _EPOCHS
        epochs = float(np.clip(_LEAST_STEPS * batch_rows / len(ids), fewest, _MOST_EPOCHS))
        rate = min(_RATE_TIMES_WIDTH / base.width, _HIGHEST_RATE)
        training = replace(
            asked,
            epochs=asked.epochs or round(epochs, 1),
            learning_rate=asked.learning_rate or float(f"{rate:.2g}"),
            batch_tokens=asked.batch_tokens or batch_rows * round(ids.tokens / len(ids)),
        )
        return replace(plan, training=training)

    def _epoch_seconds(self, plan: Plan) -> float:
        methods.freeze(self.network, plan.finetune.frozen)
        trainer = methods.trainer_for(self.network, self._dataset, plan.training)
        return trainer.measure_step_seconds(tuple(plan.losses)) * len(trainer.batches)

    def _scoring_epochs(self) -> float:
        corpus = self.data.corpus
        scored = len(corpus.scored) + _CURVE_POINTS * min(_CURVE_ROWS, len(corpus.val))
        return _FORWARD_SHARE * scored / len(self.rows.ids)

    @cached_property
    def _target_scale(self) -> tuple[float, float]:
        """The centre and the spread by which numbers are standardised for training."""
        if not self.data.task.spec.continuous:
            return 0.0, 1.0
        numbers, has_bias = self.rows.rows.labels, methods.last_layer(self.network).bias is not None
        return float(numbers.mean()) if has_bias else 0.0, float(numbers.std()) or 1.0

    @cached_property
    def _dataset(self) -> GoldDataset:
        return self._training_set()

    def _training_set(self) -> GoldDataset:
        task, gold = self.data.task, self.rows.rows.labels
        targets, repeats = task.targets(self.rows.rows, self.data.tokenizer), None
        if task.spec.continuous:
            centre, spread = self._target_scale
            targets = (gold - centre) / spread
        elif task.metric in BALANCED_METRICS:
            repeats = oversampling_counts(
                gold if gold.ndim > 1 else np.eye(len(task.labels))[gold], task.spec
            )
        return GoldDataset(self.rows.ids, targets, self.device, self.network.pad_id, repeats)
