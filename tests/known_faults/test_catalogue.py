import pytest

from harness.errors import BadInput
from harness.known_faults import catalogue, page
from harness.system import disk

OWN = """\
faults:
  mine:
    title: It finds nothing
    messages: no backend
    cause: A cause.
    affects: {My_Lib: ">=1.1,<1.4"}
    cure: A cure.
"""


def read(tmp_path, text):
    (tmp_path / "faults.yaml").write_text(text)
    return catalogue.read(tmp_path / "faults.yaml")


def test_the_manuals_page_is_made_from_the_data():
    stored = (disk.PACKAGE.parent / "docs/cures.md").read_text()
    assert stored == page.render(), "Run: python -m harness.known_faults.page > docs/cures.md"


def test_a_fault_covers_the_versions_that_it_names_however_they_are_spelt(tmp_path):
    fault = read(tmp_path, OWN)["mine"]
    assert [fault.affects_versions({"my-lib": [version]}) for version in ("1.0", "1.3", "1.4")] == [False, True, False]
    assert not fault.affects_versions({})


@pytest.mark.parametrize(
    ("old", "new", "line", "named"),
    [
        ("cure:", "cures:", 7, "Did you mean `cure`?"),
        ("    cause: A cause.\n", "", 2, "`cause`"),
        (">=1.1,<1.4", "one to four", 6, "one to four"),
        ("cure: A cure.", "cure: A cure.\n    source: 'javascript:go()'", 8, "https://"),
        ("messages: no backend", "messages: []", 4, "`messages`"),
        ("messages: no backend", "messages: ['']", 4, "`messages`"),
        ("faults:", "fault:", 1, "Did you mean `faults`?"),
        (OWN, "", 1, "`faults:`"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, line, named):
    with pytest.raises(BadInput) as error:
        read(tmp_path, OWN.replace(old, new))
    assert any(f"faults.yaml:{line}: " in text and named in text for text in str(error.value).splitlines())
