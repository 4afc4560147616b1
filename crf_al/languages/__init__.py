"""Languages: the built-in ones, and those that plug-ins register as `crfal.languages` entry points."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

from crf_al.errors import InputError
from crf_al.languages.english import create_english
from crf_al.languages.language import Language
from crf_al.languages.tokenizer import ScriptTokenizer

__all__ = ["Language", "ScriptTokenizer", "load_language", "select_analyzer"]


def _create_korean(analyzer: str = "komoran") -> Language:
    """The default is for stored projects and models that name no analyzer. New ones use `select_analyzer`."""
    from crf_al.languages.korean import create_korean  # Its regular expressions take milliseconds to compile.

    return create_korean(analyzer)


_BUILT_IN_FACTORIES: dict[str, Callable[..., Language]] = {
    "en": create_english,
    "ko": _create_korean,
    "generic": lambda: Language("generic"),
}


@functools.cache
def load_language(name: str, analyzer: str | None = None) -> Language:
    create_language = _BUILT_IN_FACTORIES.get(name) or _load_plugin_factory(name)
    if analyzer is None:
        return create_language()
    if "analyzer" not in inspect.signature(create_language).parameters:
        raise InputError(f"The language {name!r} has no choice of analyzer. Leave out --analyzer.")
    return create_language(analyzer=analyzer)


def select_analyzer(language_name: str) -> str | None:
    """Return the analyzer for a new project or model, or None if the language's factory decides."""
    if language_name != "ko":
        return None
    from crf_al.languages.korean_analyzers import find_best_analyzer

    return find_best_analyzer()


def _load_plugin_factory(name: str) -> Callable[..., Language]:
    from importlib.metadata import entry_points  # It is slow to import, and only plug-ins need it.

    plugins = entry_points(group="crfal.languages")
    if name not in plugins.names:
        choices = ", ".join([*_BUILT_IN_FACTORIES, *sorted(plugins.names)])
        raise InputError(f"There is no language {name!r}. Choose one of {choices}, or install its plug-in.")
    factory: Callable[..., Language] = plugins[name].load()
    return factory
