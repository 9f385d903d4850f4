"""A snapshot as a Hugging Face model."""

import json
import shutil
from pathlib import Path

from safetensors import SafetensorError

from folscope.errors import InputError
from folscope.model import hf, weights
from folscope.store.corpus import TOKENIZER
from folscope.store.files import refuse_if_occupied, write_text
from folscope.store.run import TRAINED_TOKENS, RunFolder
from folscope.text.tokenizer import END_OF_TEXT, Codec


def export(run: RunFolder, step: int | None, out: Path) -> None:
    """It carries the list of trained tokens, so that its circuits are measured as the run's were."""
    snapshot = run.snapshot(step)
    refuse_if_occupied(out, marker=None)
    model = weights.load(snapshot)
    theirs = hf.to_hf(model, Codec.load(run.folder / TOKENIZER).end)
    theirs.config.folscope_step = int(snapshot.stem)
    try:
        theirs.save_pretrained(out)
        for name in (TOKENIZER, TRAINED_TOKENS):
            shutil.copyfile(run.folder / name, out / name)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{out}: could not be written: {error}.") from None
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT}
    write_text(out / "tokenizer_config.json", json.dumps(settings | {"model_max_length": model.shape.context}))
