"""A checkpoint should give back the weights that were saved."""

import tempfile

from model import Model, trained

trainer, model = trained()
with tempfile.NamedTemporaryFile(suffix=".ckpt") as file:
    trainer.save_checkpoint(file.name)
    assert Model.load_from_checkpoint(file.name).layer.weight.equal(model.layer.weight)
