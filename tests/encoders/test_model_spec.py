"""Parsing and pinning an encoder spec, and rejecting an encoder that cannot be used."""

import json
import shutil
import sys

import pytest
from msgspec import structs
from msgspec.structs import replace

from crf_al import Tagger
from crf_al.encoders.model_spec import DIRECTORY_VARIABLE, EncoderSpec
from crf_al.encoders.token_vectors import resolve_encoder
from crf_al.errors import InputError, SetupError


@pytest.fixture
def encoder_directory(encoder_spec, tmp_path):
    """A local copy of the encoder's files."""
    return shutil.copytree(encoder_spec.find_directory(), tmp_path / "my encoder")


def update_config(directory, **changes):
    config_path = directory / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | changes))


def remove_tokenizer(directory):
    for file_name in ("tokenizer.json", "vocab.txt"):
        (directory / file_name).unlink()


@pytest.mark.parametrize(
    ("spec_string", "expected"),
    [
        ("org/model", EncoderSpec("org/model", "", 0)),
        ("org/model:6", EncoderSpec("org/model", "", 6)),
        ("org/model@v1.0", EncoderSpec("org/model", "v1.0", 0)),
        ("org/model@refs/pr/1", EncoderSpec("org/model", "refs/pr/1", 0)),
        ("org/model@refs/pr/1:4", EncoderSpec("org/model", "refs/pr/1", 4)),
        ("/home/a@b/c", EncoderSpec("/home/a@b/c", "", 0)),
        ("/home/a@b/c:d@0123abcd:4", EncoderSpec("/home/a@b/c:d", "0123abcd", 4)),
    ],
)
def test_parse_string_splits_name_revision_and_layer_count(spec_string, expected):
    assert EncoderSpec.parse_string(spec_string) == expected


def test_resolve_encoder_pins_hub_name_to_commit(encoder_spec):
    assert len(encoder_spec.revision) == 40
    assert resolve_encoder(encoder_spec.name) == str(structs.replace(encoder_spec, layer_count=4))


def test_local_encoder_is_pinned_to_contents_and_can_be_moved(encoder_directory, monkeypatch):
    local_spec = EncoderSpec.parse_string(resolve_encoder(f"{encoder_directory}:1"))
    assert local_spec.find_directory() == encoder_directory

    moved_directory = encoder_directory.rename(encoder_directory.with_name("moved"))
    with pytest.raises(SetupError, match=DIRECTORY_VARIABLE):
        local_spec.find_directory()
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(moved_directory))
    assert local_spec.find_directory() == moved_directory

    update_config(moved_directory, layer_norm_eps=0.1)
    with pytest.raises(SetupError, match=local_spec.revision):
        local_spec.find_directory()


def test_encoder_with_only_sentencepiece_file_has_vocabulary(smart_home_dataset, tmp_path):
    sentencepiece, transformers, _ = (
        pytest.importorskip(module, reason="This test needs the neural extra.")
        for module in ("sentencepiece", "transformers", "torch")
    )
    from crf_al.encoders.torch_backend import load_encoder

    sentencepiece.SentencePieceTrainer.train(
        input=smart_home_dataset.corpus_path, model_prefix=tmp_path / "sentencepiece.bpe", vocab_size=200, minloglevel=2
    )
    config = transformers.XLMRobertaConfig(
        vocab_size=202, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    )
    transformers.XLMRobertaModel(config).save_pretrained(tmp_path)
    local_spec = EncoderSpec.parse_string(resolve_encoder(str(tmp_path)))
    ((_, subwords),) = load_encoder(local_spec).encode_strings(["the kitchen"])
    assert subwords.character_ranges[:, 1].tolist() == [3, 11]

    (tmp_path / "sentencepiece.bpe.model").write_bytes(b"changed")
    with pytest.raises(SetupError, match=local_spec.revision):
        local_spec.find_directory()


def test_resolve_encoder_rejects_invalid_spec(encoder_spec, tmp_path):
    for spec_string, message in (
        (f"{encoder_spec.name}:7", "has 6 layers"),
        (str(tmp_path / "absent"), "is not a directory"),
        (str(tmp_path), r"no model\.safetensors"),
    ):
        with pytest.raises(InputError, match=message):
            resolve_encoder(spec_string)


@pytest.mark.parametrize(
    ("corrupt_directory", "message"),
    [
        (lambda directory: (directory / "model.safetensors").rename(directory / "pytorch_model.bin"), "can run code"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"truncated"), "cannot be used"),
        (lambda directory: (directory / "config.json").write_text("[]"), r"config\.json"),
        (remove_tokenizer, "cannot be used"),
        (lambda directory: update_config(directory, model_type="gpt2"), "not a BERT-like"),
        (lambda directory: update_config(directory, num_hidden_layers=12), "weights lack"),
    ],
)
def test_resolve_encoder_rejects_corrupt_directory(encoder_directory, corrupt_directory, message):
    corrupt_directory(encoder_directory)
    with pytest.raises(InputError, match=message):
        resolve_encoder(str(encoder_directory))


def test_resolve_encoder_never_runs_custom_code(encoder_directory):
    marker_path = encoder_directory / "executed"
    (encoder_directory / "custom.py").write_text(f"open({str(marker_path)!r}, 'w')")
    update_config(encoder_directory, auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"})
    resolve_encoder(f"{encoder_directory}:1")
    update_config(encoder_directory, model_type="custom")
    with pytest.raises(InputError, match="custom code"):
        resolve_encoder(f"{encoder_directory}:1")
    assert not marker_path.exists()


def test_load_with_missing_encoder_names_download_command(encoder_project, encoder_spec, tmp_path):
    tagger = encoder_project.tagger()
    missing_spec = structs.replace(encoder_spec, revision="0" * 40)
    pipeline = replace(tagger.pipeline, encoder=replace(tagger.pipeline.encoder, spec=missing_spec))
    replace(tagger, pipeline=pipeline).save(tmp_path / "model.crfal")
    with pytest.raises(SetupError, match=f"hf download {missing_spec.name} --revision {missing_spec.revision}"):
        Tagger.load(tmp_path / "model.crfal")


def test_encoder_without_torch_names_extra(encoder_project, encoder_spec, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SetupError, match=r"\[neural\]"):
        encoder_project.tagger()
    with pytest.raises(SetupError, match=r"\[neural\]"):
        resolve_encoder(encoder_spec.name)
