"""Fixtures on a small pretrained encoder, truncated to two layers."""

import shutil

import pytest

from crf_al import Project
from crf_al.encoders.model_spec import EncoderSpec
from crf_al.encoders.token_vectors import resolve_encoder


@pytest.fixture(scope="session")
def encoder_spec():
    for module in ("torch", "transformers"):
        pytest.importorskip(module, reason="This test needs the neural extra.")
    return EncoderSpec.parse_string(resolve_encoder("sentence-transformers/all-MiniLM-L6-v2:2"))


@pytest.fixture
def encoded_strings(encoder_spec, monkeypatch):
    """A list to which every string is appended when the transformer has encoded it."""
    from crf_al.encoders.torch_backend import TransformerEncoder

    recorded_strings = []
    encode_strings = TransformerEncoder.encode_strings

    def encode_and_record(encoder, strings):
        for index, subwords in encode_strings(encoder, strings):
            recorded_strings.append(strings[index])
            yield index, subwords

    monkeypatch.setattr(TransformerEncoder, "encode_strings", encode_and_record)
    return recorded_strings


@pytest.fixture(scope="session")
def encoder_template_path(encoder_spec, smart_home_dataset, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("encoder") / "project")
    project.weak_label(smart_home_dataset.corpus_path, smart_home_dataset.dictionary, encoder=str(encoder_spec))
    project.bag_train(3)
    project.import_reviews(smart_home_dataset.review_records(project.select(50)))
    project.train()
    return project.path


@pytest.fixture
def encoder_project(encoder_template_path, tmp_path):
    """A project of the smart-home dataset with the encoder, 50 reviews and a tagger."""
    return Project(shutil.copytree(encoder_template_path, tmp_path / "crfal-project"))
