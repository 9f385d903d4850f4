"""The study's corpus, as the engine sees it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from folscope.data.corpus_kinds import CorpusKind, DataConfig, Needs
from folscope.data.exam import Exam
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import Section
from folscope.study.corpus import stored, study_exam
from folscope.study.corpus.corpus_config import CorpusConfig, EvalConfig
from folscope.study.corpus.rule_groups import RuleGroups
from folscope.study.corpus.study_recipe import StudyRecipe


class StudyCorpus(CorpusKind):
    """Proved statements over a lexicon, with many test sets."""

    has_prompts = False
    main_set = "validation"
    sections: ClassVar[Mapping[str, type[Section]]] = {"corpus": CorpusConfig, "eval": EvalConfig}

    def recipe(self, config: DataConfig, run: Needs) -> StudyRecipe:
        return StudyRecipe(config.corpus, config.eval)

    def exam(self, corpus: Corpus, tasks: Sequence[Any]) -> Exam:
        return study_exam.exam_of(corpus)

    def groups(self, corpus: Corpus) -> RuleGroups:
        return RuleGroups(corpus)

    def samples(self, corpus: Corpus, count: int) -> list[dict[str, Any]]:
        return stored.samples(corpus, count)

    def symbol_kinds(self, test_set: Any) -> list[str]:
        roles = stored.name_roles(test_set.examples, test_set.shares)
        return [role or symbol for role, symbol in zip(roles, test_set.shares.symbol, strict=True)]


STUDY_CORPUS = StudyCorpus()
