"""The notes under a table: each fault once, placed truly, with one command."""

import re

import pytest

from harness.reporting import table, terminal
from harness.results.merge import merge
from tests.reporting.made_up import environment, result, run_of

COMMAND = re.compile(r"^ *(?:narrow it|rerun|look inside): (cumatrix .*)", re.MULTILINE)


def draw(results, verbose=False, **facts):
    return table.suite(run_of(results, **facts), "a", verbose=verbose)


def unwrapped(text):
    return " ".join(text.split())


def along_lib(outcomes, **fields):
    return [result(outcome, {"lib": version}, **fields) for version, outcome in outcomes.items()]


def test_a_fault_that_scenarios_tests_and_cells_share_has_one_error_line_and_one_command():
    outcomes = {"1.0": "pass", "1.1": "fail", "1.2": "fail"}
    results = along_lib(outcomes, scenario="one") + along_lib(outcomes, scenario="two", gpus="simulated")
    for number in range(30):
        results += along_lib(outcomes, scenario="unit", test=f"t.py::test_{number}")

    text = draw(results)
    detailed = draw(results, verbose=True)

    assert (text.count("Boom: it"), len(COMMAND.findall(text)), text.count("log:")) == (1, 1, 0)
    assert "one and two (simulated GPUs) fail" in text
    assert "30 tests in unit fail" in text
    assert detailed.count("Boom: it") == 1
    assert len(set(COMMAND.findall(detailed))) == 2 + detailed.count("log:") == 2 + 64


def test_a_break_and_a_fix_are_placed_by_version_and_only_between_verdicts():
    text = draw(along_lib({"1.10": "pass", "1.7": "pass", "1.8": "skip", "1.9": "fail"}))
    assert re.search(r"s fails with lib 1.9\. .* after 1.7, up to 1.9\. .* after 1.9, up to 1.10\.", unwrapped(text))
    assert COMMAND.findall(text)[0].startswith("cumatrix bisect s --package lib --good 1.7 --bad 1.9")


@pytest.mark.parametrize(
    ("consecutive", "exact", "command"),
    [
        ([], [], "bisect s --package lib --good 1.0 --bad 1.1"),
        ([["1.0", "1.1", "1.2", "1.3"]], ["1.1"], "bisect s --package lib --good 1.3 --bad 1.1"),
        ([["1.0", "1.1", "1.3"]], ["1.1", "1.3"], "run -k s --where lib==1.1"),
    ],
)
def test_a_release_is_named_only_if_none_lies_before_it_and_is_then_not_searched_for(consecutive, exact, command):
    text = draw(along_lib({"1.0": "pass", "1.1": "fail", "1.3": "pass"}), consecutive={"lib": consecutive})
    assert re.findall(r"(?:broke|is) in (\d\.\d)", unwrapped(text)) == exact
    assert COMMAND.findall(text)[0].startswith(f"cumatrix {command}")


def test_a_fault_does_not_get_the_break_or_the_fix_of_its_neighbour():
    results = along_lib({"1.0": "pass", "4.0": "pass"})
    results += along_lib({"2.0": "fail"}, reason="Early") + along_lib({"3.0": "fail"}, reason="Late")

    early, late = draw(results).split("FAIL: ")[1:]

    assert ("broke" in early, "fix" in early, "--good 1.0 --bad 2.0" in early) == (True, False, True)
    assert ("broke" in late, "fix" in late, "--good 4.0 --bad 3.0" in late) == (False, True, True)


def test_other_axes_are_named_only_where_they_matter():
    def crossed(failing_pythons):
        results = []
        for python in ("3.9", "3.10", "3.11"):
            results.append(result("pass", {"python": python, "lib": "1"}))
            results.append(result("fail" if python in failing_pythons else "pass", {"python": python, "lib": "2"}))
        return unwrapped(draw(results))

    assert "fails with lib 2. " in crossed(["3.9", "3.10", "3.11"])
    assert "fails with lib 2 on python 3.9 and python 3.11. " in crossed(["3.9", "3.11"])


def test_packages_that_moved_with_the_axis_are_named():
    environments = {
        "old": environment(lib="1", numpy="1.26", six="1"),
        "new": environment(lib="2", numpy="2.0", six="1"),
    }
    results = [result("pass", {"lib": "1"}, environment="old"), result("fail", {"lib": "2"}, environment="new")]
    assert "up to 2 (numpy changed with it)" in draw(results, environments=environments)


def test_a_known_failure_with_the_same_error_does_not_hide_an_unexpected_one():
    results = along_lib({"1.0": "pass"}) + along_lib({"2.0": "fail"}, expected=True) + along_lib({"3.0": "fail"})
    text = draw(results)
    assert "\nFAIL: Boom: it\n  s fails with lib 3.0.\n  FAIL (known): s fails with lib 2.0." in text
    assert "run -k s --where lib==3.0" in COMMAND.findall(text)[0]


def test_errors_that_differ_in_a_number_are_one_fault_and_are_all_there_with_verbose():
    results = [result("fail", {"lib": rank}, reason=f"rank {rank} is lost") for rank in "12"]
    assert re.findall(r"rank \d is lost.*", draw(results)) == ["rank 1 is lost (its numbers or paths vary)"]
    assert "rank 2 is lost" in draw(results, verbose=True)


def test_a_message_that_moved_to_another_source_file_is_still_one_fault():
    reasons = {"1": "enqueue.cc:121 WARN a stub", "2": "init.cc:1198 WARN a stub"}
    assert draw([result("fail", {"lib": lib}, reason=reason) for lib, reason in reasons.items()]).count("a stub") == 1


def test_a_flaky_result_is_run_several_times_again():
    assert COMMAND.findall(draw([result("flaky")]))[0].endswith("--repeat 10")


def test_all_but_commands_fit_100_columns_and_verbose_is_offered_once():
    results = []
    for number in range(60):
        long = {"test": f"t.py::test[{'x' * 150}{number}]", "reason": chr(0x100 + number) * 300, "gpus": "simulated"}
        results.append(result("fail" if number % 2 else "skip", {"lib": "1"}, suite="ab"[number % 3 % 2], **long))
    results.append(result("unsupported", {"lib": "2"}))
    report = merge([run_of(results)])

    text = terminal.render(report)

    assert max(len(line) for line in text.splitlines() if not COMMAND.match(line)) <= 100
    assert text.splitlines()[-1].startswith("0 pass, 30 fail")
    assert (text.count(" -v"), terminal.render(report, verbose=True).count(" -v")) == (1, 0)
    assert " -v" not in terminal.render(merge([run_of([result("pass")])]))
