"""The CRF, its solvers, bagging and the PU classifier. This layer works on arrays and knows nothing about text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from crf_al.models.estimators import CRF, BaggingCRF
    from crf_al.models.pu_classifier import PUClassifier
else:
    # The estimators need scikit-learn, which takes longer to import than most commands take to run.
    __getattr__, __dir__, _ = lazy_loader.attach(
        __name__, submod_attrs={"estimators": ["CRF", "BaggingCRF"], "pu_classifier": ["PUClassifier"]}
    )

__all__ = ["CRF", "BaggingCRF", "PUClassifier"]
