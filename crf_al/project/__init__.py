"""Operations on a project, as functions of a `Workspace`, and the `Project` class that exposes them."""

from crf_al.project.api import Project

__all__ = ["Project"]
