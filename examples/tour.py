# %% [markdown]
# # A tour of folscope
#
# This file is a notebook. Open it in VS Code, or in Jupyter with Jupytext, or convert it:
# `jupytext --to ipynb tour.py`. It takes about a minute. For a model that really learns logic, use the preset
# `laptop` and no settings.
#
# ## Train

# %%
import matplotlib.pyplot as plt
import torch

import folscope

settings = {"train.steps": 60, "train.snapshots": 14, "probes.cheap_points": 14, "probes.expensive_points": 0}
run = folscope.run("smoke", "runs/tour", settings, report=False)
list(run.curves)[:8]

# %% [markdown]
# ## Plot a curve
#
# A dotted vertical line marks a transition: a stretch in which the curve moves clearly faster than on both sides.

# %%
print(run.transitions("validation/loss"))
run.plot("validation/loss")

# %% [markdown]
# ## Attention at two snapshots
#
# Each row shows where one position looks. `attention` is [layer, head, position, position].

# %%
text = "Bird(x) ∧ Bird(x) ↔ Bird(x)"
tokens = run.tokens(text)
figure, panels = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
for panel, step in zip(panels, [run.steps[0], run.steps[-1]], strict=True):
    panel.imshow(run.attention(text, step=step)[0, 0], vmin=0, vmax=0.5)
    panel.set_title(f"head 0.0 at step {step}")
    panel.set_xticks(range(len(tokens)), tokens, rotation=90)
    panel.set_yticks(range(len(tokens)), tokens)

# %% [markdown]
# ## Add a probe
#
# A probe takes the model at one step and yields records. This one asks for gradients, and records by layer.


# %%
@folscope.probe(gradients=True, metrics={"norm": folscope.Metric(label="gradient norm", unit="L2 norm")})
def gradient_norm(subject: folscope.Subject):
    subject.loss(subject.texts("validation")).backward()
    for layer, block in enumerate(subject.model.blocks):
        gradient = torch.cat([weight.grad.flatten() for weight in block.parameters()])
        yield folscope.Record("norm", gradient.norm(), layer=layer)


run.measure(gradient_norm)
run.plot("gradient_norm/norm/layer 0", "gradient_norm/norm/layer 1")

# %% [markdown]
# ## Look inside
#
# A task gives labels and corrupted problems, so this model trains briefly on `prove`. Here is a linear probe for the
# connective that the next step expands, by layer and with its controls.

# %%
brief = {"train.steps": 200, "train.snapshots": 3, "problems.tests": 60, "probes.cheap_points": 0}
prover = folscope.run("prover-small", "runs/tour-prove", brief, report=False)
prover.measure("linear").plot("prove/connective to expand/decoded")

# %% [markdown]
# Patching: which parts restore the answer, once the main connective has been exchanged for another?

# %%
table, heat_map = prover.patch(16)
heat_map  # noqa: B018

# %% [markdown]
# The local learning coefficient over training. It is calibrated only where the two step sizes agree.

# %%
run.measure("llc", steps=run.steps[::7]).plot("llc/estimate")

# %% [markdown]
# ## See it in the report
#
# The page now has the figure "The probe gradient_norm", and any transition in it.

# %%
print(run.report())
