"""The commands that train and track."""

from typing import Annotated

import decoct
from decoct.cli import options
from decoct.cli.options import option


def distill(
    out: Annotated[str, option("DIR", "The model folder to write.")],
    teacher: options.Teacher = None,
    data: options.Data = None,
    val: options.Val = None,
    test: options.Test = None,
    max_params: options.MaxParams = None,
    max_size: options.MaxSize = None,
    minutes: options.Minutes = None,
    student: Annotated[
        str | None, option("NAME", "A preset, or a pretrained checkpoint to start from.")
    ] = None,
    recipe: options.RecipeFile = None,
    settings: options.Settings = None,
    plugin: options.Plugins = None,
    seed: options.Seed = None,
    device: options.Device = None,
    task: options.Task = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    ignore_labels: options.IgnoreLabels = False,
    experiment: options.Experiment = None,
    name: options.Name = None,
    tag: options.Tags = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a tiny student from a teacher and some text.

    Example: decoct distill owner/model --data reviews.csv --max-size 1MB --out tiny
    """
    from distill.losses.registry import run_plugins
    from distill.report.summary import as_text

    run_plugins(plugin or [])
    result = decoct.distill(
        teacher,
        data or None,
        out,
        student=student,
        val=val or None,
        test=test or None,
        max_params=max_params,
        max_size=max_size,
        minutes=minutes,
        recipe=recipe,
        settings=options.pairs(settings, "--set"),
        seed=seed,
        device=device,
        task=task,
        text_column=text_column,
        label_column=label_column,
        ignore_labels=ignore_labels,
        experiment=experiment,
        name=name,
        tags=options.pairs(tag, "--tag"),
        overwrite=overwrite,
    )
    print(f"{as_text(result)}\nThe model is in {out}.")


def ui(port: Annotated[int, option("N", "5000 by default.")] = 5000) -> None:
    """Show every run in MLflow's dashboard, on this machine only."""
    decoct.ui(port)
