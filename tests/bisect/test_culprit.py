import pytest

from tests.bisect.conftest import BROKEN

USES = "import dep; dep.check()"


@pytest.mark.parametrize(
    ("lib", "dep", "blame"),
    [
        (USES, BROKEN, {"packages": ["dep"], "how": "tested"}),
        (BROKEN, "", {"packages": ["lib"], "how": "tested"}),
        (BROKEN, BROKEN, {"packages": ["dep", "lib"], "how": "either"}),
    ],
    ids=["the dependency", "the release", "both"],
)
def test_of_several_packages_that_moved_the_one_to_blame_is_found_by_running_mixes(ask, publish, lib, dep, blame):
    publish("dep", {"1.0": "", "2.0": dep})
    publish("bystander", {"1.0": ""})
    publish("lib", {"1.0": USES}, requires=["dep<2"])
    publish("lib", {"2.0": lib}, requires=["dep>=2", "bystander"])

    answer = ask("1.0", "2.0").json

    assert answer["blame"] == blame
    moved = [tuple(change.values()) for change in answer["changes"]]
    assert moved == [("bystander", None, "1.0"), ("dep", "1.0", "2.0"), ("lib", "1.0", "2.0")]
    assert [probe["at"] for probe in answer["probes"]] == ["2.0", "1.0"]


def test_packages_that_work_only_in_step_are_not_told_apart(ask, publish):
    in_step = "import dep; assert dep.VERSION == VERSION, 'out of step'; dep.check()"
    publish("dep", {"1.0": "", "2.0": BROKEN})
    for version in ("1.0", "2.0"):
        publish("lib", {version: in_step}, requires=[f"dep=={version}"])
    assert ask("1.0", "2.0").json["blame"] == {"packages": ["dep", "lib"], "how": "inseparable"}


def test_a_release_that_stops_declaring_what_it_imports_is_itself_to_blame(ask, publish):
    publish("dep", {"1.0": ""})
    publish("lib", {"1.0": USES}, requires=["dep"])
    publish("lib", {"2.0": USES}, uploaded="2021-01-01T00:00:00Z")
    said = " ".join(ask("2020-06-01", "2021-06-01", "--format=table").out.split())
    assert "with lib 2.0." in said and "lib is the cause: the bad side doesn't bring in dep" in said
