import functools
import json
import os
from pathlib import Path

import pytest

from tokendyno import Tokenizer

DEFAULT_DATA = Path(__file__).parents[3] / "shared" / "data"


class Families:
    """The tokenizers and vectors of the data folder, which must exist."""

    def __init__(self):
        self.root = Path(os.environ.get("TOKENDYNO_DATA", DEFAULT_DATA)) / "tokenizers"
        assert self.root.is_dir(), f"{self.root} is missing; set TOKENDYNO_DATA"
        self.load = functools.lru_cache(2)(lambda name: Tokenizer.from_pretrained(self.root / name))

    def vectors(self, family, kind):
        text = (self.root / family / f"golden-{kind}.jsonl").read_text("utf-8")
        vectors = [json.loads(line) for line in text.split("\n") if line]
        assert vectors
        return vectors


@pytest.fixture(scope="session")
def families():
    return Families()
