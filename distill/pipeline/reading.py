"""Reads a command's data as its model needs it, and finds whether that model is to generate text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from compress.errors import DecoctError
from compress.task import TaskName, TaskSpec
from distill.config.recipe import Recipe
from distill.host.formatting import printable
from distill.host.progress import note
from distill.readers.examples import Source
from distill.teachers.answers.opening import gives_only_answers, is_answers_file
from distill.teachers.task_detection import implied_generator_task, possible_generator_task, task_for_data
from distill.transfer.corpus import Inputs


def say_what_was_read(inputs: Inputs) -> None:
    """Notes each file's format, and the columns that were used."""
    for _, table in inputs.by_role():
        for line in table.describe().split("\n"):
            note(printable(line))


def read_recipe_inputs(recipe: Recipe, has_teacher: bool = True) -> Inputs:
    """Reads the files that a recipe names, when its task is known already."""
    data, teacher = recipe.data, recipe.teacher
    if gives_only_answers(teacher.name, bool(teacher.labels)):
        return _read_for_asking(recipe, [data.train, data.val, data.test])
    needed = task_for_data(teacher.name if has_teacher else None, recipe.task, bool(teacher.labels))
    return Inputs.read(data, data.train, data.val, data.test, *needed, teacher.labels)


def read_inputs(
    recipe: Recipe, sources: Sequence[Sequence[Source]], has_teacher: bool
) -> tuple[TaskName | None, Inputs]:
    """Reads the `sources` of each role. Also returns the task, if it is a generator's that was not named.

    BART and GPT-2 can be generators or bases for a teacher, and are taken as bases where rows have labels.
    """
    name, prefix = recipe.teacher.name, recipe.generation.prefix
    if has_teacher and gives_only_answers(name, bool(recipe.teacher.labels)):
        return None, _read_for_asking(recipe, sources)

    def read(task: TaskName | None) -> Inputs:
        needed = task_for_data(
            name if has_teacher and sources[0] else None, task, bool(recipe.teacher.labels)
        )
        return Inputs.read(recipe.data, sources[0], sources[1], sources[2], *needed, recipe.teacher.labels)

    if recipe.task or recipe.teacher.labels or not (name and sources[0]):
        return None, read(recipe.task)
    task = implied_generator_task(name, prefix, labelled=True)
    possible = None if task else possible_generator_task(name)
    if possible:
        # The rows are read more than once.
        sources = [[list(each) if isinstance(each, Iterator) else each for each in role] for role in sources]
        if not _has_targets(read, possible):
            inputs = read(None)
            if any(row.has_gold for row in inputs.examples("train")):
                return None, inputs
        task = implied_generator_task(name, prefix, labelled=False)
    return task, read(task)


def _read_for_asking(recipe: Recipe, sources: Sequence[Sequence[Source]]) -> Inputs:
    """Reads the rows for a teacher that gives only answers, and that teacher too if it is a file."""
    name, (train, val, test) = recipe.teacher.name, sources
    answers = name if is_answers_file(name) else None
    labels, is_update = recipe.teacher.labels, bool(recipe.asking.earlier)
    return Inputs.read(
        recipe.data, train, val, test, recipe.task, None, labels, answers, whole_logs=is_update
    )


def _has_targets(read: Callable[[TaskName], Inputs], task: TaskName) -> bool:
    """Whether the rows read as sources with target texts. Labels repeat, and those do not."""
    with suppress(DecoctError):
        rows = read(task).examples("train") if TaskSpec(task).has_source else []
        return 2 * len({row.targets for row in rows if row.targets}) > len(rows)
    return False
