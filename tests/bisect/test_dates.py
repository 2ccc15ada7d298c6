import shlex

from tests.bisect.conftest import BROKEN

USES = "import dep; dep.check()"


def test_the_upload_is_named_even_among_many_that_change_nothing(project, ask, publish):
    publish("lib", {"1.0": USES}, requires=["dep", "noise<2"])
    publish("noise", {"1.0": ""})
    for day in range(1, 29):
        publish("noise", {f"2.{day}": ""}, uploaded=f"2021-02-{day:02}T12:00:00Z")
    publish("dep", {"1.0": ""})
    publish("dep", {"1.1": ""}, uploaded="2021-02-03T00:00:00Z")
    publish("dep", {"2.0": BROKEN}, uploaded="2021-02-05T00:00:00Z", yanked=True)
    publish("dep", {"2.1": BROKEN}, uploaded="2021-02-10T08:09:10.123456Z")
    publish("dep", {"2.2": BROKEN}, uploaded="2021-02-20T00:00:00Z")

    done = ask("2021-01-01", "2021-03-01", "--with", "lib", package=None)

    assert done.pair == ["2021-02-10T08:09:09.123456Z", "2021-02-10T08:09:10.123456Z"]
    assert done.json["changes"] == [{"package": "dep", "good": "1.1", "bad": "2.1"}]
    assert (done.json["requirement"], len(done.json["probes"]) <= 4) == ("dep<2.1", True)
    assert "dep 2.0 went untried" in done.json["notes"][0]
    again = project.cumatrix(*shlex.split(done.json["reproduce"])[1:], "--format=json")
    assert again.by("suite") == {"good": "pass", "bad": "fail"}


def test_a_package_that_is_in_neither_end_can_be_the_one_to_blame(ask, publish):
    publish("lib", {"1.0": ""})
    publish("dep", {"1.0": ""})
    publish("lib", {"1.1": USES}, requires=["dep"], uploaded="2021-01-01T00:00:00Z")
    publish("dep", {"2.0": BROKEN}, uploaded="2021-02-01T00:00:00Z")
    publish("lib", {"1.2": BROKEN}, uploaded="2021-03-01T00:00:00Z")
    done = ask("2020-06-01", "2021-06-01")
    assert (done.json["bad"], done.json["blame"]["packages"]) == ("2021-02-01T00:00:00Z", ["dep"])


def test_a_later_good_date_finds_the_upload_that_cured_it(ask, publish):
    publish("lib", {"1.0": BROKEN})
    publish("lib", {"1.1": ""}, uploaded="2021-01-01T00:00:00Z")
    publish("lib", {"1.2": ""}, uploaded="2021-02-01T00:00:00Z")
    done = ask("2021-06-01", "2020-06-01", "--format=table")
    assert "It was fixed at 2021-01-01 00:00:00 UTC, with lib 1.1." in done.out and "lib>=1.1" in done.out


def test_dates_that_fail_in_another_way_are_a_range(ask, publish):
    publish("lib", {"1.0": USES}, requires=["dep"])
    publish("dep", {"1.0": ""})
    publish("dep", {"1.1": "raise KeyError(1)"}, uploaded="2021-01-01T00:00:00Z")
    publish("dep", {"1.2": BROKEN}, uploaded="2021-02-01T00:00:00Z")
    done = ask("2020-06-01", "2021-06-01")
    assert (done.pair[1:], done.json["requirement"]) == (["2021-01-01T00:00:00Z", "2021-02-01T00:00:00Z"], "dep<=1.0")
