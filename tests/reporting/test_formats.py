import dataclasses
import json
import re
from xml.etree import ElementTree

import jsonschema
import junitparser
import pytest
from markdown_it import MarkdownIt

from harness.api import reports
from harness.errors import BadInput
from harness.reasons import ReasonCode
from harness.reporting import json_report, output
from harness.reporting.formats import ReportFormat, renderer_for
from harness.results import stored
from harness.results.facts import ShardFacts
from harness.system import disk
from tests.reporting.made_up import NASTY, environment, mixed_run, plan_of, result, run_of, store


def render(format_name, *runs, **options):
    return reports.report(runs, format=format_name, **options).text


def test_every_format_has_a_renderer_and_only_the_terminals_is_not_redacted():
    assert [name for name in ReportFormat if not renderer_for(name).redacted] == ["table"]


def test_junit_has_a_suite_for_each_cell_and_totals_that_its_reader_agrees_with():
    junit = junitparser.JUnitXml.fromstring(render("junit", mixed_run()).encode())
    stated = (junit.tests, junit.failures, junit.errors, junit.skipped)
    junit.update_statistics()
    assert stated == (junit.tests, junit.failures, junit.errors, junit.skipped) == (12, 2, 1, 6)

    cells = {suite.name: list(suite) for suite in junit}
    assert list(cells) == ["stack.lib 1.0", "stack.lib 1.1", "stack.lib 1.2", "odd.other 1.0", "odd.other 9.0"]
    assert {case.classname for case in cells["odd.other 1.0"]} == {"odd.other 1.0"}
    types = {case.name: case.result[0].type for case in cells["stack.lib 1.1"] + cells["odd.other 9.0"]}
    assert types == {"finds (simulated)": "known failure", "trains (simulated)": "skip", "nasty": "unsupported"}
    assert any(NASTY in case.name for case in cells["odd.other 1.0"])


def test_the_json_of_a_run_and_of_a_report_obey_their_schemas():
    report = json.loads(render("json", mixed_run(), mixed_run(2, "fail")))
    assert report["history"]
    assert report["ranges"]
    for shape, document in ((stored.StoredRun, json.loads(mixed_run().render())), (json_report.Document, report)):
        validator = jsonschema.Draft202012Validator(json.loads(stored.schema(shape, "title")))
        validator.validate(document)
        document["results"][0]["outcome"] = "fine"
        assert not validator.is_valid(document)


def test_a_reports_json_stands_in_for_its_runs(tmp_path):
    runs = [store(mixed_run(), tmp_path / "first"), store(mixed_run(2, "fail"), tmp_path / "second")]
    reports.report(runs, format="json", out=tmp_path / "report.json")
    assert json.loads(render("json", tmp_path / "report.json")) == json.loads(render("json", *runs))
    for name in ("markdown", "junit"):
        assert render(name, tmp_path / "report.json") == render(name, *runs)


def test_a_reports_json_carries_reason_codes(tmp_path):
    timed_out = run_of([result("fail", reason_code=ReasonCode.TIMEOUT)])
    (file,) = reports.report(timed_out, format="json", out=tmp_path / "report.json").files
    assert json.loads(file.read_text())["results"][0]["reason_code"] == "timeout"
    assert reports.load(file).results[0].reason_code is ReasonCode.TIMEOUT


def test_markdown_has_regressions_first_and_keeps_text_as_text():
    page = MarkdownIt("commonmark").enable("table").render(render("markdown", mixed_run(), mixed_run(2, "fail")))
    first_section = page.split("<h2>")[1]
    assert "stack / finds" in first_section
    assert "odd / " not in first_section
    assert "<script>" not in page
    assert "<b>" not in page
    assert "&lt;b&gt;a|b&lt;/b&gt;" in page
    assert "@someone" not in re.sub("<code.*?</code>", "", page, flags=re.DOTALL)
    assert page.count("<sub>simulated</sub>") == page.count("<sub>not run on simulated GPUs</sub>") == 3
    assert "unsupported</td>" in page
    for chip in ("ERROR", "FAIL", "1 pass, 1 FAIL, 1 xfail"):
        assert f"{chip} <sub>CPU only</sub></td>" in page


def test_markdown_fits_a_comment_and_says_what_it_left_out():
    results = []
    for number in range(1000):
        word = "".join(chr(ord("a") + int(digit)) for digit in str(number))  # Reasons that differ in digits are one.
        results.append(result("fail", {"lib": f"1.{number}"}, reason=f"Érror: {word}" * 9))
    text = render("markdown", run_of(results))
    assert 30_000 < len(text.encode()) <= 65_536
    assert "1000 fail" in text
    assert re.search(r"And \d+ more", text)
    assert re.search(r"\d+ cells didn't fit", text)


