"""Uploading to a hub, and loading from it."""

import shutil

import pytest

import decoct
from tests.hub_server import hub_server
from tests.native_models import TEXTS, nearly


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with hub_server() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        yield server


def uploaded(hub, name):
    folder = hub.revisions[name, "main"][1]
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_model_goes_up_privately_with_no_path_or_stray_file_and_loads_by_its_id(
    hub, distilled, files, tmp_path
):
    folder = shutil.copytree(distilled.folder, tmp_path / "tiny")
    (folder / "customers.csv").write_text("private")
    paths = [str(each).encode() for each in (files, tmp_path.parent)]

    address = decoct.push(folder, "owner/tiny")

    sent = uploaded(hub, "owner/tiny")
    assert (address, hub.private) == (f"{hub.address}/owner/tiny", {"owner/tiny": True})
    assert sent.keys() == {path.name for path in distilled.folder.iterdir()}
    assert all(path in (folder / "recipe.yaml").read_bytes() for path in paths)
    assert [name for name, content in sent.items() if any(path in content for path in paths)] == []
    assert b"fingerprint" not in sent["metrics.json"] and b"instruction" not in sent["recipe.yaml"]
    assert decoct.load("owner/tiny").predict(TEXTS) == decoct.load(folder).predict(TEXTS)
    assert decoct.evaluate("owner/tiny", files / "test.csv").score == distilled.score


def test_a_native_export_replaces_an_earlier_model_and_its_library_never_travels(hub, distilled, tmp_path):
    exported = decoct.export(distilled.folder, tmp_path / "native", format="native").folder
    decoct.push(distilled.folder, "owner/tiny")
    decoct.push(exported, "owner/tiny")
    hub.push("stranger/tiny", exported)

    sent = uploaded(hub, "owner/tiny")
    assert sent.keys() == {"model.decoct", "decoct.c", "decoct.h", "README.md", "metrics.json", "recipe.yaml"}
    for name in ("owner/tiny", "stranger/tiny"):
        assert decoct.load(name).predict(TEXTS) == nearly(decoct.load(distilled.folder).predict(TEXTS))
    assert [path for path in hub.asked if "libdecoct" in path] == []


def test_a_public_repository_is_written_only_when_asked(hub, distilled):
    decoct.push(distilled.folder, "owner/open", public=True)
    before = hub.revisions["owner/open", "main"]

    with pytest.raises(decoct.DecoctError, match="exists and is public"):
        decoct.push(distilled.folder, "owner/open")
    assert (hub.private, hub.revisions["owner/open", "main"]) == ({"owner/open": False}, before)


def test_what_cannot_be_uploaded_is_named(hub, distilled, files, tmp_path):
    damaged = shutil.copytree(distilled.folder, tmp_path / "damaged")
    (damaged / "model.onnx").write_bytes(b"")
    hub.failing["/api/repos/create"] = 401
    cases = [
        (files, "owner/a", "not a model folder or an export"),
        (damaged, "owner/a", "model.onnx has changed"),
        (distilled.folder, "a", "OWNER/NAME"),
        (distilled.folder, "owner/a", "hf auth login"),
    ]

    for model, name, cause in cases:
        with pytest.raises(decoct.DecoctError, match=cause):
            decoct.push(model, name)
    assert hub.revisions == {}
