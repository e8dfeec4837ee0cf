"""Exact and fast tokenizers for LLM serving, with no remote code."""

from ._batch import BatchEncoding
from ._native import __version__
from ._tokenizer import Tokenizer

__all__ = ["BatchEncoding", "Tokenizer", "__version__"]
