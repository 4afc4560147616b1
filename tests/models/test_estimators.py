import pickle
import re
from collections import Counter

import numpy as np
import pytest
import scipy.stats
import sklearn_crfsuite
from sklearn.base import clone
from sklearn.metrics import make_scorer
from sklearn.model_selection import RandomizedSearchCV
from sklearn_crfsuite import metrics

from crf_al.errors import InputError
from crf_al.models import CRF, BaggingCRF
from crf_al.models.crf.weights import Weights
from crf_al.schemas import SOLVERS

TRAINING_TEXT_COUNT = 350


def extract_word_features(text):
    words = text.split()
    padded_words = ["^", *words, "$"]
    return [
        {"word": word.lower(), "title": word.istitle(), "-1": previous_word, "+1": next_word, "bias": 1.0}
        for previous_word, word, next_word in zip(padded_words, words, padded_words[2:], strict=False)
    ]


def compute_word_tags(text, spans):
    """Return the BIO tag of each word, from the span that contains its first character."""
    tags = []
    previous_span = None
    for word in re.finditer(r"\S+", text):
        span = next((span for span in spans if span.start <= word.start() < span.end), None)
        prefix = "I" if span == previous_span else "B"
        tags.append(f"{prefix}-{span.label}" if span else "O")
        previous_span = span
    return tags


@pytest.fixture(scope="module")
def data_split(smart_home_dataset):
    """`(X, y, X_test, y_test)` in the format of sklearn-crfsuite."""
    X = [extract_word_features(text) for text in smart_home_dataset.gold_spans]
    y = [compute_word_tags(text, spans) for text, spans in smart_home_dataset.gold_spans.items()]
    return X[:TRAINING_TEXT_COUNT], y[:TRAINING_TEXT_COUNT], X[TRAINING_TEXT_COUNT:], y[TRAINING_TEXT_COUNT:]


@pytest.mark.parametrize("solver", SOLVERS)
def test_crf_reaches_accuracy_of_sklearn_crfsuite(data_split, solver):
    X, y, X_test, y_test = data_split
    model = clone(CRF(solver)).fit(X, y)
    reference = sklearn_crfsuite.CRF(c2=0.1).fit(X, y)
    assert model.score(X_test, y_test) > reference.score(X_test, y_test) - 0.02
    marginal_sums = [sum(marginals.values()) for marginals in model.predict_marginals(X_test)[0]]
    assert marginal_sums == pytest.approx([1] * len(X_test[0]))


def test_predict_equals_crfsuite_on_same_weights(data_split):
    X, y, X_test, _ = data_split
    # Without the B- and I- prefixes no transition is forbidden, as in CRFsuite.
    y = [[tag.replace("-", "") for tag in tags] for tags in y]
    reference = sklearn_crfsuite.CRF(c2=0.1, all_possible_transitions=True).fit(X, y)
    model = CRF(epochs=1).fit(X, y)
    model.weights_ = Weights(*map(np.zeros_like, model.weights_))
    get_tag_index = model.classes_.index
    for (feature, tag), weight in reference.state_features_.items():
        model.weights_.state[model.vocabulary_.columns[feature], get_tag_index(tag)] = weight
    for (previous_tag, tag), weight in reference.transition_features_.items():
        model.weights_.transitions[get_tag_index(previous_tag), get_tag_index(tag)] = weight

    assert model.predict(X_test) == list(reference.predict(X_test))
    expected_marginals = reference.predict_marginals_single(X_test[0])[0]
    assert model.predict_marginals(X_test)[0][0] == pytest.approx(expected_marginals, abs=1e-4)


