"""The settings of one run: those of the default method, or those of Zhang et al. (2020)."""

from __future__ import annotations

from msgspec import Struct

from crf_al.bootstrap import compounds
from crf_al.config.bootstrap import PAPER_PRIOR, BootstrapConfig
from crf_al.schemas import BootstrapOptions
from crf_al.training.corpus import Corpus


class Preset(Struct, frozen=True, kw_only=True):
    """The fields of `BootstrapOptions`, with the method resolved to a config."""

    config: BootstrapConfig
    iterations: int
    min_count: int
    prior: float | None
    expand: str
    classifier: str
    substitutions: list[str]
    """What replaces each part of the paper's method that is not available, and why."""


def resolve_preset(options: BootstrapOptions, corpus: Corpus) -> Preset:
    """The method "paper" replaces the default `prior`, and if possible the default `expand` and `classifier`."""
    config = corpus.config.bootstrap
    prior, expand, classifier = options.prior, options.expand, options.classifier
    substitutions = []
    if options.method == "paper":
        config = config.apply_paper_preset()
        prior = prior or PAPER_PRIOR
        if corpus.settings.encoder:
            classifier = "bilstm"
        elif classifier == "linear":
            substitutions.append("a linear classifier, because its BiLSTM needs `crfal weak-label --encoder NAME`")
        if expand == "nouns":
            if corpus.settings.language != "en":
                substitutions.append("noun sequences, because its dependency parser reads only English")
            elif not compounds.is_parser_installed():
                substitutions.append(
                    f"noun sequences, because its dependency parser needs the spacy extra and {compounds.SPACY_MODEL}"
                )
            else:
                expand = "dep"
    return Preset(
        config=config,
        iterations=options.iterations,
        min_count=options.min_count,
        prior=prior,
        expand=expand,
        classifier=classifier,
        substitutions=substitutions,
    )
