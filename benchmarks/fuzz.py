"""Coverage-guided fuzzing of a reader. Any error but its own refusal, or an input that takes ten seconds, is a fault.

pip install atheris
python benchmarks/fuzz.py statements -max_total_time=600    # or english, or logs
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["folscope"]):
    from folscope.analysis.logs.opening import runs_in
    from folscope.errors import InputError
    from folscope.logic.english import parsing, saying, wordings
    from folscope.logic.inputs import tptp
    from folscope.logic.inputs.reader import read
    from folscope.logic.inputs.statement_files import Entry, entries
    from folscope.logic.syntax.parser import Malformed, parse
    from folscope.logic.syntax.printer import show

TESTS = Path(__file__).parents[1] / "tests"
FOLDER = Path(tempfile.mkdtemp())
SUFFIXES = [".txt", ".csv", ".json", ".jsonl", ".p"]


def as_file(data):
    """The first byte chooses its suffix."""
    path = (FOLDER / "input").with_suffix(SUFFIXES[sum(data[:1]) % len(SUFFIXES)])
    path.write_text(data[1:].decode(errors="ignore"))
    return path


def statements(data):
    with contextlib.suppress(InputError):
        for entry in entries(as_file(data)):
            if isinstance(entry, tptp.Problem):
                show(entry.statement)
                continue
            for text in [entry.text] if isinstance(entry, Entry) else entry.premises:
                with contextlib.suppress(Malformed):
                    show(read(text).statement)


def english(data):
    """Whatever is read must also read the same when it is said again, in the wording that the first byte chooses."""
    try:
        statement = parsing.read(data[1:].decode(errors="ignore")).statement
        said = saying.say(statement, sum(data[:1]) % (wordings.HELD_OUT + 1))
    except (Malformed, saying.TooDeep):
        return
    assert parsing.read(said).statement == statement, said


def logs(data):
    with contextlib.suppress(InputError):
        for run in runs_in([as_file(data)]).values():
            for name in run.catalogue:
                run.get(name)


SAYABLE = [
    "∀x (Teacher(x) → Honest(x)), ¬Honest(mira) ⊨ ¬Teacher(mira)",
    "¬(Tall(x) ∧ Zorb(x)) ↔ (¬Tall(x) ∨ ¬Zorb(x))",
    "∃x (Tall(x) ⊕ Likes(x, tom)) ∧ (Tall(mira) ∨ False) ⊨ True",
    "∀x ((Tall(x) ∨ Honest(x)) → ¬(Owl(x) ∨ Zorb(x)))",
]
SEEDS = {
    english: [saying.say(parse(text), wording) for text in SAYABLE for wording in range(wordings.HELD_OUT + 1)],
    statements: [
        *(path.read_text() for path in (TESTS / "logic/cases").iterdir()),
        r"$\forall x\,(\text{P}(x_{1}) \to \neg \phi)$",
        "(x)(∃y)(Lxy ⊃ ∼Fx) · Ga v ∃!z f(z) = z ∴ ![X,Y]: Implies(And(p, q), Not(r))",
        "Everyone who rents pays. Also, Mira is not tall or likes Tom (or both). So no one has the property P.",
        "For some person, if that person cannot fly, then a tautology holds. Equivalently, the one called x1 swims.",
        'id,statement\n1,"p, q |= p"\n',
    ],
    logs: [
        *(path.read_text()[:300] for path in (TESTS / "analysis/logs/cases").iterdir() if path.is_file()),
        "run,step,loss,loss_stderr\na,1,2.5,0.1\na,2,2,0.1\nb,1,nan,\n",
        "tag;step;value\nloss;1;2,5\nloss;2k;1e3\n",
        "step,tokens,probe,set,rule,metric,symbol,layer,head,value,stderr,n\n1,8,loss,validation,,loss,,,,2.5,0.1,3\n",
        '{"step": 1, "eval": {"loss": 2.5}}\n{"step": 2, "lr": 1e-3}\n',
        '{"log_history": [{"step": 1, "loss": 2.5}]}',
        "Epoch 1/2\n3/3 - 1s - loss: 2.5\nEpoch 2/2\n3/3 - 1s - loss: nan\n",
        "step:1/10 val_loss:2.5 time:3ms\niter 2: train loss 2.1\n",
    ],
}

if __name__ == "__main__":
    target = {function.__name__: function for function in SEEDS}[sys.argv[1]]
    (FOLDER / "seeds").mkdir()
    for number, text in enumerate(SEEDS[target]):
        for suffix in range(len(SUFFIXES)):
            (FOLDER / "seeds" / f"{number}-{suffix}").write_bytes(bytes([suffix]) + text.encode())
    options = ["-timeout=10", "-max_len=1000", *sys.argv[2:]]
    if target is english:  # changes of single bytes seldom spell a word
        (FOLDER / "words").write_text("".join(f'" {word} "\n' for word in sorted(wordings.function_words())))
        options.append(f"-dict={FOLDER / 'words'}")
    atheris.Setup([sys.argv[0], str(FOLDER / "seeds"), *options], target)
    atheris.Fuzz()
