from compress.bench.hardware import hardware


def test_hardware():
    found = hardware()
    assert found.keys() == {"cpu", "cores", "memory", "platform"}
    assert int(found["cores"]) >= 1
    assert found["memory"].endswith(" GB")
