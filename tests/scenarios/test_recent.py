"""The scenarios of the `recent-*` suites pass on the newest torch, and fail when what they check is broken."""

import pytest

pytestmark = pytest.mark.torch

NO_SHARED_GRADIENTS = """\
torch.nn.parallel.DistributedDataParallel.forward = lambda self, *args, **kwargs: self.module(*args, **kwargs)
"""
NO_SHARED_METRICS = "torchmetrics.Metric.sync = lambda *args, **kwargs: None\n"
NO_STEPS = "torch.optim.{0}.step = lambda self, closure=None: closure and closure()\n"
NO_AUTOCAST = "torch.autocast.__enter__ = torch.autocast.__exit__ = lambda *args: None\n"
NO_OPTIMIZER_STATE = "torch.optim.Optimizer.load_state_dict = lambda *args: None\n"
NO_RANDOM_STATE = """\
torch.cuda.set_rng_state_all = torch.cuda.random.set_rng_state = lambda *args: None
"""
NO_METRIC_STATE = "torchmetrics.Metric._load_from_state_dict = lambda *args: None\n"
ONLY_THE_LAST_BATCH = """\
update = torchmetrics.MetricCollection.update
torchmetrics.MetricCollection.update = lambda self, *args: (self.reset(), update(self, *args))
"""

# For each library and scenario: code that breaks what the scenario checks, and what the scenario then says.
BREAKAGES = {
    "lightning": {
        "gpu-train": (NO_STEPS.format("SGD"), "the loss didn't fall"),
        "resume": (NO_OPTIMIZER_STATE, "the resumed run ended at"),
    },
    "torchmetrics": {
        "gpu-train": (ONLY_THE_LAST_BATCH, "not close"),
        "ddp-train": (NO_SHARED_METRICS, "not close"),
        "half-precision": (NO_AUTOCAST, "computed in torch.float32"),
        "resume": (NO_METRIC_STATE, "not close"),
    },
    "accelerate": {
        "gpu-train": (NO_STEPS.format("SGD"), "the loss didn't fall"),
        "ddp-train": (NO_SHARED_GRADIENTS, "weights differ"),
        "half-precision": (NO_AUTOCAST, "torch.float32"),
        "resume": (NO_RANDOM_STATE, "the resumed run ended at"),
    },
    "transformers": {
        "gpu-train": (NO_STEPS.format("AdamW"), "the loss didn't fall"),
        "ddp-train": (NO_SHARED_GRADIENTS, "weights differ"),
        "half-precision": (NO_AUTOCAST, "torch.float32"),
        "resume": (NO_RANDOM_STATE, "weights are off"),
    },
}
NEWEST = {
    "lightning": "pytorch-lightning=2.6",
    "torchmetrics": "torchmetrics=1.9",
    "accelerate": "accelerate>=1",
    "transformers": "transformers>=5",
}
MAIN = 'if __name__ == "__main__":'


def broken_copy(shipped, scenario, name, breakage):
    """Return a scenario that runs a copy of this one's script, with `breakage` ahead of its main part."""
    script = scenario.get("script") or scenario["command"][-1]
    source = (shipped.folder / script).read_text()
    assert MAIN in source
    (shipped.folder / name).write_text(source.replace(MAIN, breakage + MAIN))
    if "script" in scenario:
        return scenario | {"script": name}
    return scenario | {"command": [*scenario["command"][:-1], name]}


@pytest.mark.parametrize("library", BREAKAGES)
def test_a_scenario_passes_until_what_it_checks_is_broken(shipped, library):
    suite = f"recent-{library}"
    scenarios = {}
    for name, (breakage, _) in BREAKAGES[library].items():
        scenarios[name] = shipped.scenario(suite, name)
        scenarios[f"broken-{name}"] = broken_copy(shipped, scenarios[name], f"broken-{name}.py", breakage)

    done = shipped.run_instead(suite, scenarios, "--where=torch=2.16", f"--where={NEWEST[library]}")

    assert done.by("scenario") == {name: "fail" if name.startswith("broken") else "pass" for name in scenarios}
    for name, (_, message) in BREAKAGES[library].items():
        assert message in done.by("scenario", "reason")[f"broken-{name}"]
