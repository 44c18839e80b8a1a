import pytest

from compress.errors import DecoctError
from compress.runtime.folder import FILES
from distill.host.collection import Collection, DeadEnd


def collection(tmp_path, overwrite=False):
    return Collection(tmp_path / "study", "study", ["report.html", "models/one"], overwrite)


def fill(tmp_path, request="a"):
    with collection(tmp_path).open(request, "done"):
        (tmp_path / "study/models/one").mkdir(parents=True, exist_ok=True)
        for name in ("report.html", *(f"models/one/{file}" for file in FILES)):
            (tmp_path / "study" / name).write_text("ours")


def test_it_is_finished_only_in_the_state_that_it_was_left_in(tmp_path):
    fill(tmp_path)

    assert collection(tmp_path).finished("a", "done")
    assert not collection(tmp_path).finished("a", "more")
    with pytest.raises(KeyboardInterrupt), collection(tmp_path).open("a", "more"):
        raise KeyboardInterrupt
    assert not collection(tmp_path).finished("a", "done")


def test_overwrite_is_needed_and_removes_only_what_decoct_wrote(tmp_path):
    fill(tmp_path)
    mine = [tmp_path / "study/notes.txt", tmp_path / "study/models/one/notes.txt"]
    mine.append(tmp_path / "study/models/copy/model.onnx")
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")

    with pytest.raises(DecoctError, match="Add --overwrite"):
        fill(tmp_path, "b")
    with collection(tmp_path, overwrite=True).open("b", "done"):
        left = {path for path in (tmp_path / "study").rglob("[!.]*") if path.is_file()}

    assert left == {*mine}


@pytest.mark.parametrize("name", ["study", "study.partial"])
def test_a_folder_of_other_files_is_refused(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "thesis.tex").touch()

    with pytest.raises(DecoctError, match="holds other files"):
        collection(tmp_path, overwrite=True)


@pytest.mark.parametrize(("ending", "restarts"), [(KeyboardInterrupt, False), (DeadEnd, True)])
def test_overwrite_resumes_what_was_stopped_and_restarts_what_came_to_nothing(tmp_path, ending, restarts):
    with pytest.raises(ending), collection(tmp_path).open("a", "done"):
        (tmp_path / "study/report.html").touch()
        raise ending

    with collection(tmp_path, overwrite=True).open("a", "done"):
        assert (tmp_path / "study/report.html").exists() != restarts


def test_two_commands_cannot_share_a_folder(tmp_path):
    with collection(tmp_path).open("a", "done"), pytest.raises(DecoctError, match="Another command"):
        fill(tmp_path)
