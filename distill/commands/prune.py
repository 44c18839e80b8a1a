"""What `decoct prune` adds to a distillation: the model is the student, and it has a teacher of its own."""

from contextlib import suppress
from typing import Any

from compress.errors import DecoctError
from compress.paths import expanded
from compress.pretrained import encoders, hub
from compress.pretrained.files import without_commit
from compress.runtime.folder import is_model_folder, read_config
from compress.settings import section
from distill.config.recipe import CHANGEABLE_IN_A_CHECKPOINT
from distill.config.sources import RecipeSource, absolute_name, read_recipe, without_resolved
from distill.host.progress import note, warn
from distill.report.origin import saved_recipe, saved_section, teacher_of, teaching_network
from distill.teachers.layer_mix import saved_mix


def pruning_recipe(model: str, source: RecipeSource, has_teacher: bool) -> dict[str, Any]:
    """Returns the plain data of the recipe `source`, changed to prune `model`. Loads no weights."""
    folder, values = expanded(model), without_resolved(read_recipe(source))[0]
    del values["settled"]
    if not is_model_folder(folder) and (reason := encoders.unsupported(hub.open_config(model))):
        raise DecoctError(f"{model} cannot be pruned: {reason}. Use decoct distill.")
    if not is_model_folder(folder) and saved_mix(model, hub.open_config(model)):
        raise DecoctError(f"{model} cannot be pruned: its head mixes layers. Use decoct distill.")
    teacher, data = (section(values.get(name), name) for name in ("teacher", "data"))
    if not has_teacher and not teacher.get("name"):
        teacher["name"] = absolute_name(_default_teacher(model))
        if teacher["name"] == teacher_of(folder):
            saved = saved_section(folder, "teacher")
            teacher = {
                key: saved[key] for key in ("labels", "hypothesis", "dimensions") if key in saved
            } | teacher
            if (prefix := saved_section(folder, "generation").get("prefix")) is not None:
                values["generation"] = {"prefix": prefix} | section(values.get("generation"), "generation")
    if is_model_folder(folder):
        values["task"] = values.get("task") or read_config(folder)["task"]
        values["metric"] = values.get("metric") or saved_recipe(folder).get("metric")
    data.setdefault("label_map", saved_section(folder, "data").get("label_map"))
    student = section(values.get("student"), "student")
    student = {key: value for key, value in student.items() if key in CHANGEABLE_IN_A_CHECKPOINT}
    stages = {
        name: section(each, f"stages.{name}")
        for name, each in section(values.get("stages"), "stages").items()
    }
    if not any(str(stage.get("prune")).lower() == "true" for stage in stages.values()):
        stages.setdefault(next(reversed(stages), "main"), {})["prune"] = True
    student["checkpoint"] = absolute_name(model)
    return values | {"teacher": teacher, "data": data, "student": student, "stages": stages}


def _default_teacher(model: str) -> str:
    """Returns the teacher that made a student, under which it recovers best. Any other model is its own."""
    if not (teacher := teaching_network(expanded(model))):
        return model
    with suppress(DecoctError):
        if is_model_folder(expanded(teacher)) or hub.open_config(teacher):
            note(f"The teacher is the model's own, {without_commit(teacher)}.")
            return teacher
    warn(
        f"The model's teacher, {teacher}, cannot be opened, so it teaches itself. To name one, add --teacher."
    )
    return model
