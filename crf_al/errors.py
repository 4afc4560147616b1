"""Errors that a user can act on. The command line prints them without a traceback."""

from __future__ import annotations

import importlib
from types import ModuleType


class CrfalError(Exception):
    """A failure whose message gives the cause and the remedy."""


class InputError(CrfalError, ValueError):
    """A file, record or argument that cannot be used as it is."""


class StateError(CrfalError):
    """An operation that the project's state does not allow."""


class SetupError(CrfalError):
    """A missing dependency, such as an extra or a Java runtime."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that belongs to an extra, or raise SetupError with the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SetupError(
            f"This needs the '{extra}' extra ({error}). In crfal's source directory, run: pip install \".[{extra}]\""
        ) from error
