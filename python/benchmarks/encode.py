"""Kimi's tokenizer from Python, beside tiktoken and fastokens. Exits 1 if a target is missed.

Each timing is a first pass in a process of its own, since the engines cache what they have seen.
"""

import argparse
import base64
import hashlib
import multiprocessing
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tokendyno import Tokenizer

Encode = Callable[[str], list[int]]
T = TypeVar("T")

CALL_BYTES = 16_384
PROMPT_TOKENS = 8_000
LETTER = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
SHORT = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PATTERN = (
    rf"[\p{{Han}}]+|{LETTER}{UPPER}*{LOWER}+{SHORT}|{LETTER}{UPPER}+{LOWER}*{SHORT}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# What "as fast" allows: the markers and roles are tokens too, and timings vary.
NOISE = 1.05
# What "linear" allows the time per token to grow by, from one million tokens to ten.
MAX_GROWTH = 1.5


def load(engine: str, folder: Path) -> Encode:
    ranks = folder / "tiktoken.model"
    encode: Encode
    if engine == "tiktoken":
        import tiktoken

        pairs = (line.split() for line in ranks.read_text().splitlines())
        table = {base64.b64decode(token): int(rank) for token, rank in pairs}
        kimi = tiktoken.Encoding("kimi", pat_str=PATTERN, mergeable_ranks=table, special_tokens={})
        encode = kimi.encode_ordinary
    elif engine == "fastokens":
        import fastokens

        fast = fastokens.Tokenizer.from_tiktoken(str(ranks), pattern=PATTERN, special_tokens={})

        def encode(text: str) -> list[int]:
            ids: list[int] = fast.encode(text).ids
            return ids
    else:
        encode = Tokenizer.from_pretrained(folder).encode
    warm_up(encode)
    return encode


def warm_up(encode: Encode) -> None:
    """Lets an engine make its tables for this thread, on text that no timing uses."""
    encode("Zzyzx 龘 " * 64)


def pieces(text: str, size: int) -> list[str]:
    """Cut at line ends, to about `size` bytes each."""
    parts, lines, length = [], [], 0
    for line in text.splitlines(keepends=True):
        lines.append(line)
        length += len(line.encode())
        if length >= size:
            parts.append("".join(lines))
            lines, length = [], 0
    return parts


def seconds_for(encode: Encode, texts: list[str]) -> float:
    start = time.perf_counter()
    for text in texts:
        encode(text)
    return time.perf_counter() - start


def throughput(engine: str, folder: Path, texts: list[str]) -> tuple[float, str]:
    """MB/s, and a digest of the ids."""
    encode = load(engine, folder)
    seconds = seconds_for(encode, texts)
    digest = hashlib.sha256(repr([encode(text) for text in texts]).encode()).hexdigest()
    return sum(len(text.encode()) for text in texts) / seconds / 1e6, digest


def each_prompt(folder: Path, prompts: list[str]) -> list[float]:
    encode = load("tokendyno", folder)
    return [seconds_for(encode, [prompt]) for prompt in prompts]


def threaded(folder: Path, texts: list[str], count: int) -> float:
    """MB/s in all, with `count` threads that take texts from one queue."""
    encode, queue = load("tokendyno", folder), iter(texts)
    starts: list[float] = []
    ready = threading.Barrier(count, action=lambda: starts.append(time.perf_counter()))

    def work() -> None:
        warm_up(encode)
        ready.wait()
        for text in queue:
            encode(text)
        ends.append(time.perf_counter())

    ends: list[float] = []
    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sum(len(text.encode()) for text in texts) / (max(ends) - starts[0]) / 1e6


def growth(folder: Path, unit: str) -> tuple[float, float]:
    """The best time per token for one million tokens in one call, and for ten million."""
    encode = load("tokendyno", folder)
    sample = unit * (100_000 // len(unit) + 1)
    repeats_per_token = len(sample) / len(unit) / len(encode(sample))

    def per_token(tokens: int) -> float:
        text = unit * max(1, round(tokens * repeats_per_token))
        start = time.perf_counter()
        count = len(encode(text))
        return (time.perf_counter() - start) / count * 1e9

    trials = [(per_token(1_000_000), per_token(10_000_000)) for _ in range(3)]
    return min(short for short, _ in trials), min(long for _, long in trials)


def apart(function: Callable[..., T], *arguments: Any) -> T:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


class Bench:
    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder, self.repeats, self.missed = folder, repeats, 0

    def judge(self, name: str, ratio: float, least: float = 0, most: float = 1e9) -> None:
        met = least <= ratio <= most
        self.missed += not met
        target = f"at least {least}" if least else f"at most {most}"
        print(f"  {name}: {ratio:.2f}x ({target}){'' if met else '  MISSED'}", flush=True)

    def in_turn(self, title: str, trials: dict[str, Callable[[], float]]) -> dict[str, float]:
        rounds = [[trial() for trial in trials.values()] for _ in range(self.repeats)]
        print(title)
        medians = {}
        for name, figures in zip(trials, zip(*rounds, strict=True), strict=True):
            medians[name] = statistics.median(figures)
            print(f"  {name}: {medians[name]:.1f} ({min(figures):.1f}-{max(figures):.1f})")
        return medians

    def engines(self, name: str, text: str) -> None:
        texts, digests = pieces(text, CALL_BYTES), set()

        def trial(engine: str) -> Callable[[], float]:
            def run() -> float:
                speed, digest = apart(throughput, engine, self.folder, texts)
                digests.add(digest)
                return speed

            return run

        title = f"{name}, {len(text.encode()) / 1e6:.1f} MB, in MB/s"
        speeds = self.in_turn(title, {e: trial(e) for e in ("tokendyno", "fastokens", "tiktoken")})
        if len(digests) != 1:
            sys.exit(f"the engines give different ids for the {name}")
        self.judge("over fastokens", speeds["tokendyno"] / speeds["fastokens"], least=0.9)
        if name != "chinese":
            self.judge("over tiktoken", speeds["tokendyno"] / speeds["tiktoken"], least=5)

    def markers(self, prose: str) -> None:
        tokenizer = Tokenizer.from_pretrained(self.folder)
        ids, turn = tokenizer.encode(prose), PROMPT_TOKENS // 8
        turns = [tokenizer.decode(ids[at : at + turn]) for at in range(0, len(ids) - turn, turn)]
        chats = [turns[at : at + 8] for at in range(0, len(turns) - 7, 8)]
        frame = "<|im_user|>user<|im_middle|>{}<|media_pad|><|im_end|>"
        forms = [("".join(chat), "".join(map(frame.format, chat))) for chat in chats]
        # The two forms alternate within a process, so that a slow spell hits both alike.
        totals = [0.0, 0.0]
        for shift in range(2 * self.repeats):
            prompts = [both[(at + shift) % 2] for at, both in enumerate(forms)]
            for at, seconds in enumerate(apart(each_prompt, self.folder, prompts)):
                totals[(at + shift) % 2] += seconds
        plain, marked = (total / len(forms) / self.repeats * 1e6 for total in totals)
        print(f"{PROMPT_TOKENS} tokens, in microseconds")
        self.judge(f"{plain:.0f} plain, {marked:.0f} with 32 markers", marked / plain, most=NOISE)

    def threads(self, text: str) -> None:
        texts = pieces(text, 2 * CALL_BYTES)
        speeds = self.in_turn(
            "threads, on the prose and the code, in MB/s",
            {
                "one": lambda: apart(threaded, self.folder, texts, 1),
                "two": lambda: apart(threaded, self.folder, texts, 2),
            },
        )
        self.judge("two over one", speeds["two"] / speeds["one"], least=1.7)

    def lengths(self, prose: str) -> None:
        print("one call of 1 and of 10 million tokens, in ns per token")
        # glibc would otherwise reuse pages for the short call only, and hide their cost in it.
        os.environ["MALLOC_MMAP_THRESHOLD_"] = "131072"
        for name, unit in [("prose", prose), *((repr(c), c) for c in "a7中!\n")]:
            short, long = apart(growth, self.folder, unit)
            self.judge(f"{name}: {short:.0f} and {long:.0f}", long / short, most=MAX_GROWTH)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", type=Path, required=True, help="Kimi K2.5's folder")
    for name in ("prose", "code", "chinese"):
        parser.add_argument(f"--{name}", type=Path, required=True, help="a few MB of such text")
    parser.add_argument("--repeats", type=int, default=9)
    flags = parser.parse_args()
    os.environ["FASTOKENS_BPE_THREADS"] = "1"
    texts = {name: getattr(flags, name).read_text("utf-8") for name in ("prose", "code", "chinese")}
    bench = Bench(flags.tokenizer, flags.repeats)
    for name, text in texts.items():
        bench.engines(name, text)
    bench.markers(texts["prose"])
    bench.threads(texts["prose"] + texts["code"])
    bench.lengths(texts["prose"])
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
