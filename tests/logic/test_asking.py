import pytest

from folscope.errors import InputError
from folscope.logic import asking
from folscope.logic.judging import judge

NEGATED = "~(Rain & ~Wet) <->"


class Scripted:
    """Stands in for a model, and gives its answers in turn to the prompts that are new."""

    def __init__(self, *answers):
        self.unused, self.given = list(answers), {}

    def answers(self, prompts):
        (prompt,) = prompts
        if prompt not in self.given:
            self.given[prompt] = self.unused.pop(0)
        return self.given


@pytest.mark.parametrize(
    ("question", "answers", "conclusion", "kind"),
    [
        ("Rain -> Wet, Rain |=", ["p = → q · , p = MP ∴ q"], "Wet", "other valid"),
        ("Rain -> Wet, Rain |=", ["∴ ¬ q"], "¬Wet", "wrong logic"),
        ("Rain -> Wet, Rain |=", ["∴ ( q"], '"( q"', "malformed"),
        (NEGATED, ["DM ( ¬ p ∨ ¬ ¬ q )", "DN ( ¬ p ∨ q )", "none"], "¬Rain ∨ ¬¬Wet ↔ ¬Rain ∨ Wet", "other valid"),
        (NEGATED, ["DM ( ¬ p ∨ ¬ ¬ q )", "DN ( p ∨ q )"], "¬Rain ∨ ¬¬Wet ↔ Rain ∨ Wet", "wrong logic"),
        (NEGATED, ["none"], "¬(Rain ∧ ¬Wet)", "trivial"),
        (NEGATED, ["DM ("], '"DM ("', "malformed"),
    ],
)
def test_a_tasks_answer_is_shown_and_judged_in_the_users_names(question, answers, conclusion, kind):
    question = asking.read_question(question)
    text, completion = asking._answer_by_task(Scripted(*answers), question, ["conclude", "simplify"])
    assert (text, judge(completion).kind) == (conclusion, kind)


def test_an_equivalence_needs_a_model_that_simplifies():
    with pytest.raises(InputError, match="trained on the task simplify"):
        asking._answer_by_task(Scripted(), asking.read_question(NEGATED), ["conclude"])
