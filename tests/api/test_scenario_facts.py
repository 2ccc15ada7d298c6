import pytest

from harness.api import scenario_facts
from harness.matrix.model import CHECKS, Scenario


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"script": "told.py", "description": "It\n differs."}, "It differs."),
        ({"script": "told.py"}, "It should work."),
        ({"script": "bare.py", "args": ["a b"]}, "Runs bare.py 'a b'"),
        ({"pytest": ["tests", "-x"]}, "Runs pytest tests -x"),
        ({"command": ["horovodrun", "-np", "2"]}, "Runs horovodrun -np 2"),
        ({"command": CHECKS}, "Compiles the packages"),
    ],
)
def test_every_scenario_has_a_description(tmp_path, keys, expected):
    (tmp_path / "told.py").write_text('"""It should\nwork.\n\nDetails."""')
    (tmp_path / "bare.py").write_text("pass")
    assert scenario_facts.description(Scenario.model_validate(keys), tmp_path).startswith(expected)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"gpus": 2}, {}),
        ({"gpus": {"by": "mig"}}, {"card": "MIG card", "capability": "8.0"}),
        ({"gpus": {"model": "V100"}}, {"card": "Tesla V100-SXM2-16GB", "capability": "7.0"}),
        ({"gpus": {"driver": "stub"}, "stand-in": "A stub."}, {"driver": "stub", "stand_in": "A stub."}),
    ],
)
def test_a_run_records_the_card_and_the_stand_ins_of_a_scenario(keys, expected):
    assert scenario_facts.setting(Scenario.model_validate({"script": "s.py", **keys})) == expected
