"""Identifying a pretrained encoder as NAME@REVISION:LAYERS, and locating its files."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import os
import re
import shlex
from pathlib import Path

from msgspec import Struct, field

from crf_al.errors import InputError, SetupError, import_extra

DIRECTORY_VARIABLE = "CRFAL_ENCODER"
"""The environment variable that holds the new path of a local encoder directory."""
_DEFAULT_LAYER_FRACTION = 2 / 3
"""The top layers specialize in the pretraining task, so they are dropped."""
_FILE_PATTERNS = (
    "config.json", "model*.safetensors*", "tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json",
    "added_tokens.json",
)  # fmt: skip
_SENTENCEPIECE_PATTERN = "*.model"
_DOWNLOAD_PATTERNS = (*_FILE_PATTERNS, _SENTENCEPIECE_PATTERN)
"""The only files that are downloaded or read: no code, and no pickled weights."""
_SPEC_SYNTAX = re.compile(r"(?P<name>.+?)(?:@(?P<revision>(?:refs/[\w./-]+|[\w.-]+)))?(?::(?P<layers>\d+))?", re.DOTALL)
_PINNED_SUFFIX = re.compile(r"@[0-9a-f]{16,}:[1-9]\d*$")
_EXAMPLE = "such as FacebookAI/roberta-base"


class EncoderSpec(Struct, frozen=True):
    """It is stored in the header of a model file."""

    name: str
    """A hub name, or the absolute path of a directory."""
    revision: str
    """The hub's commit, or a hash of the directory's files."""
    layer_count: int = field(name="layers")

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}:{self.layer_count}"

    @classmethod
    def parse_string(cls, spec: str) -> EncoderSpec:
        """Parse NAME[@REVISION][:LAYERS]. An omitted revision is "", and an omitted layer count is 0."""
        match = _SPEC_SYNTAX.fullmatch(spec)
        if match is None:
            raise InputError(f"Give the encoder as a directory or a hub name, {_EXAMPLE}.")
        return cls(match["name"], match["revision"] or "", int(match["layers"] or 0))

    def find_directory(self) -> Path:
        """Return this revision's local directory. Nothing is downloaded, so a model file cannot cause a request."""
        _check_extra_installed()
        if Path(self.name).is_absolute():
            directory = Path(os.environ.get(DIRECTORY_VARIABLE) or self.name)
            if _hash_directory(directory) != self.revision:
                raise SetupError(
                    f"The encoder {self.name} at revision {self.revision} is needed, and {directory} does not hold it. "
                    f"Set {DIRECTORY_VARIABLE} to a copy of that directory, or run `crfal weak-label --encoder` and "
                    "train again."
                )
            return directory
        hub = import_extra("huggingface_hub", "neural")
        try:
            config_path = hub.try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        except ValueError:
            config_path = None
        if not isinstance(config_path, str) or not any(Path(config_path).parent.glob("model*.safetensors")):
            include_options = [argument for pattern in _DOWNLOAD_PATTERNS for argument in ("--include", pattern)]
            raise SetupError(
                f"The encoder {self.name} at revision {self.revision} is not on this machine. Fetch it with: "
                + shlex.join(["hf", "download", self.name, "--revision", self.revision, *include_options])
            )
        return Path(config_path).parent


def pin_encoder(spec: str) -> EncoderSpec:
    """Download the encoder if necessary, and fill in its revision and layer count."""
    _check_extra_installed()
    requested = EncoderSpec(spec, "", 0) if Path(spec).is_dir() else EncoderSpec.parse_string(spec)
    directory = Path(requested.name).expanduser().absolute()
    if directory.is_dir():
        name = str(directory)
        revision = _hash_directory(directory)
    else:
        directory = _download_encoder(requested)
        name = requested.name
        revision = directory.name
    layer_count = _read_layer_count(directory, name)
    if requested.layer_count > layer_count:
        raise InputError(
            f"The encoder {name} has {layer_count} layers. Ask for 1 to {layer_count}, "
            f"or leave out :{requested.layer_count}."
        )
    return EncoderSpec(name, revision, requested.layer_count or max(1, round(_DEFAULT_LAYER_FRACTION * layer_count)))


def parse_or_pin_encoder(spec: str) -> EncoderSpec:
    """A project stores a pinned spec, which needs no network. A simulation has only what the user typed."""
    return EncoderSpec.parse_string(spec) if _PINNED_SUFFIX.search(spec) else pin_encoder(spec)


def _check_extra_installed() -> None:
    """Check without importing the packages, which takes seconds."""
    for module in ("torch", "transformers"):
        if importlib.util.find_spec(module) is None:
            import_extra(module, "neural")


def _download_encoder(spec: EncoderSpec) -> Path:
    hub = import_extra("huggingface_hub", "neural")
    try:
        return Path(
            hub.snapshot_download(spec.name, revision=spec.revision or None, allow_patterns=list(_DOWNLOAD_PATTERNS))
        )
    except Exception as error:  # The hub client propagates whatever its HTTP library raises.
        raise InputError(
            f"The encoder {spec.name!r} is not a directory, and downloading it failed ({type(error).__name__}). "
            f"Check the connection and the name, {_EXAMPLE}."
        ) from error


def _read_layer_count(directory: Path, name: str) -> int:
    if not any(directory.glob("model*.safetensors")):
        raise InputError(
            f"The encoder {name} has no model.safetensors, and other formats can run code. Choose another, {_EXAMPLE}."
        )
    try:
        config = json.loads((directory / "config.json").read_bytes())
        return int(config.get("num_hidden_layers") or config["n_layers"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{name} has no config.json of a BERT-like encoder. Choose one that has, {_EXAMPLE}."
        ) from error


def _hash_directory(directory: Path) -> str:
    # A SentencePiece file is hashed only if it is the sole vocabulary, so the revisions in stored models stay valid.
    has_vocabulary = (directory / "tokenizer.json").exists() or any(directory.glob("vocab.*"))
    patterns = _FILE_PATTERNS if has_vocabulary else _DOWNLOAD_PATTERNS
    paths = sorted({path for pattern in patterns for path in directory.glob(pattern) if path.is_file()})
    file_hashes = " ".join(_hash_file(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths)
    return hashlib.sha256(file_hashes.encode()).hexdigest()[:16]


@functools.cache
def _hash_file(path: Path, modification_time: int, size: int) -> str:
    """`modification_time` and `size` are part of the cache key, so that a changed file is hashed again."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
