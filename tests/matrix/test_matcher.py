import pytest
from packaging.version import Version

from harness.matrix import values
from harness.matrix.matcher import matches

FACTS = {"cuda": ["cu116"], "torch": ["1.12.1+cu116"], "lib": ["1.8.6", "latest"], "python": ["3.10"], "x": ["none"]}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, True),
        ({"cuda": ["cu113", "cu116"]}, True),
        ({"cuda": ["cu116"], "lib": ["1.7.7"]}, False),
        ({"lib": ["1.8"]}, True),
        ({"lib": ["==1.8"]}, False),
        ({"lib": [">=1.8.0,<1.9.4"]}, True),
        ({"lib": ["latest"]}, True),
        ({"lib": ["oldest"]}, False),
        ({"torch": ["1.12.1"]}, True),
        ({"torch": ["1.12.1+cu113"]}, False),
        ({"python": ["3.1"]}, False),
        ({"python": [">=3.9"]}, True),
        ({"x": ["none"], "absent": ["none"]}, True),
        ({"x": ["<1"]}, False),
        ({"absent": ["!=1"]}, False),
    ],
)
def test_every_key_must_match_one_of_its_values(rule, expected):
    assert matches(rule, FACTS) is expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1.8", ["1.8.10"]),
        (">=1.8.1,<2", ["1.8.2", "1.8.10", "1.80.0"]),
        ("==1.8.*", ["1.8.0", "1.8.2", "1.8.10"]),
        ("latest", ["1.80.0"]),
        ("oldest", ["1.8.0"]),
        ("1.9", []),
    ],
)
def test_a_value_comes_to_its_releases(value, expected):
    releases = map(Version, ["1.8.10", "1.8.0rc1", "1.8.0", "1.8.2", "1.80.0", "2.0.0rc1"])
    assert values.settled("lib", value) is None
    assert values.choose("lib", value, releases) == expected


def test_a_specifier_of_pythons_gives_each_series_once():
    releases = map(Version, ["3.6.15", "3.9.1", "3.9.2", "3.10.4", "3.11.0rc1"])
    assert values.choose("python", "<3.12", releases) == ["3.9", "3.10"]


@pytest.mark.parametrize(("pattern", "expected"), [("<=3.10", True), (">3.10", False), (">=3.10.1", True)])
def test_a_rule_sees_pythons_patch_only_if_it_names_one(pattern, expected):
    assert matches({"python": [pattern]}, {"python": ["3.10", "3.10.4"]}) is expected
