import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from crf_al import Project, Span

spacy = pytest.importorskip("spacy", reason="This test needs the spacy extra.")

from crf_al.integrations.spacy import TaggerComponent  # noqa: E402

SOURCE_DIRECTORY = Path(__file__).parents[2]
PIPELINE_PROGRAM = """
import os, spacy
nlp = spacy.blank("en")
nlp.add_pipe("crfal", config={"model_path": "model.crfal"})
nlp.to_disk("pipeline")
os.remove("model.crfal")
for entity in spacy.load("pipeline")("turn off the kitchen lights").ents:
    print(entity.text, entity.label_)
import crf_al
assert os.path.dirname(crf_al.__file__) == os.path.abspath("site/crf_al")
"""


@pytest.fixture(scope="module")
def model_path(template_project_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("spacy")
    Project(shutil.copytree(template_project_path, directory / "project")).train(directory / "model.crfal")
    return directory / "model.crfal"


class FixedTagger:
    def __init__(self, *spans):
        self.spans = list(spans)

    def tag(self, text):
        return self.spans


def test_component_from_installed_wheel_survives_to_disk(model_path, tmp_path):
    shutil.copytree(SOURCE_DIRECTORY / "crf_al", tmp_path / "source" / "crf_al", ignore=lambda *_: ["__pycache__"])
    for file_name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(SOURCE_DIRECTORY / file_name, tmp_path / "source")
    pip_options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *pip_options, "./source"], cwd=tmp_path, check=True)
    shutil.copy(model_path, tmp_path)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", PIPELINE_PROGRAM], cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == ["kitchen ROOM", "lights DEVICE"]


def test_pipe_equals_tag_many_after_from_bytes(model_path, smart_home_dataset):
    texts = ["", *list(smart_home_dataset.gold_spans)[:50]]
    original = TaggerComponent(str(model_path))
    nlp = spacy.blank("en")
    nlp.add_pipe("crfal").from_bytes(original.to_bytes())
    for doc, spans in zip(nlp.pipe(texts, batch_size=7), original.tagger.tag_many(texts), strict=True):
        entities = [(entity.start_char, entity.end_char, entity.label_) for entity in doc.ents]
        assert entities == [(span.start, span.end, span.label) for span in spans]


def test_component_splits_tokens_and_preserves_earlier_annotations():
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    doc = nlp("잠실에서 LG두산전. Kim won.")
    doc.set_ents([doc.char_span(0, 4, "OVERLAPPING"), doc.char_span(12, 15, "PERSON")])
    component = TaggerComponent(None)
    component.tagger = FixedTagger(Span(0, 2, "PLACE", concept_id="Q1"), Span(5, 7, "TEAM"), Span(7, 9, "TEAM"))
    assert [(entity.text, entity.label_, entity.kb_id_) for entity in component(doc).ents] == [
        ("잠실", "PLACE", "Q1"),
        ("LG", "TEAM", ""),
        ("두산", "TEAM", ""),
        ("Kim", "PERSON", ""),
    ]
    assert [sentence.text for sentence in doc.sents] == ["잠실에서 LG두산전.", "Kim won."]


def test_component_preserves_parse_of_split_token():
    doc = spacy.tokens.Doc(
        spacy.vocab.Vocab(), ["LGphones", "sell"], heads=[1, 1], deps=["nsubj", "ROOT"], pos=["NOUN", "VERB"]
    )
    component = TaggerComponent(None)
    component.tagger = FixedTagger(Span(0, 2, "BRAND"))
    assert [(token.text, token.head.text, token.dep_, token.pos_) for token in component(doc)] == [
        ("LG", "sell", "nsubj", "NOUN"),
        ("phones", "LG", "dep", "NOUN"),
        ("sell", "sell", "ROOT", "VERB"),
    ]
