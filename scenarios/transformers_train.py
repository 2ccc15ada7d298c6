"""The Trainer of transformers should teach a tiny Llama to count, on the GPU. No model is downloaded.

Under torchrun each rank has its own GPU and its own share of the data, and all must end with the same weights.
With the argument `fp16`, the model must compute in 16 bits.
"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

if __name__ == "__main__":
    half = "fp16" in sys.argv[1:]
    torch.manual_seed(0)
    counting = (torch.randint(16, (256, 1)) + torch.arange(8)) % 16
    data = [{"input_ids": tokens, "labels": tokens} for tokens in counting]
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=16, **size))
    computed_in = set()
    model.lm_head.register_forward_hook(lambda layer, args, output: computed_in.add((output.device.type, output.dtype)))

    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True}
    arguments = TrainingArguments("output", max_steps=32, learning_rate=0.02, fp16=half, logging_steps=1, **quiet)
    assert arguments.world_size == torch.cuda.device_count(), f"there are {arguments.world_size} ranks"
    trainer = Trainer(model, arguments, train_dataset=data)
    trainer.train()

    weights = trainer.accelerator.gather(torch.nn.utils.parameters_to_vector(model.parameters()).detach()[None])
    trainer.accelerator.end_training()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert computed_in == {("cuda", torch.float16 if half else torch.float32)}, f"it computed in {computed_in}"
    assert torch.allclose(weights, weights[0], atol=1e-6), f"the ranks' weights differ: {weights}"
    assert losses[-1] < losses[0] / 4, f"the loss didn't fall: {losses}"
