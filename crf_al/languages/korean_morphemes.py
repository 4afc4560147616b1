"""Descriptions of a Korean morpheme that generalize beyond its spelling: its word classes and its shape.

They are feature strings, so a change to a word list changes how stored models tag.
"""

from __future__ import annotations

_WORDS_BY_CLASS = {
    "date-unit": "년 월 일 주 개월 달 해 세기 년대 연대 분기 주일 주년 학년도 년도 년간 일간 주간 반기",
    "date": """오늘 어제 내일 모레 그제 그저께 이날 당일 전날 다음날 이튿날 첫날 올해 금년 작년 지난해 내년 재작년
        이듬해 전년 이달 지난달 내달 지난주 주말 평일 연말 연초 월말 하루 이틀 사흘 나흘 닷새 열흘 보름 봄 여름 가을
        겨울 상반기 하반기 설날 추석 월요일 화요일 수요일 목요일 금요일 토요일 일요일""",
    "time-unit": "시 분 초 시간",
    "time": "오전 오후 새벽 아침 낮 점심 저녁 밤 정오 자정 심야",
    "relative": "지나 지난 오 이번 다음 저번 올 매 약 총 제",
    "extent": "전 후 뒤 동안 간 만 째 쯤 경 께 말 초반 중반 후반 초순 중순 하순 이상 이하 이내 미만 가량 여 반",
    "counter": """개 명 마리 대 권 장 번 회 차 차례 편 점 위 등 층 호 살 세 건 곳 병 잔 벌 채 척 가지 종 배 표 인
        승 패 골""",
    "measure": """원 달러 엔 유로 위안 퍼센트 % 도 미터 킬로미터 센티미터 그램 킬로그램 톤 리터 인치 평
        kg g mg km m cm mm ml""",
    "title": """씨 님 군 양 대통령 총리 장관 차관 의원 대표 회장 사장 부회장 위원장 총장 교수 박사 감독 코치 선수 기자
        작가 배우 가수 변호사 검사 판사 시장 지사 대변인 원장 소장 부장 과장 팀장 국장 실장 선생 여사 주석 연구원
        아나운서""",
    "organization": """당 사 청 부 처 원 국 단 회 군 팀 회사 그룹 은행 전자 증권 보험 항공 공사 공단 재단 협회 연맹 연합
        조합 위원회 연구소 대학 대학교 학교 고등학교 경찰 경찰서 경찰청 소방서 검찰 지검 법원 지법 정부 당국 국회 의회
        본부 센터 신문 일보 방송 통신 뉴스 엔터테인먼트""",
    "place": """구 읍 면 동 리 로 역 산 강 섬 항 현 성 마을 공항 공원 광장 시장 호텔 빌딩 타워 극장 경기장 구장 체육관
        터미널 고속도로 대교 해수욕장 반도 지역""",
}
_CLASSED_TAG_INITIALS = "NXMS"
"""Nouns, affixes, modifiers and symbols. A particle or ending with the same spelling has no class."""
_CLASSED_VERBS = ("지나", "오")
"""The stems of 지난 (last) and 오는 (coming)."""
_SURNAMES = frozenset(
    "김이박최정강조윤장임한오서신권황안송전홍유류고문양손배백허남심노하곽성차주우구민진지엄채원천방공현함변염여추도소석"
    "선설마길연위표명기반왕금옥육인맹제모탁국어은편용"
)
_LOANWORD_SYLLABLES = frozenset(
    "스트드프크르브즈츠그흐카케코키타테토티파페피라레로루리러셰샤슈쇼죠쥬애에캐메베데네벨델켈텔슨튼턴틴린런맨톤블클플"
)
"""Frequent in transcribed foreign words, and rare in Sino-Korean ones."""


def _index_word_classes() -> dict[str, list[str]]:
    classes_by_word: dict[str, list[str]] = {}
    for word_class, words in _WORDS_BY_CLASS.items():
        for word in words.split():
            classes_by_word.setdefault(word, []).append(word_class)
    return classes_by_word


_CLASSES_BY_WORD = _index_word_classes()


def parse_first_morpheme(analysis: str) -> tuple[str, str]:
    """Return the form and the tag."""
    form, _, tag = analysis.partition(" ")[0].rpartition("/")
    return form, tag


def extract_word_classes(unit: str) -> list[str]:
    form, tag = parse_first_morpheme(unit)
    if tag in ("SN", "NR"):
        return ["number"]
    return _CLASSES_BY_WORD.get(form, []) if tag[:1] in _CLASSED_TAG_INITIALS or form in _CLASSED_VERBS else []


def extract_class_or_tag(unit: str) -> str:
    return "+".join(extract_word_classes(unit)) or parse_first_morpheme(unit)[1][:3]


def extract_morpheme_shape(unit: str) -> str:
    """Return the tag, with a number's range, or with a noun's length, surname and loanword flags."""
    form, tag = parse_first_morpheme(unit)
    if tag == "SN":
        return _classify_number(form)
    if tag not in ("NNP", "NNG"):
        return tag
    has_surname = len(form) <= 3 and form[:1] in _SURNAMES
    is_loanword = 2 * sum(map(_LOANWORD_SYLLABLES.__contains__, form)) >= len(form)
    return f"{tag}{min(len(form), 5)}{'s' * has_surname}{'f' * is_loanword}"


def _classify_number(form: str) -> str:
    if not form.isdecimal():
        return "formatted"
    if len(form) > 3:
        return "year" if len(form) == 4 and form.startswith(("19", "20")) else "large"
    if int(form) <= 31:
        return "month" if int(form) <= 12 else "day"
    return f"digits{len(form)}"


def extract_noun_suffixes(unit: str) -> list[str]:
    """Return the last one and two syllables of a noun, such as 청 (agency) and 병원 (hospital)."""
    form, tag = parse_first_morpheme(unit)
    return [f"{tag}-{form[-1]}", f"--{form[-2:]}"] if tag.startswith("NN") and len(form) > 1 else []


def extract_name_syllables(unit: str) -> list[str]:
    form, tag = parse_first_morpheme(unit)
    return list(form) if tag == "NNP" else []