def test_fit_does_not_treat_partial_labels_as_outside():
    X = [[["red"], ["lamp"]]] * 20
    complete_labels = [["O", "B-X"]] * 2
    partial_labels = [["O", None]] * 9 + [["O", {"O", "B-X"}]] * 9
    assert CRF().fit(X, complete_labels + partial_labels).predict(X[:1]) == [["O", "B-X"]]
    assert CRF().fit(X, complete_labels + [["O", "O"]] * 18).predict(X[:1]) == [["O", "O"]]


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_applies_sample_weight(solver):
    model = CRF(solver).fit([[["a"]]] * 3, [["P"], ["P"], ["Q"]], sample_weight=[1, 1, 9])
    assert model.predict([[["a"]]]) == [["Q"]]


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_learns_from_dense_features(solver):
    dense = list(np.random.default_rng(0).normal(size=(80, 3, 2)))
    X = [[["bias"]] * 3] * 80
    y = [["P" if value > 0 else "Q" for value in rows[:, 1]] for rows in dense]
    model = CRF(solver).fit(X, y, dense=dense)
    assert model.predict(X[:1], [np.array([[0, 2], [0, -2], [5, 2]])]) == [["P", "Q", "P"]]


def test_warm_start_preserves_weights_and_adds_tags():
    model = CRF(warm_start=True).fit([[["a"]], [["b"]]] * 20, [["P"], ["Q"]] * 20)
    model.fit([[["c"]]] * 5, [["R"]] * 5)
    assert model.predict([[["a"]], [["b"]], [["c"]]]) == [["P"], ["Q"], ["R"]]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([], []),
        ([[]], [[]]),
        ([[["a"]], [["b"]]], [["O"]]),
        ([[["a"], ["b"]]], [["O"]]),
        ([[{"a": float("nan")}]], [["O"]]),
    ],
)
def test_fit_rejects_input_that_crfsuite_mishandles(solver, X, y):
    with pytest.raises(InputError):
        CRF(solver).fit(X, y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_accepts_control_characters_nested_features_and_empty_sequences(solver):
    X = [[{"w": "a\nb\0", "nested": {"x": ["p", "q"]}}], [{"w": "c"}], []] * 5
    assert CRF(solver).fit(X, [["P"], ["Q"], []] * 5).predict(X[:3]) == [["P"], ["Q"], []]


def test_bagging_members_do_not_depend_on_jobs(data_split):
    X, y, X_test, _ = data_split
    serial, parallel = (BaggingCRF(CRF(epochs=2), 3, max_samples=0.3, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert serial.predict_members(X_test) == parallel.predict_members(X_test)


def test_disagreement_is_positive_where_a_member_differs(data_split):
    X, y, X_test, y_test = data_split
    model = BaggingCRF(CRF(epochs=2), 3, max_samples=0.3).fit(X, y)
    member_predictions = model.predict_members(X_test)
    has_error = [
        any(predictions[index] != gold_tags for predictions in member_predictions)
        for index, gold_tags in enumerate(y_test)
    ]
    assert (model.disagreement(X_test, y_test) > 0).tolist() == has_error
    assert set(model.disagreement(X_test)) == {0, 1}


def test_crf_runs_calls_of_sklearn_crfsuite_tutorial(data_split):
    X, y, X_test, y_test = data_split
    parameters = {"algorithm": "lbfgs", "c1": 0.1, "c2": 0.1, "max_iterations": 20, "all_possible_transitions": True}
    model = CRF(**parameters).fit(X, y)
    labels = list(model.classes_)
    labels.remove("O")
    assert metrics.flat_f1_score(y_test, model.predict(X_test), average="weighted", labels=labels) > 0.7
    assert "B-ROOM" in metrics.flat_classification_report(y_test, model.predict(X_test), labels=labels, digits=3)

    distributions = {"c1": scipy.stats.expon(scale=0.5), "c2": scipy.stats.expon(scale=0.05)}
    scorer = make_scorer(metrics.flat_f1_score, average="weighted", labels=labels, zero_division=0)
    search = RandomizedSearchCV(model, distributions, cv=2, n_iter=2, scoring=scorer, random_state=0).fit(X, y)
    assert np.ptp(search.cv_results_["mean_test_score"]) > 0
    best_model = search.best_estimator_
    assert best_model.size_ > 0
    (((previous_tag, tag), _),) = Counter(best_model.transition_features_).most_common(1)
    assert previous_tag[1:] == tag[1:]
    assert best_model.state_features_["word:kitchen", "B-ROOM"] > 0
    assert pickle.loads(pickle.dumps(best_model)).predict_single(X_test[0]) == best_model.predict(X_test)[0]
    assert best_model.predict_marginals_single(X_test[0]) == best_model.predict_marginals(X_test[:1])[0]


@pytest.mark.parametrize(
    "parameters", [{"c1": 0.2}, {"min_freq": 3}, {"all_possible_states": True}, {"num_memories": 2, "verbose": True}]
)
def test_crf_learns_weights_of_sklearn_crfsuite(data_split, parameters):
    X, y, _, _ = data_split
    model = CRF("lbfgs", max_iterations=8, **parameters).fit(X[:60], y[:60])
    reference = sklearn_crfsuite.CRF("lbfgs", max_iterations=8, **parameters).fit(X[:60], y[:60])
    assert model.state_features_ == pytest.approx(reference.state_features_, abs=1e-4)
    assert model.transition_features_ == pytest.approx(reference.transition_features_, abs=1e-4)


@pytest.mark.parametrize("solver", [None, "crfsuite"])
def test_l2sgd_applies_c2(data_split, solver):
    X, y, _, _ = data_split
    models = [CRF(solver, algorithm="l2sgd", c2=c2, max_iterations=10).fit(X[:60], y[:60]) for c2 in (0.1, 10)]
    weak_penalty_norm, strong_penalty_norm = (np.linalg.norm(model.weights_.state) for model in models)
    assert weak_penalty_norm > 2 * strong_penalty_norm


@pytest.mark.parametrize(
    ("model", "parameter_name"),
    [
        (CRF("minibatch", c2=1), "c2"),
        (CRF(c2=1, epochs=3), "epochs"),
        (CRF(algorithm="ap", c1=1), "c1"),
        (CRF(algorithm="newton"), "newton"),
        (CRF("ap", algorithm="pa"), "algorithm"),
        (CRF(algorithm="ap", random_state=3), "random_state"),
        (CRF(linesearch="exact"), "linesearch"),
        (BaggingCRF(CRF(warm_start=True)), "warm_start"),
        (BaggingCRF(sklearn_crfsuite.CRF(keep_tempfiles=False, model_filename="model")), "model_filename"),
    ],
)
def test_fit_rejects_parameter_without_effect(model, parameter_name):
    with pytest.raises(InputError, match=parameter_name):
        model.fit([[["a"]]], [["O"]])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("tags", [["I-X", "B-X", "O", "I-X"], ["B-X", "I-X", "E-X", "S-X"], ["DT", "JJ", "NN", "VB"]])
def test_fit_accepts_any_tag_scheme(solver, tags):
    X = [[["a"], ["b"], ["c"], ["d"]]] * 10
    assert CRF(solver).fit(X, [tags] * 10).predict_single(X[0]) == tags


def test_predict_conditions_on_fixed_tags():
    X = [[["a"], ["b"]], [["c"], ["d"]]]
    model = CRF().fit(X * 10, [["O", "O"], ["B-X", "I-X"]] * 10)
    fixed_tags = [[None, "I-X"], [{"O"}, None]]
    first_tags, second_tags = model.predict(X, fixed_tags=fixed_tags)
    assert first_tags == ["B-X", "I-X"]
    assert second_tags in (["O", "O"], ["O", "B-X"])
    assert model.predict_marginals(X, fixed_tags=fixed_tags)[0][0]["B-X"] == pytest.approx(1, abs=1e-4)
    for invalid_tags, message in ((["O", "I-X"], "no valid"), (["Y", None], "not in classes_"), (["O"], "as many")):
        with pytest.raises(InputError, match=message):
            model.predict(X[:1], fixed_tags=[invalid_tags])


def test_bagging_accepts_sklearn_crfsuite_estimator_and_no_seed():
    X = [[["a"]], [["b"]]] * 20
    y = [["P"], ["Q"]] * 20
    assert BaggingCRF(sklearn_crfsuite.CRF(c2=0.1), 2, random_state=None).fit(X, y).predict(X) == y
    assert not BaggingCRF(sklearn_crfsuite.CRF(c1=1000), 2).fit(X, y).state_features_
