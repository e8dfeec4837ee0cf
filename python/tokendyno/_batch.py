"""What calling a tokenizer returns: lists of ids, padded and converted on request."""

from importlib import import_module
from typing import Any, Literal

Padding = bool | Literal["longest", "max_length", "do_not_pad"]
Tensors = Literal["np", "pt"]


class BatchEncoding(dict[str, Any]):
    """A dict whose keys, such as `input_ids`, are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def to(self, device: Any) -> "BatchEncoding":
        """Moves PyTorch tensors to `device`."""
        self.update({name: tensor.to(device) for name, tensor in self.items()})
        return self


def pad(rows: list[list[int]], width: int, filler: int, side: str) -> list[list[int]]:
    if side == "left":
        return [[filler] * (width - len(row)) + row for row in rows]
    return [row + [filler] * (width - len(row)) for row in rows]


def to_tensor(rows: list[Any], kind: Tensors) -> Any:
    if kind not in ("np", "pt"):
        raise ValueError(f'return_tensors is {kind!r}; give "np" or "pt"')
    if len({len(row) for row in rows if isinstance(row, list)}) > 1:
        raise ValueError("texts of different lengths make no tensor; pass padding=True")
    if kind == "np":
        return import_module("numpy").array(rows, dtype="int64")
    torch = import_module("torch")
    return torch.tensor(rows, dtype=torch.int64)
