"""Fuzz every target under atheris. From tests/: python -m fuzz CORPUS_DIR [libFuzzer options]

An input's first byte picks its target. TARGETS=stomp,websocket leaves the others out.
"""

import logging
import os
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["leveret"]):
    from fuzz.targets import SEEDS

BY_NAME = {target.__name__: target for target in SEEDS}
TARGETS = [BY_NAME[name] for name in os.environ.get("TARGETS", ",".join(BY_NAME)).split(",")]


def run_one(data):
    if data:
        TARGETS[data[0] % len(TARGETS)](data[1:])


corpus = Path(sys.argv[1])
corpus.mkdir(parents=True, exist_ok=True)
for index, target in enumerate(TARGETS):
    (corpus / target.__name__).write_bytes(bytes([index]) + SEEDS[target])
logging.getLogger("leveret").setLevel(logging.ERROR)
atheris.Setup(sys.argv, run_one)
atheris.Fuzz()
