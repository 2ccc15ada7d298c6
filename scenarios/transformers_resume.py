"""A Trainer that resumes in the middle of an epoch should end with the same weights as one that never stopped.

The resumed model starts from other random weights, and has dropout. So the two agree only if the checkpoint brings back
the weights, AdamW's moments, the learning rate's schedule, the place in the shuffled data, and the state of the GPU's
random numbers. No model is downloaded.
"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def train(data, seed, checkpoint=None):
    torch.manual_seed(seed)
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=16, attention_dropout=0.2, **size))
    quiet = {"report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments("output", max_steps=16, save_steps=6, learning_rate=0.01, **quiet)
    Trainer(model, arguments, train_dataset=data).train(resume_from_checkpoint=checkpoint)
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


if __name__ == "__main__":
    torch.manual_seed(0)
    counting = (torch.randint(16, (32, 1)) + torch.arange(8)) % 16  # An epoch is four steps.
    data = [{"input_ids": tokens, "labels": tokens} for tokens in counting]

    uninterrupted = train(data, seed=1)
    resumed = train(data, seed=2, checkpoint="output/checkpoint-6")

    assert resumed.is_cuda, f"the model is on {resumed.device}"
    gap = (resumed - uninterrupted).abs().max()
    assert gap < 1e-5, f"the resumed run's weights are off by up to {gap:.2g}"
