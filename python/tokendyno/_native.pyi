from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, final, type_check_only

__version__: str

@type_check_only
class Facts(TypedDict):
    size: int
    base_size: int
    added_tokens: list[tuple[int, str]]
    roles: list[tuple[str, str]]
    additional: list[str]
    prefix: list[int]
    suffix: list[int]
    chat_template: str | None
    tool_template: str | None
    max_length: int | None
    truncates_left: bool
    pads_left: bool
    cleans_up_spaces: bool

@final
class Core:
    def __new__(cls, source: str) -> Core: ...
    @property
    def folder(self) -> Path: ...
    def encode(self, text: str, add_special_tokens: bool) -> list[int]: ...
    def decode(self, ids: Sequence[int], skip_special_tokens: bool) -> str: ...
    def decode_tokens(self, tokens: Sequence[str]) -> str: ...
    def render_chat(self, chat_json: str, template: str | None) -> str: ...
    def token_to_id(self, token: str) -> int | None: ...
    def id_to_token(self, id: int) -> str | None: ...
    def describe(self) -> Facts: ...

def fix_engine_threads() -> int: ...
