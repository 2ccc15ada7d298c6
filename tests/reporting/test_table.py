from harness.reporting import table
from tests.reporting.made_up import result, run_of


def draw(results, **facts):
    return table.suite(run_of(results, **facts), "a")


def test_no_axis_is_blamed_where_another_moved_with_it():
    old = result("pass", {"cuda": "cu116", "torch": "1.11.0"})
    new = result("fail", {"cuda": "cu117", "torch": "1.13.1"})
    text = draw([old, new])
    assert "broke" not in text
    assert "s fails with cu117, torch 1.13.1." in text


def test_beside_real_gpus_each_other_kind_is_marked_and_no_axis_is_blamed_for_a_change_of_kind():
    results = [
        result("pass", {"torch": "1.11"}, gpus="none", why_not_real="It has only PTX."),
        result("pass", {"torch": "1.13"}, gpus="simulated", why_not_real="It has no kernels."),
        result("fail", {"torch": "2.5"}, gpus="real"),
    ]
    text = draw(results)
    rows = [line.split() for line in text.splitlines() if line[:1].isdigit()]
    assert rows == [["1.11", "pass", "[no", "GPU]"], ["1.13", "pass", "[simulated]"], ["2.5", "FAIL"]]
    assert text.count("It has only PTX.") == text.count("It has no kernels.") == 1
    assert "broke" not in text
    assert "--where torch==2.5 --runtime local --gpus all" in text


def test_a_wide_table_is_split_to_fit_100_columns():
    results = [result(axes={"python": "3.10"}, scenario=f"a-scenario-with-a-long-name-{number}") for number in range(7)]
    lines = draw(results).splitlines()
    assert max(map(len, lines)) <= 100
    assert sum(line.count("pass") for line in lines if line.startswith("3.10 ")) == 7
