"""`bootstrap --method paper`, against the definitions of Zhang et al."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest

from crf_al.bootstrap import compounds
from crf_al.bootstrap.algorithm import Bootstrapper
from crf_al.bootstrap.presets import resolve_preset
from crf_al.cache import MemoryCache
from crf_al.models.crf.spans import get_tag_labels
from crf_al.schemas import BootstrapOptions, Settings
from crf_al.simulation import InMemoryStore
from crf_al.text import make_term_key
from crf_al.training.corpus import Corpus


def build_corpus(dataset, **settings):
    dictionary = dataset.dictionary
    store = InMemoryStore(Settings(**settings), dictionary.labels, list(dataset.gold_spans), dictionary)
    return Corpus(store, MemoryCache())


@pytest.fixture(scope="module")
def paper_run(electronics_dataset):
    """The bootstrapper, its first two iterations, and the first one's risk and fitted classifier."""
    bootstrapper = Bootstrapper(build_corpus(electronics_dataset))
    preset = resolve_preset(BootstrapOptions(method="paper", expand="none", iterations=2), bootstrapper.corpus)
    classifier, _ = bootstrapper.prepare_inputs(preset)
    with mock.patch.object(classifier, "minimize_risk", wraps=classifier.minimize_risk) as training_spy:
        iterations = list(bootstrapper.iter_iterations(preset))
    (risk,) = training_spy.call_args_list[0].args
    return bootstrapper, iterations, risk, classifier.minimize_risk(risk)


def test_paper_risk_has_uniform_weights_and_constant_prior(paper_run):
    _, _, risk, _ = paper_run
    is_positive = risk.positive_weights > 0
    np.testing.assert_allclose(risk.prior, 0.01)
    np.testing.assert_allclose(risk.positive_weights, is_positive / is_positive.sum(0), rtol=1e-3)
    np.testing.assert_allclose(risk.unlabeled_weights, ~is_positive / (~is_positive).sum(0), rtol=1e-3)


def test_paper_tagger_classifies_tokens_independently(paper_run):
    bootstrapper, iterations, _, fitted = paper_run
    batch = bootstrapper.training_batch
    labels = get_tag_labels(iterations[0].tagger.predict_spans(batch).to_tags(len(batch.tokens)))
    scores = np.column_stack([np.zeros(len(labels)), fitted.logits])
    is_clear = np.diff(np.sort(scores)[:, -2:])[:, 0] > 0.05  # Pruning changes the logits slightly.
    assert is_clear.mean() > 0.9
    np.testing.assert_array_equal(labels[is_clear], scores.argmax(1)[is_clear] - 1)


def test_paper_method_adds_every_frequent_entity(paper_run):
    bootstrapper, (first, second), _, _ = paper_run
    batch = bootstrapper.training_batch
    spans = first.tagger.predict_spans(batch)
    spans = spans.select_rows(~spans.is_contained_in(batch.matches.select_unambiguous()))
    counts = Counter(
        (
            make_term_key(
                batch.texts[batch.tokens.text_indices[start]][batch.tokens.starts[start] : batch.tokens.ends[end - 1]]
            ),
            label,
        )
        for start, end, label in zip(spans.token_starts, spans.token_ends, spans.labels, strict=True)
    )
    seed_keys = {make_term_key(entry.term) for entry in bootstrapper.corpus.source.get_terms()}
    expected_keys = {key for (key, _), count in counts.items() if count > 2 and key.isalpha()} - seed_keys
    learned_keys = [make_term_key(term.term) for term in second.terms]
    assert expected_keys
    assert set(filter(str.isalpha, learned_keys)) == expected_keys
    assert len(set(learned_keys)) == len(learned_keys)


def test_paper_preset_uses_available_bilstm_and_parser(electronics_dataset):
    pytest.importorskip(compounds.SPACY_MODEL, reason="This test needs the spacy extra and its English model.")
    preset = resolve_preset(BootstrapOptions(method="paper"), build_corpus(electronics_dataset, encoder="any/encoder"))
    assert (preset.classifier, preset.expand, preset.substitutions) == ("bilstm", "dep", [])


def test_paper_method_reports_unavailable_parts(bootstrapped_project, run_cli, monkeypatch):
    monkeypatch.setattr(compounds, "SPACY_MODEL", "no_such_model")
    messages = run_cli("bootstrap", "--method", "paper", "--iterations", 1).stderr
    assert "a linear classifier" in messages
    assert "noun sequences" in messages
