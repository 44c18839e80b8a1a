import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from mlflow import MlflowClient

import decoct
from distill.commands.ui import run_of
from distill.report.ablation import Ablation, Row
from distill.search.sweep import _takes_hybrids, read_cells
from distill.tracking.location import tracking_uri
from tests import toys


@pytest.fixture
def sweep_file(teacher_folder, files, tmp_path):
    def write(**changes):
        shutil.copytree(files, tmp_path / "sets", dirs_exist_ok=True)
        content = {
            "teacher": teacher_folder,
            "settings": toys.quick({"training.epochs": 0.3, "student.depth": 1, "tracking.enabled": True}),
            "data": {"toy": {"train": "sets/train.csv", "test": "sets/test.csv"}},
            "variants": {"Plain": None},
            "seeds": [0, 1],
        }
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content | changes, sort_keys=False))
        return tmp_path / "sweep.yaml"

    return write


@pytest.mark.slow
def test_a_sweep_resumes_groups_its_runs_and_tabulates_them(sweep_file, files, tmp_path, capsys):
    out = tmp_path / "out"
    first = decoct.sweep(sweep_file(seeds=[0]), out).rows[0].runs[0]
    capsys.readouterr()

    variants = {"Plain": None, "wild": {"training": {"learning_rate": 1e30}}}
    table = decoct.sweep(sweep_file(variants=variants), out)

    err = capsys.readouterr().err
    assert "4 runs, of which 1 are done" in err and err.count("Training diverged") == 2
    assert err.count("has 0 rows to read") == 3
    assert table.rows[0].runs[0] == first
    folders = [out / "models" / "toy" / "plain" / f"seed-{seed}" for seed in (0, 1)]
    scores = [decoct.evaluate(folder, files / "test.csv").score for folder in folders]
    plain, wild = csv.DictReader((out / "results.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [float(plain[key]) for key in ("mean", "std")] == pytest.approx(
        [np.mean(scores), np.std(scores, ddof=1)]
    )
    assert f"Plain on toy, seed 1: accuracy {scores[1]:.2%}." in err
    assert (wild["seeds"], wild["mean"]) == ("0", "")
    shown = f"{100 * np.mean(scores):.2f} ± {100 * np.std(scores, ddof=1):.2f}"
    assert shown in (out / "results.md").read_text(encoding="utf-8")
    assert shown.replace("±", r"$\pm$") in (out / "results.tex").read_text()

    client = MlflowClient(tracking_uri())
    tags = [client.get_run(result.run_id).data.tags for result in table.rows[0].results]
    assert [(each["dataset"], each["variant"], each["seed"]) for each in tags] == [
        ("toy", "Plain", "0"),
        ("toy", "Plain", "1"),
    ]
    (parent,) = {each["mlflow.parentRunId"] for each in tags}
    assert run_of(out) == parent
    assert {file.path for file in client.list_artifacts(parent)} == {
        f"results.{s}" for s in ("md", "csv", "tex", "png")
    }

    with pytest.raises(decoct.DecoctError, match="seed-0 holds a model made by a different command"):
        decoct.sweep(sweep_file(variants={"Plain": {"student.heads": 2}}), out)


@pytest.mark.slow
def test_a_sweep_that_began_in_the_first_format_goes_on_as_it_began(sweep_file, tmp_path):
    [first] = decoct.sweep(sweep_file(seeds=[0], recipe={"format_version": 1}), tmp_path / "out").rows
    saved = first.runs[0].folder / "recipe.yaml"
    saved.write_text(saved.read_text().replace("format_version: 2", "format_version: 1"))

    [row] = decoct.sweep(sweep_file(), tmp_path / "out").rows

    later = yaml.safe_load((row.runs[1].folder / "recipe.yaml").read_bytes())
    assert row.runs[0] == first.runs[0]
    assert (later["training"]["optimiser"], later["transfer"]["splice_rate"]) == ("adamw", 0)


def test_a_variant_outranks_its_data_set_which_outranks_the_file(sweep_file, tmp_path):
    data = {
        "a": {"train": "sets/train.csv"},
        "b": {"train": "sets/test.csv", "settings": {"student.depth": 3}},
    }
    variants = {"x": {}, "y": {"student": {"depth": 4}, "recipe": "labels-only"}}

    cells = read_cells(sweep_file(data=data, variants=variants, seeds=[7]), {})

    assert [(c.data, c.variant, c.recipe.student.shape["depth"]) for c in cells] == [
        *(("a", "x", 1), ("a", "y", 4), ("b", "x", 3), ("b", "y", 4))
    ]
    assert (cells[3].recipe.data.train, [*cells[3].recipe.losses]) == (
        (f"{tmp_path}/sets/test.csv",),
        ["gold"],
    )


def test_variants_are_of_one_family_unless_they_name_their_own(sweep_file):
    def takes_hybrids(variant, earlier=None):
        cells = read_cells(sweep_file(settings={}, variants={"default": {}, "other": variant}), {})
        recipe = {"student": {"preset": earlier}, "settled": {"student.preset": earlier} if earlier else {}}
        return _takes_hybrids(cells, [recipe])

    assert takes_hybrids({"losses.gold.weight": 0}) and takes_hybrids({"student.mixer": "attention"})
    assert not takes_hybrids({"student.sharing": "none"})
    assert takes_hybrids({}, earlier="hybrid-mini") and not takes_hybrids({}, earlier="mini")
    with pytest.raises(decoct.DecoctError, match="earlier runs are hybrids, and 'other'"):
        takes_hybrids({"student.sharing": "none"}, earlier="hybrid-mini")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"variants": {"ok": {}, "typo": {"student.dept": 1}}},
            "In 'typo' on 'toy'.*Did you mean 'student.depth'",
        ),
        ({"variants": {"ok": {}, "huge": {"budget.max_params": 10}}}, "In 'huge' on 'toy'.*too small"),
        ({"variants": {"a b": {}, "A-B": {}}}, "would share a folder"),
        ({"variants": None}, "needs `variants`"),
        ({"data": {"toy": {"train": "nowhere.csv"}}}, "nowhere.csv"),
        ({"seeds": 3}, "must list whole numbers"),
        ({"seed": [3]}, "Did you mean 'seeds'"),
    ],
)
def test_a_mistake_in_any_cell_stops_the_sweep_before_its_first_run(sweep_file, tmp_path, changes, message):
    with pytest.raises(decoct.DecoctError, match=message):
        decoct.sweep(sweep_file(**changes), tmp_path / "out")

    assert not (tmp_path / "out").exists()


def test_names_stay_text_in_every_table(distilled, tmp_path):
    runs = {0: replace(distilled, score=0.8), 1: replace(distilled, score=0.9), 2: None}
    table = Ablation(tmp_path, [Row("=1+1", "50% a_b | \\x <i>", runs)])

    assert r"| 50% a\_b \| \\x \<i\> |" in table.markdown() and "85.00 ± 7.07 | 2 of 3" in table.markdown()
    assert r"50\% a\_b \textbar{} \textbackslash{}x \textless{}i\textgreater{} &" in table.latex()
    assert table.csv().splitlines()[1].startswith("'=1+1,")


def test_a_perplexity_is_shown_as_it_is_and_not_in_percent(distilled, tmp_path):
    def table(**figures):
        return Ablation(tmp_path, [Row("text", "small", {0: replace(distilled, **figures)})]).markdown()

    assert "score (%)" in table(score=0.5) and " 50.00 |" in table(score=0.5)
    assert "%" not in (plain := table(metric="perplexity", score=123.0)) and " 123.00 |" in plain
