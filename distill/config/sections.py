"""The sections of a recipe, as dataclasses. The comment above each field goes into the recipe reference."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt

from compress.errors import DecoctError
from compress.settings import Count, NonNegative, Positive, Share, Size
from compress.task import TaskName
from distill.readers.examples import Columns

RuntimeName = Literal["torch", "torch-bf16", "onnx-int8"]
OptimiserName = Literal["adamw", "muon"]
HYPOTHESIS = "This example is {}."
# For each change of a stage's length: the step at which it came, and the length that was planned until then.
# Both are multiples of the final length, so they still mean something if the epochs are edited.
EarlierPlans = tuple[tuple[Positive, Positive], ...]
Method = Literal["full", "features"]


@dataclass(frozen=True)
class DataSettings:
    # `--data`: a path, or a list of them.
    train: tuple[str, ...] = ()
    # `--val`. By default, rows are held out of `train`.
    val: tuple[str, ...] = ()
    # `--test`: rows that are scored once, and influence no choice.
    test: tuple[str, ...] = ()
    # The column of the text, by header or by number from 1. `a+b` joins two.
    text_column: str | None = None
    # The column of the labels, by header or by number from 1.
    label_column: str | None = None
    # Whether to read the text alone.
    ignore_labels: bool = False
    # Maps the data's label names to the teacher's.
    label_map: dict[str, str] = field(default_factory=dict)
    # The size of a seeded sample of the training files, labelled rows first, taken before the split.
    max_rows: Size | None = None
    # The most rows to hold out for validation. By default 500; beside `test`, 200 unless it is a classifier.
    val_rows: Size | None = None
    # Tokens of a training row, and of each window of a longer text; never more than the teacher reads.
    max_length: Annotated[int, Ge(4)] = 256
    # Seeds the split, the sample and the augmented rows. Runs that differ in `training.seed` share a cache.
    seed: Count = 0
    # The column of a pair's second text.
    pair_column: str | None = None
    # Whether a question may have no answer. By default, if one in the data has none.
    abstain: bool | None = None
    # The sheet of a workbook, by name or by number from 1.
    sheet: str | None = None
    # The encoding of text files that are not Unicode, such as `cp1250`.
    encoding: str | None = None

    def columns(self, task: TaskName | None = None, pairs: bool | None = None) -> Columns:
        named = self.text_column, self.label_column, self.ignore_labels, self.pair_column
        return Columns(*named, task=task, pairs=pairs, sheet=self.sheet, encoding=self.encoding)


@dataclass(frozen=True)
class GuaranteeSettings:
    """What is promised of a classifier's trusted answers."""

    # `--min-agreement`: the share of trusted answers that must be the teacher's.
    min_agreement: Annotated[float, Gt(0), Lt(1)] | None = None
    # `--min-accuracy`: the share of trusted answers that must be right, by the labels.
    min_accuracy: Annotated[float, Gt(0), Lt(1)] | None = None
    # How many rows are held out to certify on. By default ten times the fewest that could do and at least
    # 500, but no more than a quarter of `data.train`, or three quarters of `data.val`.
    rows: Size | None = None

    def __post_init__(self) -> None:
        if self.min_agreement and self.min_accuracy:
            raise DecoctError("A model has one guarantee. Choose --min-agreement or --min-accuracy.")
        if self.rows and not self.is_asked:
            raise DecoctError("guarantee.rows needs --min-agreement or --min-accuracy. Add one.")

    @property
    def is_asked(self) -> bool:
        return bool(self.target)

    @property
    def target(self) -> float:
        return self.min_agreement or self.min_accuracy or 0.0

    @property
    def measure(self) -> str:
        return "accuracy" if self.min_accuracy else "agreement"

    @property
    def flag(self) -> str:
        return f"--min-{self.measure}"


@dataclass(frozen=True)
class TeacherSettings:
    # A hub id or a folder: the command's TEACHER. A hub id may end in @REVISION, and is saved with its
    # commit.
    name: str | None = None
    # How the teacher runs to label the transfer set. `auto` goes by the device and the teacher's size.
    runtime: Literal["auto"] | RuntimeName = "auto"
    # How many principal components of a hidden state are cached: by default 32 for a hybrid preset, and else
    # 64. With 0, whole states are computed in each step.
    components: Count | None = None
    # `--labels`: those that an LLM, a function or a zero-shot (NLI) teacher chooses among.
    labels: tuple[str, ...] = ()
    # The sentence in which an NLI teacher tries each label.
    hypothesis: str = HYPOTHESIS
    # The number of dimensions to which an embedder's vectors are reduced.
    dimensions: Size | None = None
    # What an LLM is told that each label means. `--labels FILE` sets it.
    descriptions: dict[str, str] = field(default_factory=dict)
    # What an LLM is told about the task. `--labels FILE` sets it.
    instruction: str | None = None