@pytest.mark.parametrize("name", ["markdown", "junit", "json"])
def test_a_missing_shard_is_named_unless_its_sibling_has_just_ended(name):
    plan = plan_of([result(axes={"lib": "1"})], shard=1) + plan_of([result(axes={"lib": "2"})], shard=2)
    run = run_of([result(axes={"lib": "1"})], plan=plan, shard=ShardFacts(1, 2, None))
    assert "2/2" in render(name, run)
    assert "2/2" not in output.render_run(run, name)


@pytest.mark.parametrize("name", ["table", "markdown", "json", "junit"])
def test_no_format_holds_an_escape_code_or_a_command_for_actions(name, tmp_path):
    text = render(name, store(mixed_run(), tmp_path, log="::error::from the log \x1b[31mred\x1b[0m \x00 ]]>\n"))
    assert "alert(1)" in text
    assert not re.search(r"\x1b|^\s*::|##\[", text, re.MULTILINE)


def test_a_badge_counts_each_outcome_apart_and_says_simulated(tmp_path):
    with pytest.raises(BadInput, match="--suite"):
        render("badge", mixed_run())
    files = reports.report(mixed_run(), format="badge", out=tmp_path).files
    assert {path.name: ElementTree.parse(path).getroot()[0].text for path in files} == {
        "stack.svg": "stack: 2 pass, 1 known fail, 3 skip (simulated)",
        "odd.svg": "odd: 1 pass, 1 known fail, 2 fail, 1 unsupported, 1 error",
    }


@pytest.mark.parametrize(("where", "named"), [({}, "lib 1.0; stack: lib 1.2"), ({"lib": "1.1"}, "--where")])
def test_constraints_need_exactly_one_cell_that_passed(where, named):
    with pytest.raises(BadInput, match=named):
        render("constraints", mixed_run(), where=where)


def test_a_package_that_no_index_has_is_named_and_not_pinned():
    run = mixed_run()
    run.facts.environments["1.2"]["packages"][1].update(source="git", build="0123456789abcdef")
    (cell,) = json.loads(render("json", run, where={"lib": "1.2"}))["cells"]
    assert cell["install"].endswith("--no-deps helper==1.0")
    assert "0123456789ab" in cell["limits"][0]
    assert "lib==" not in render("constraints", run, where={"lib": "1.2"})


def test_a_cell_of_someones_own_environment_has_no_install_line():
    run = mixed_run()
    run.facts.environments["1.2"]["packages"][0].update(source="installed")
    run = dataclasses.replace(run, facts=dataclasses.replace(run.facts, in_env="/opt/env/bin/python"))
    (cell,) = json.loads(render("json", run, where={"lib": "1.2"}))["cells"]
    assert (cell["passed"], cell["install"]) == (True, None)


def test_a_site_replaces_an_earlier_one_and_nobody_elses_files(tmp_path):
    reports.report(mixed_run(), format="html", out=tmp_path)
    assert [len(list((tmp_path / name).rglob("*.txt"))) for name in ("constraints", "locks")] == [2, 2]
    (tmp_path / "badges/mine.svg").write_text("<svg/>")
    reports.report(mixed_run(), format="html", out=tmp_path, suites="odd")
    assert {path.name for path in tmp_path.glob("*/*.svg")} == {"odd.svg", "mine.svg"}
    assert list(tmp_path.rglob("*.txt")) == []

    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(BadInput, match=r"index\.html"):
        reports.report(mixed_run(), format="html", out=tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_our_own_report_is_small_and_is_what_its_data_gives(tmp_path):
    published = disk.PACKAGE.parent / "reports"
    assert render("markdown", published / "report.json") + "\n" == (published / "README.md").read_text()
    badges = reports.report(published / "report.json", format="badge", out=tmp_path).files
    published_badges = list(published.glob("badges/*"))
    assert {path.name: path.read_text() for path in badges} == {
        path.name: path.read_text() for path in published_badges
    }
    assert sum(path.stat().st_size for path in [*published.glob("*.*"), *published_badges]) < 5_000_000


def test_a_cuda_cell_that_passed_with_no_gpu_says_so_and_the_newest_torch_comes_first():
    results = [
        result("pass", {"torch": torch}, suite=suite, environment=suite, probe={"cuda": "11.7"})
        for suite, torch in {"old": "1.13.1", "new": "2.0.1"}.items()
    ]
    environments = {"old": environment(torch="1.13.1"), "new": environment(torch="2.0.1")}
    page = reports.report(run_of(results, environments=environments), format="markdown").text
    assert page.index("## new") < page.index("## old")
    assert page.count("<sub>CPU only</sub>") == page.count("Passed on CPUs only") == 2
