import itertools
import uuid

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from harness.matrix import cells, file, matcher

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30))
WIDE = f"{{a: [{', '.join(f'1.{n}.0' for n in range(140))}], b: [{', '.join(f'1.{n}.0' for n in range(140))}]}}"
RUNS = "scenarios: {s: {command: [true]}}\n"

PAST_THE_LIMITS = {
    "size": ("# " + "x" * 1_000_000, "larger than 1,000,000 bytes"),
    "nesting": ("a: " + "[" * 400_000, "more than 40 levels"),
    "nesting by aliases": ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)), "40 levels"),
    "aliases": (LAUGHS, "more than 100,000 values"),
    "values": ("a: [" + "x," * 400_000 + "]", "more than 100,000 values"),
    "characters": (f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 1000}]", "10,000,000 characters"),
    "cells": (RUNS + "matrix: {" + "".join(f"p{n}: [latest, oldest], " for n in range(80)) + "}", "limit is 20,000"),
    "cells of many suites": (RUNS + f"matrix: {WIDE}\nsuites: {{a: {{}}, b: {{}}}}", "39,200 cells"),
    "a path's length": (f"scenarios: {{s: {{script: {'a' * 300}/{'a' * 300}}}}}", "there is no script"),
    "a version's digits": (RUNS + f"matrix: {{a: {'9' * 5000}}}", "is no value for `a`"),
    "the calendar": (RUNS + "as-of: 0001-01-01T00:00:00+23:00", "is no date"),
    "requirements": (RUNS + "requires: -r /dev/zero", "more than 1,000,000 bytes"),
}


@pytest.mark.parametrize("name", PAST_THE_LIMITS)
def test_a_file_past_a_limit_is_refused_in_one_line_and_asks_no_index(project, index, name):
    text, said = PAST_THE_LIMITS[name]
    (project.folder / "matrix.yaml").write_text(text)
    done = project.cumatrix("plan")
    assert (done.status, done.err.count("\n"), index.requests) == (2, 1, [])
    assert said in done.err


def test_what_the_file_says_reaches_a_shell_an_image_or_a_path_only_as_text(anywhere, index, tmp_path):
    marker = f"made-{uuid.uuid4().hex}"
    odd = f"../../{marker}\"'\nRUN touch {marker};$(touch {marker})`touch {marker}`"
    index.publish("lib", "1!1.0+a.b")
    keys = {"python": "3.7", "variants": {"a.+_-b": {"cuda": "none"}}, "matrix": {"cuda": "a.+_-b", "lib": "1!1.0+a.b"}}
    scenario = {"command": ["python", "-c", "import os, sys; assert os.environ['X'] == sys.argv[1]", odd]}
    keys["scenarios"] = {"s": scenario | {"env": {"X": odd}, "gpus": 0, "symptom": odd}}
    anywhere.write("matrix.yaml", yaml.safe_dump(keys))
    assert anywhere.run().by("scenario") == {"s": "pass"}

    named = {"suites": {odd: {}}, "scenarios": {odd: scenario}, "variants": {odd: {"cuda": odd}}}
    named |= {
        "matrix": {odd: "1", "lib": odd, "cuda": odd, "conda:x": odd},
        "python": odd,
        "requires": [odd, f"conda:{odd}"],
    }
    for key, value in named.items():
        anywhere.write("matrix.yaml", yaml.safe_dump(keys | {key: value}))
        with pytest.raises(file.BadInput):
            file.read(anywhere.folder / "matrix.yaml")
    assert list(tmp_path.parent.rglob(f"*{marker}*")) == []


RELEASES = ["1.0.0", "1.0.1", "1.2.0", "1.10.0", "2.0.0"]
MEANINGS = {
    **{release: {release} for release in RELEASES},
    "1.0": {"1.0.0", "1.0.1"},
    ">=1.2": {"1.2.0", "1.10.0", "2.0.0"},
    ">1.0.0,<1.10": {"1.0.1", "1.2.0"},
    "!=1.2.0": set(RELEASES) - {"1.2.0"},
    "none": {"none"},
}
VALUES = st.lists(st.sampled_from([*RELEASES, "none"]), min_size=1, max_size=4)
RULES = st.dictionaries(
    st.sampled_from("abc"), st.lists(st.sampled_from(list(MEANINGS)), min_size=1, max_size=2), min_size=1
)


def holds(rule, point):
    return all(any(point[name] in MEANINGS[each] for each in patterns) for name, patterns in rule.items())


@given(RULES, st.tuples(VALUES, VALUES, VALUES))
def test_the_matcher_wants_every_key_and_any_of_its_values(rule, axes):
    for point in (dict(zip("abc", each, strict=True)) for each in itertools.product(*axes)):
        present = {name: [value] for name, value in point.items() if value != "none"}
        assert matcher.matches(rule, present) == holds(rule, point)


@given(
    st.tuples(VALUES, VALUES, VALUES),
    st.lists(RULES, max_size=3),
    st.lists(st.tuples(VALUES, VALUES, VALUES), max_size=2),
)
def test_a_suite_is_its_product_less_exclude_and_then_include_with_no_cell_twice(
    tmp_path_factory, axes, exclude, include
):
    def points(lists):
        return [dict(zip("abc", each, strict=True)) for each in itertools.product(*lists)]

    matrix = dict(zip("abc", axes, strict=True)) | {"exclude": exclude}
    matrix["include"] = [dict(zip("abc", each, strict=True)) for each in include]
    path = tmp_path_factory.getbasetemp() / "property.yaml"
    path.write_text(RUNS + yaml.safe_dump({"matrix": matrix}, sort_keys=False))
    found = cells.expand(file.read(path).suites["default"], "3.8", lambda *asked: [])

    wanted = [each for each in points(axes) if not any(holds(rule, each) for rule in exclude)]
    wanted += [each for lists in include for each in points(lists)]
    assert [tuple(cell.axes.values()) for cell in found] == list(dict.fromkeys(tuple(each.values()) for each in wanted))
    assert len({cell.id for cell in found}) == len(found)
