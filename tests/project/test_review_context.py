"""A text's neighbors in its record, and the search for concepts."""

from crf_al import Dictionary, Project
from crf_al.project.review_context import ConceptIndex, Neighbors, get_neighbors
from crf_al.storage.texts import find_text_id


def test_neighbors_stay_inside_the_record(tmp_path):
    project = Project(tmp_path)
    project.weak_label(["A lamp. A hall. A fan. A den.", "A door."], Dictionary({"lamp": "DEVICE"}), split=True)
    snapshot = project.workspace.load_snapshot()
    hall_id, den_id, door_id = (find_text_id(snapshot.database, text) for text in ("A hall.", "A den.", "A door."))
    assert get_neighbors(snapshot, hall_id) == Neighbors(["A lamp."], ["A fan.", "A den."])
    assert get_neighbors(snapshot, den_id, 1) == Neighbors(["A fan."], [])
    assert get_neighbors(snapshot, door_id) == Neighbors([], [])


def test_concept_search_ranks_equal_names_first_and_finds_synonyms(tmp_path):
    dictionary_path = tmp_path / "terms.csv"
    dictionary_path.write_text(
        "term,label,concept_id,synonyms\nclamp,TOOL,T1,\nfloor lamp,DEVICE,D1,standard lamp\nlamp,DEVICE,D2,light\n"
    )
    project = Project(tmp_path / "project")
    project.weak_label(["a lamp"], dictionary_path)
    index = ConceptIndex(project.workspace.load_snapshot())
    assert [concept.concept_id for concept in index.search_concepts("Lamps")] == ["D2", "D1", "T1"]
    assert [concept.name for concept in index.search_concepts("lamp", "TOOL")] == ["clamp"]
    (concept,) = index.search_concepts("lamp stand")
    assert (concept.name, concept.matched_name) == ("floor lamp", "standard lamp")
    assert index.search_concepts("D2") == [index.find_concept("D2")]
    assert index.search_concepts(" ") == []