@dataclass(frozen=True)
class AskingSettings:
    """How a teacher that gives only answers is asked: an LLM, a function or a file."""

    # `--max-calls`: the most texts that the teacher is asked about, validation and test rows included.
    # By default 2,000.
    max_calls: Count | None = None
    # How many requests are sent side by side, by default 8; or how many texts a function gets, by default 16.
    concurrency: Size | None = None
    # How many of the nearest training rows with gold are shown in an LLM's prompt.
    demonstrations: Count = 16
    # Which rows are asked about after the first round: those that the assistant is least sure of, or any.
    selection: Literal["uncertainty", "random"] = "uncertainty"
    # A function's stored answers go by its code and its constants, or by this name if it is given.
    version: str | None = None
    # The pretrained encoder that the assistant is made from. By default the data's language picks one.
    base: str | None = None
    # Whether a second English encoder is tried on the first answers. By default, unless `base` is given.
    try_other_base: bool | None = None
    # The fingerprints of earlier teachers, whose stored answers are used as they are. `--from` sets it.
    earlier: tuple[str, ...] = ()
    # Written by `--from`: answers that were stored until this time do not count against `max_calls`.
    free_until: str | None = None
    # Written by `--from`: a lower limit than `max_calls`, for an update with few new rows.
    update_calls: Count | None = None
    # Written by a run: the folder of the assistant that it made.
    assistant: str | None = None

    @property
    def limit(self) -> int:
        """The calls that this run may make."""
        return min(each for each in (self.max_calls or 0, self.update_calls) if each is not None)


@dataclass(frozen=True)
class TransferSettings:
    # How many of the user's rows are used, labelled ones first; by default all.
    rows: Size | None = None
    # How many vocabulary words the teacher labels alone, as one-word rows; by default all.
    probes: Count | None = None
    # How many augmented rows; by default, up to 1.55M tokens in all and at most 20 times the text.
    # `--minutes` may make it fewer or more.
    augmented: Count | None = None
    # The share of the less common words that are swapped for a neighbour.
    swap_rate: Share = 0.4
    # The share of the unspliced augmented rows that are two rows joined.
    join_rate: Share = 0.33
    # The one-word rows come from a vocabulary of this size, and not from the student's own. A search sets
    # it, so that its trials have one transfer set.
    probe_vocabulary: Size | None = None
    # Whether to oversample the teacher's rare labels. By default, if the metric weighs all classes alike.
    balance: bool | None = None
    # The share of the augmented rows that are one row up to a token, and another from that token on.
    splice_rate: Share = 0.6
    # Whether to use the rows that lie inside longer ones, as phrases of a sentence do. By default they are
    # left out under `--minutes`, if they are most of the text.
    fragments: bool | None = None
    # The share of a tagger's entities that are swapped for others of their kind, in place of joining and
    # splicing rows. By default 0.7 for a hybrid preset, and else 0.
    entity_rate: Share | None = None


@dataclass(frozen=True)
class TrainingSettings:
    """What is left empty is resolved by rule, from the student and the transfer set."""

    # Seeds the weights, the dropout and the order of the batches.
    seed: Annotated[Count, Lt(2**63)] = 0
    # `cpu`, `cuda`, `cuda:N` or `mps`. `auto` is CUDA if it is there.
    device: str = "auto"
    # Passes over the transfer set; may be a fraction.
    epochs: Positive | None = None
    # The peak learning rate. In each stage the rate warms up and decays linearly.
    learning_rate: Positive | None = None
    # The tokens in a batch, padding included. A batch has rows of similar length.
    batch_tokens: Size | None = None
    # The share of a stage in which the learning rate rises.
    warmup: Share = 0.05
    # Weight decay, on matrices and embedding tables.
    weight_decay: NonNegative = 0.01
    # The norm to which the gradient is clipped.
    clip: Positive = 1.0
    # Muon trains the blocks' matrices, at four times the learning rate, and leaves the rest to AdamW.
    optimiser: OptimiserName | None = None
    # Tokens to train on, in place of `epochs`, for runs that are to cost the same on sets of different sizes.
    tokens: Size | None = None
    # Whether its batches have a few fixed shapes, and are gathered on the device. By default, on CUDA.
    # Never where the student is pruned or generates, or where the teacher runs in each step.
    fixed_shapes: bool | None = None


@dataclass(frozen=True)
class StageSettings:
    # The names of the stage's losses; by default all.
    losses: tuple[str, ...] | None = None
    # The stage's epochs; by default those of `training`.
    epochs: Positive | None = None
    # The stage's peak learning rate; by default that of `training`.
    learning_rate: Positive | None = None
    # Whether the student is pruned to the budget during the stage.
    prune: bool = False
    # Written where `--minutes` changed its length on the way, so that a repeat has the same learning rates.
    # Each pair is when that was, and the length until then, as multiples of the final length.
    earlier_plans: EarlierPlans = ()


@dataclass(frozen=True)
class FinetuneSettings:
    """How a teacher is fine-tuned. What is left empty is resolved by rule, from the base and the rows."""

    # `full` trains every weight, and `features` a head on the frozen layers.
    method: Literal["auto"] | Method = "auto"
    # The teacher's epochs, whatever the student's are.
    epochs: Positive | None = None
    # The teacher's peak learning rate.
    learning_rate: Positive | None = None
    # The tokens in one of the teacher's batches.
    batch_tokens: Size | None = None
    # How many lower layers are frozen, and with them the embeddings.
    frozen: Count | None = None
    # As a stage's: written where `--minutes` changed the epochs on the way.
    earlier_plans: EarlierPlans = ()


@dataclass(frozen=True)
class GenerationSettings:
    # The teacher's instruction, which goes before each source; or an embedder's prompt.
    prefix: str | None = None
    # How many of the teacher's likeliest tokens are cached at each position.
    top_k: Annotated[Size, Le(1024)] = 32
