"""Load the model at each snapshot and ask for its next token: python model_at_step.py RUN"""

import sys

import torch

import folscope

run = folscope.open_run(sys.argv[1])
tokenizer = run.tokenizer()
ids = torch.tensor([tokenizer.encode("∀x (").ids])
start = torch.tensor([[tokenizer.token_to_id("<|endoftext|>")]])
for step in run.steps:
    chance, token = run.model(step)(torch.cat([start, ids], 1))[0, -1].softmax(0).max(0)
    print(f"step {step}: {tokenizer.decode([token.item()])!r} at {chance:.1%}")
