"""Lightning should train a model on the CPU."""

from model import trained

trainer, _ = trained()
assert trainer.global_step == 24
