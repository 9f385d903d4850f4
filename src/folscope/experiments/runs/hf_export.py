"""A snapshot as a Hugging Face model."""

import json
import shutil
from pathlib import Path

from safetensors import SafetensorError
from tokenizers import Tokenizer, processors

from folscope.data.tokenizer import END_OF_TEXT, Codec
from folscope.errors import InputError
from folscope.model import hf, weights
from folscope.model.gpt import GPT
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.files import refuse_if_occupied, write_text
from folscope.store.run_folder import TRAINED_TOKENS, RunFolder


def export(run: RunFolder, step: int | None, out: Path) -> None:
    """Save a snapshot with the list of trained tokens, so that its circuits are measured as the run's were."""
    snapshot = run.snapshot(step)
    refuse_if_occupied(out, marker=None)
    if not weights.read(snapshot, with_tensors=False).config.is_stock:
        raise InputError(f"{run.path}: only our GPT with attention can be exported. Load it with open_run(…).model().")
    model = weights.load(snapshot)
    assert isinstance(model, GPT)
    if model.config.convolution:
        raise InputError(
            f"{run.path}: no model of transformers has its convolution, so it cannot be exported. "
            "Load it with folscope.open_run(…).model(), or train with --set model.convolution=0."
        )
    if model.config.positions == "alibi":
        raise InputError(f"{run.path}: ALiBi cannot be exported. Load it with folscope.open_run(…).model().")
    codec = Codec.load(run.path / TOKENIZER)
    hf_model = hf.to_hf(model, codec.end)
    hf_model.config.folscope_step = int(snapshot.stem)
    try:
        hf_model.save_pretrained(out)
        shutil.copyfile(run.path / TRAINED_TOKENS, out / TRAINED_TOKENS)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{out}: could not be written: {error}.") from None
    write_text(out / TOKENIZER, _with_leading_end_of_text(codec).to_str())
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT}
    write_text(out / "tokenizer_config.json", json.dumps(settings | {"model_max_length": model.config.context}))


def _with_leading_end_of_text(codec: Codec) -> Tokenizer:
    """Return a tokenizer that puts end-of-text before a prompt, since every training example follows one."""
    tokenizer = Tokenizer.from_str(codec.tokenizer.to_str())
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{END_OF_TEXT} $A", pair=f"{END_OF_TEXT} $A $B", special_tokens=[(END_OF_TEXT, codec.start)]
    )
    return tokenizer
