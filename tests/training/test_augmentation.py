import numpy as np

from crf_al import Span
from crf_al.models.crf.spans import TokenSpans
from crf_al.pipeline import convert_to_character_spans, convert_to_token_spans
from crf_al.project.training import build_learner
from crf_al.training.augmentation import augment_by_entity_replacement


def test_entity_replacement_keeps_spans_on_entities_of_same_label(project):
    pipeline = build_learner(project.workspace).corpus.pipeline
    texts = ["Al met Mary Ann in Rome.", "", "nothing", "(Oslo)"]
    text_spans = [[Span(0, 2, "PERSON"), Span(7, 15, "PERSON"), Span(19, 23, "ROOM")], [], [], [Span(1, 5, "ROOM")]]
    batch = pipeline.build_batch(texts, pipeline.language.analyse(texts))
    spans = convert_to_token_spans(batch.tokens, text_spans, pipeline.labels)
    new_batch, source_indices = augment_by_entity_replacement(pipeline, batch, spans, 60, np.random.default_rng(0))

    people = ("Al", "Mary Ann")
    sentences = {f"{a} met {b} in {room}." for a in people for b in people for room in ("Rome", "Oslo")}
    assert set(new_batch.texts) == {*sentences, "", "nothing", "(Oslo)", "(Rome)"}
    expected_tokens = pipeline.language.analyse(new_batch.texts)
    for name in ("text_offsets", "starts", "ends", "flags"):
        assert np.array_equal(getattr(new_batch.tokens, name), getattr(expected_tokens, name))
    new_spans = TokenSpans.from_tags(spans.to_tags(len(batch.tokens))[source_indices])
    examples = zip(
        new_batch.texts, convert_to_character_spans(new_batch.tokens, new_spans, pipeline.labels), strict=True
    )
    entities = {(text[span.start : span.end], span.label) for text, spans in examples for span in spans}
    assert entities == {("Al", "PERSON"), ("Mary Ann", "PERSON"), ("Rome", "ROOM"), ("Oslo", "ROOM")}
