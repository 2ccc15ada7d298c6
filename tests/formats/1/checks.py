def test_passes():
    assert len("a") == 1


def test_fails():
    assert len("a") == 2
