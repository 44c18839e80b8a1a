"""What the tests of the readers are given."""

import pytest


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save
