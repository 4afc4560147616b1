"""Reviews a batch in place, from a file of answers: python answer.py batch.jsonl answers.jsonl"""

import json
import sys
from pathlib import Path

batch, answers = map(Path, sys.argv[1:])
with answers.open(encoding="utf-8") as lines:
    spans = {record["text"]: record["spans"] for record in map(json.loads, lines)}
with batch.open(encoding="utf-8") as lines:
    reviews = [record | {"spans": spans[record["text"]], "reviewed": True} for record in map(json.loads, lines)]
batch.write_text("".join(json.dumps(review, ensure_ascii=False) + "\n" for review in reviews), encoding="utf-8")
