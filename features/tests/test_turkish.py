from importlib.metadata import entry_points

import pytest

from crf_al import Dictionary, Project, Span, Tagger
from crf_al.languages import load_language

pytestmark = pytest.mark.skipif(
    "tr" not in entry_points(group="crfal.languages").names,
    reason="the plug-in is not installed: pip install ./features",
)


def test_case_extractor_classifies_suffix_of_name():
    language = load_language("tr")
    endings = language.analyse(["Ankara'da kaldı", "İzmir’den"]).columns["ending"].strings()
    assert endings == ["da", "", "", "", "den", "", ""]
    (case_extractor,) = (extractor for extractor in language.extractors if extractor.name == "case")
    assert case_extractor.describe(["da", "te", "den", ""]) == ["locative", "locative", "ablative", ""]


def test_project_applies_noise_filters_and_trains_tagger(tmp_path):
    cities = ["Ankara", "İzmir", "Bursa", "Konya", "Adana", "Sivas"]
    texts = [f"Ali ve Ayşe {city}'da {verb}" for city in cities for verb in ("kalıyor", "yaşıyor", "olacak")]
    terms = {**dict.fromkeys(cities[:5], "YER"), "ve": "YER", "olacak": "YER", "da": "YER"}
    project = Project(tmp_path / "project")
    report = project.weak_label(texts, Dictionary(terms), language="tr")
    assert report["matches"] == 15
    assert [row["term"] for row in report["dropped"]["inflected"]["terms"]] == ["olacak"]
    assert [row["term"] for row in report["dropped"]["high frequency"]["terms"]] == ["ve"]
    project.train(tmp_path / "model.crfal")
    spans = Tagger.load(tmp_path / "model.crfal").tag("dün İzmir'de kaldı")
    assert Span(4, 9, "YER") in [span._replace(score=None) for span in spans]
