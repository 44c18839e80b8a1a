"""A student's defaults: its precision, layer map, epochs, learning rate, batch size and optimiser."""

import math
from dataclasses import replace

import numpy as np
import torch

from compress import cost
from compress.model.config import StudentConfig
from compress.model.presets import LADDERS
from compress.paths import expanded
from distill.config.losses import HiddenStateSettings
from distill.config.sections import OptimiserName
from distill.pipeline.plan import Plan
from distill.pipeline.time_budget import PLANNED_EPOCHS
from distill.report.origin import saved_recipe
from distill.students.builder import BuiltStudent

TRAINING_TOKENS, EPOCHS = 6_200_000, (2, 30)
# On gold labels alone, a student only overfits after this.
GOLD_ONLY_TOKENS = 1_500_000
# A trained model that is being pruned gets as many tokens as these FLOPs buy at its first size, if fewer.
RECOVERY_FLOPS, _LEAST_RECOVERY_EPOCHS = 1e14, 0.1
BATCH_TOKENS, STEPS_PER_EPOCH = (128, 2048), 32
# The learning rate times the hidden size. Inherited weights need less, and so does a post-norm stack.
_RATE_TIMES_WIDTH = {"pre": 0.5, "post": 0.1, "pretrained": 0.04, "general": 0.25, "t5": 0.3}
_HIGHEST_RATE = 0.008
# A hybrid learns from five of the teacher's layers and not two, and needs less of each.
_COMPONENTS, _HYBRID_COMPONENTS = 64, 32
_ENTITY_RATE = 0.7
# A new student does best if training has this share of the time that labelling has, up to so many epochs.
_TRAINING_OVER_LABELLING, _MOST_PLANNED_EPOCHS = 0.6, 8


def resolve_for_student(plan: Plan, built: BuiltStudent) -> Plan:
    """Fills the open keys that depend on the student alone. A hybrid's were measured for it."""
    is_hybrid = built.settings.preset in LADDERS["hybrid"]
    teacher, transfer, losses = plan.teacher, plan.transfer, dict(plan.losses)
    if isinstance(hidden := losses.get("hidden"), HiddenStateSettings) and hidden.layers == "auto":
        losses["hidden"] = replace(hidden, layers="sixths" if is_hybrid else "halves")
    if teacher.components is None:
        teacher = replace(teacher, components=_HYBRID_COMPONENTS if is_hybrid else _COMPONENTS)
    if transfer.entity_rate is None and is_hybrid and built.student.config.task.output == "tags":
        transfer = replace(transfer, entity_rate=_ENTITY_RATE)
    export = replace(plan.export, precision=built.precision)
    return replace(plan, teacher=teacher, transfer=transfer, losses=losses, export=export)


def resolve_for_device(plan: Plan, device: torch.device) -> Plan:
    """Puts a GPU's fixed shapes in the plan, so that a run which resumes on a CPU has the same batches."""
    if plan.training.fixed_shapes is None and device.type == "cuda":
        return replace(plan, training=replace(plan.training, fixed_shapes=True))
    return plan


def resolve_training(plan: Plan, student: StudentConfig, tokens: int, spare_epochs: float = 0.0) -> Plan:
    """Fills the open keys of `plan.training`, for a transfer set of `tokens`.

    If there may be time for `spare_epochs`, and those are more than the default, they are planned.
    """
    asked = plan.training
    wanted = GOLD_ONLY_TOKENS if list(plan.losses) == ["gold"] else TRAINING_TOKENS
    fewest, largest_batch = float(EPOCHS[0]), BATCH_TOKENS[1]
    recovery = _recovery_tokens(plan, student)
    if recovery < wanted:
        wanted, fewest, largest_batch = round(recovery), _LEAST_RECOVERY_EPOCHS, BATCH_TOKENS[1] // 2
    # The time budget shortens all stages alike, so spare epochs would be taken from those that were set.
    if not any(stage.epochs for stage in plan.stages.values()):
        fewest = max(fewest, spare_epochs)
    if asked.tokens:
        epochs = float(f"{asked.tokens / tokens:.4g}")
    else:
        epochs = round(float(np.clip(wanted / tokens, fewest, EPOCHS[1])), 2)
    rate = learning_rate(student, plan.student.checkpoint, plan.inherit.blocks)
    batch_tokens = int(np.clip(tokens // STEPS_PER_EPOCH, BATCH_TOKENS[0], largest_batch))
    training = replace(
        asked,
        epochs=asked.epochs or (epochs if plan.stages_need("epochs") else None),
        learning_rate=asked.learning_rate or (rate if plan.stages_need("learning_rate") else None),
        batch_tokens=asked.batch_tokens or batch_tokens,
        optimiser=asked.optimiser or _optimiser(plan, student),
        tokens=None,
    )
    return replace(plan, training=training)


def learning_rate(student: StudentConfig, checkpoint: str | None, inherits_blocks: bool = False) -> float:
    """The default peak rate, which falls with the width and is lower for weights that are trained already."""
    if not (checkpoint or inherits_blocks):
        kind = str(student.norm)
    elif student.bare:
        # T5's weights are ten times as large as BERT's.
        kind = "t5"
    elif checkpoint and student.norm == "pre" and saved_recipe(expanded(checkpoint)).get("general"):
        kind = "general"
    else:
        kind = "pretrained"
    return float(f"{min(_RATE_TIMES_WIDTH[kind] / student.hidden_size, _HIGHEST_RATE):.2g}")


def epochs_to_allow_for(plan: Plan, student: StudentConfig, labelling_cost: float) -> float:
    """The epochs that `--minutes` leaves time for, where labelling a row costs so many epochs on it.

    A large trained model gains more from new rows.
    """
    if plan.student.checkpoint:
        return 1 if RECOVERY_FLOPS / cost.flops(student, 1) < TRAINING_TOKENS else PLANNED_EPOCHS
    if student.task.generates:
        return PLANNED_EPOCHS
    return float(np.clip(_TRAINING_OVER_LABELLING * labelling_cost, PLANNED_EPOCHS, _MOST_PLANNED_EPOCHS))


def _optimiser(plan: Plan, student: StudentConfig) -> OptimiserName:
    """Chooses Muon where it was measured to help: new pre-norm weights that have a teacher or generate."""
    is_new = not (plan.student.checkpoint or plan.inherit.blocks or plan.prunes)
    suits = "soft" in plan.losses or student.task.generates
    return "muon" if is_new and student.norm == "pre" and suits else "adamw"


def _recovery_tokens(plan: Plan, student: StudentConfig) -> float:
    """The tokens on which a checkpoint recovers from pruning. Other students have no such limit."""
    if plan.student.checkpoint and (plan.prunes or student.task.generates):
        return RECOVERY_FLOPS / cost.flops(student, 1)
    return math.inf
