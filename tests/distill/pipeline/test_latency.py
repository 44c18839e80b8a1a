"""`--max-latency`. Most tests put a formula in place of the clock, so that they cannot flake."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import decoct
from compress import cost
from compress.bench.latency import Latency
from compress.budget import parse_milliseconds
from compress.runtime.loading import load_tokenizer
from distill.config.sources import compose, read_recipe
from distill.data.tokens import encode
from distill.pipeline.latency import MARGIN, Stopwatch, fit_latency
from distill.training import trainer
from tests import toys

pytestmark = pytest.mark.usefixtures("whole_timing")


@pytest.fixture
def fitted(context, monkeypatch, tmp_path):
    """On a machine that takes a millisecond for a million FLOPs. Gives a student's settings and its p95."""
    timed = []

    @contextmanager
    def exported(self, design, precision):
        timed.append((design.student.config, design.tokenizer))
        yield tmp_path

    def p95(config, tokenizer):
        lengths = encode(tokenizer, context.data.corpus.val.texts).lengths
        return cost.flops(config, int(np.percentile(lengths, 95))) / 1e6

    monkeypatch.setattr(Stopwatch, "exported", exported)
    monkeypatch.setattr(Stopwatch, "time", lambda _, folder: Latency(0, p95(*timed[-1])))

    def fit(limit, settings=None, context=context):
        recipe = compose(None, None, {"budget.max_latency": limit} | (settings or {}), {})
        design = context.builder.build(fit_latency(recipe, context), recipe.budget, recipe.export)
        return design.settings, p95(design.student.config, design.tokenizer)

    return fit


def test_a_loose_limit_changes_nothing(fitted):
    student, _ = fitted("1s")

    assert (student.preset, student.shape["max_length"]) == ("tiny", 64)


def test_a_limit_is_not_met_by_reading_less_of_a_row(fitted):
    limit = fitted("1s")[1]

    student, taken = fitted(limit)

    assert student.preset != "tiny" and student.shape["max_length"] == 64
    assert taken <= MARGIN * limit


def test_a_tight_limit_takes_a_smaller_body_and_keeps_the_words(fitted):
    whole, limit = fitted("1s")

    student, taken = fitted(limit / 4)

    assert student.preset == "nano" and taken <= limit / 4
    assert [student.shape[key] for key in ("vocab_size", "embedding_size")] == [whole.shape["vocab_size"], 32]


def test_a_hybrid_loses_a_pass_before_it_gives_way_to_a_transformer(fitted, context):
    hybrids = replace(context, builder=context.builder.with_hybrids("hybrid-tiny"))
    three_passes = fitted("1s", {"student.preset": "hybrid-nano", "student.embedding_size": 40})[1]

    student, _ = fitted(three_passes, context=hybrids)

    assert (student.preset, student.shape["depth"]) == ("hybrid-nano", 2)


def test_what_the_user_set_is_not_traded(fitted):
    limit = 0.6 * fitted("1s")[1]

    assert fitted(limit / 0.6 * 1.01, {"student.preset": "tiny"})[0].preset == "tiny"
    assert fitted(limit, {"student.max_length": 40})[0].shape["max_length"] == 40
    with pytest.raises(decoct.DecoctError, match=r"out of reach on one CPU thread.*Raise it to"):
        fitted(limit, {"student.preset": "tiny"})


@pytest.mark.parametrize(
    ("typed", "ms"), [("5ms", 5), ("0.5 ms", 0.5), ("300µs", 0.3), ("1s", 1000), (2.5, 2.5)]
)
def test_a_latency_is_read_as_people_type_it(typed, ms):
    assert parse_milliseconds(typed) == ms


@pytest.mark.slow
def test_a_real_run_reads_short_rows_from_the_same_cache_and_resumes_with_its_first_student(
    distilled, teacher_folder, files, tmp_path, monkeypatch, capsys
):
    def run():
        settings, test = toys.quick({"student.max_length": 8, "student.depth": 1}), files / "test.csv"
        return decoct.distill(
            teacher_folder,
            files / "train.csv",
            tmp_path / "m",
            test=test,
            max_latency="1s",
            settings=settings,
        )

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "step", interrupt)
        run()
    first = capsys.readouterr().err
    result = run()

    assert "has 0 rows to read" in first
    assert "Latency:" in first and "Latency:" not in capsys.readouterr().err
    assert 0 < result.budget_p95_ms < 1000 and result.score >= 0.9
    assert len(load_tokenizer(result.folder).encode("the film is good " * 9)) == 8
    assert read_recipe(result.folder / "recipe.yaml")["budget"]["max_latency"] == "1000.0"
