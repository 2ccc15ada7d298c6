"""A JSON Schema of matrix.yaml for editors, made from the model."""

import json
from typing import Any

from harness.matrix.model import FileKeys

_MEANINGS = {
    "version": "The file's format.",
    "python": "For cells with no python axis.",
    "as-of": "Resolve as the index stood at the end of this day, UTC.",
    "requires": "Requirements, conda:SPEC, -r FILE or a wheel's path.",
    "project": "A folder to build and install in every cell, with any [extras].",
    "torch-from": "Where torch comes from, if PyPI's isn't the variant's build.",
    "variants": "CUDA variants of your own.",
    "builds": "How to compile a package against each cell.",
    "matrix": "The axes: python, cuda, a package or conda:NAME.",
    "exclude": "Rules for the cells to leave out.",
    "include": "Whole cells to add.",
    "scenarios": "What to run, by name.",
    "suites": "Each can set any key but version and suites.",
    "default": "With false, the suite runs only with --all or --suite.",
    "script": "A Python file. Exit 0 is a pass.",
    "command": "Words that no shell reads.",
    "pytest": "pytest's arguments. Each test gets a result.",
    "gpus": "A count, or how the GPUs are to be named.",
    "timeout": "Seconds.",
    "when": "Rules for the cells in which it runs.",
    "known-bad": "Rules for where it is expected to fail. With `test`, for single tests.",
    "symptom": "Text that an expected failure must show, or `timeout`.",
    "inputs": "Files and folders that it reads.",
    "artifacts": "Globs of files to keep.",
    "pass-env": "Variables to take from the caller.",
    "network": "Whether a container gets one.",
    "slurm": "What --slurm asks the cluster for.",
    "partition": "One, or A,B.",
    "cpu-partition": "For work that needs no real GPU.",
    "account": "The account to charge.",
    "gpu-type": "As in --gres=gpu:TYPE:N.",
    "time": "Each job's limit, in minutes or as 1:30:00.",
    "cpus": "For each job.",
    "options": "Further options for sbatch, one word each.",
    "throttle": "The most jobs that run at once.",
    "array-size": "The most jobs in one array.",
    "retries": "How often work that the cluster lost is sent again.",
    "file-delay": "Seconds for which a result may be unseen on the shared file system.",
}
_SHORT_FORMS = {"#/$defs/GpuRequest": "integer", "#/$defs/Build": "string"}


def render() -> str:
    found = _as_typed(FileKeys.model_json_schema())
    return json.dumps(
        {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "matrix.yaml", **found}, indent=1
    )


def _as_typed(schema: dict[str, Any]) -> dict[str, Any]:
    """An editor reads 3.8 as a number where we read text, and a lone value may stand for a list."""
    found = {key: value for key, value in schema.items() if key not in ("title", "default", "format")}
    for key in ("$defs", "properties"):
        if key in found:
            found[key] = {name: _as_typed(each) for name, each in found[key].items()}
    for name in _MEANINGS.keys() & found.get("properties", {}).keys():
        found["properties"][name]["description"] = _MEANINGS[name]
    for key in ("items", "additionalProperties"):
        if isinstance(found.get(key), dict):
            found[key] = _as_typed(found[key])
    if "anyOf" in found:
        found["anyOf"] = list(map(_as_typed, found["anyOf"]))
    if found.get("type") == "string" and "enum" not in found:
        found["type"] = ["string", "number", "boolean"]
    if found.get("type") == "array":
        return {"anyOf": [found, found["items"]]}
    if short := _SHORT_FORMS.get(found.get("$ref", "")):
        return {"anyOf": [found, {"type": short}]}
    return found
