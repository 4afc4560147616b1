import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score
from sklearn.utils.estimator_checks import check_estimator

from crf_al.errors import InputError
from crf_al.models import PUClassifier


def generate_pu_data(example_count, seed):
    """Return bags of words, their observed labels and their true classes.

    Classes 1 and 2 each have ten frequent words, and only 30% of their examples are labeled.
    """
    rng = np.random.default_rng(seed)
    true_classes = rng.choice(3, example_count, p=[0.75, 0.15, 0.1])
    is_class_word = (np.arange(200) // 10 == true_classes[:, None]) & (true_classes[:, None] > 0)
    X = csr_array(rng.random((example_count, 200)) < np.where(is_class_word, 0.5, 0.03), dtype=float)
    return X, np.where(rng.random(example_count) < 0.3, true_classes, 0), true_classes


def test_classifier_passes_scikit_learn_checks():
    check_estimator(PUClassifier(), on_skip=None)


def test_fit_recovers_unlabeled_positives_and_priors():
    X, y, true_classes = generate_pu_data(4000, seed=0)
    X_test, _, y_test = generate_pu_data(2000, seed=1)
    baseline = LogisticRegression().fit(X, y)
    assert recall_score(y_test, baseline.predict(X_test), labels=[1, 2], average="micro") < 0.3
    classifier = PUClassifier().fit(X, y)
    assert f1_score(y_test, classifier.predict(X_test), labels=[1, 2], average="micro") > 0.9
    assert classifier.prior_ == pytest.approx(np.bincount(true_classes[y == 0])[1:] / (y == 0).sum(), abs=0.025)


def test_fit_accepts_prior_and_unlabeled_value():
    X, y, true_classes = generate_pu_data(2000, seed=0)
    class_names = np.array(["O", "LOC", "PER"])
    classifier = PUClassifier([0.11, 0.075], unlabelled="O").fit(X, class_names[y])
    assert classifier.positive_classes_.tolist() == ["LOC", "PER"]
    assert classifier.score(X, class_names[true_classes]) > 0.95
    assert (classifier.risk_ < 0.3).all()


@pytest.mark.parametrize("parameters", [{"prior": 1.5}, {"prior": [0.1] * 3}, {"unlabelled": -1}, {"dropout": 1}])
def test_fit_rejects_invalid_parameters(parameters):
    X, y, _ = generate_pu_data(200, seed=0)
    with pytest.raises(InputError):
        PUClassifier(**parameters).fit(X, y)
