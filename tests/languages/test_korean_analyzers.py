"""Offsets, threads, forks and pickling, for each analyzer."""

import pickle
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from crf_al import Dictionary, Span, Tagger
from crf_al.languages import load_language
from crf_al.tokens import SPACED

FRAGMENTS = [
    *"서울 에서 갔다 브래드 피트 1,000 km ㅋㅋ 漢 ㈜ # / % ´ ﷺ Ð 😀 👩\u200d🔬 🇰🇷 \u200b \u0301 \ufffd".split(" "),
    *" \t\n\0\u2028\u3000",
    unicodedata.normalize("NFD", "한국은"),
]
noisy_texts = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=8).map("".join)


def get_token_rows(tokens):
    columns = [column.strings() for column in tokens.columns.values()]
    return list(zip(tokens.starts.tolist(), tokens.ends.tolist(), tokens.flags.tolist(), *columns, strict=True))


@settings(deadline=None, max_examples=60)
@given(texts=st.lists(noisy_texts, max_size=4))
@example(texts=["´서울 a´", "", "\0", "브래드 피트가 갔다"])
def test_analysis_of_batch_equals_analysis_of_each_text(analyzer, texts):
    analyze = load_language("ko", analyzer).analyse
    assert get_token_rows(analyze(texts)) == [row for text in texts for row in get_token_rows(analyze([text]))]


@settings(deadline=None, max_examples=60)
@given(prefix=noisy_texts, suffix=noisy_texts, form=st.sampled_from(["NFC", "NFD"]))
@example(prefix="´ 😀\0", suffix="", form="NFD")
def test_morpheme_offsets_are_correct_in_noisy_text(analyzer, prefix, suffix, form):
    left, noun, particle = (unicodedata.normalize(form, part) for part in (f"{prefix} 어제 ", "대통령", "에게"))
    tokens = load_language("ko", analyzer).analyse([f"{left}{noun}{particle} 편지를 보냈다. {suffix}"])
    first_token = tokens.starts.tolist().index(len(left))
    assert tokens.has(SPACED)[first_token]
    assert tokens.starts[first_token + 3] == len(left + noun)
    assert tokens.columns["eojeol"].strings()[first_token] == "대통령에게"
    assert tokens.columns["pos"].strings()[first_token + 3 : first_token + 5] == ["B-JKB", "E-JKB"]


def test_analysis_in_threads_equals_sequential_analysis(analyzer, baseball_dataset):
    analyze = load_language("ko", analyzer).analyse
    batches = [[text] for text in list(baseball_dataset.gold_spans)[:60]]
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(analyze, batches))
    assert list(map(get_token_rows, results)) == [get_token_rows(analyze(batch)) for batch in batches]


def test_pickled_tagger_keeps_its_analyzer(analyzer):
    tagger = Tagger.from_dictionary(Dictionary({"서울": "CITY"}), "ko", analyzer)
    expected = [Span(0, 2, "CITY", 1.0)]
    assert tagger.tag("서울에서 만났다") == expected
    restored = pickle.loads(pickle.dumps(tagger))
    assert restored.pipeline.analyzer == analyzer
    assert restored.tag("서울에서 만났다") == expected


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.parametrize("analyzer", ["kiwi", "mecab"], indirect=True)
def test_analyzer_runs_in_forked_child(analyzer):
    program = f"""
import os, signal
from crf_al.languages.korean_analyzers import ANALYZERS

texts = ["서울에서 만났다"] * 8
expected = ANALYZERS["{analyzer}"](texts).morphemes
if os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
print(ANALYZERS["{analyzer}"](texts).morphemes == expected)
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "True\n"
    )
