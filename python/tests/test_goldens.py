"""Every vector that the reference tokenizers made."""

import hashlib
import json
import struct

import pytest

FAMILIES = [
    "kimi-k2.5",
    "kimi-k2",
    "qwen3",
    "qwen3.5",
    "deepseek-v3",
    "deepseek-v4",
    "llama3",
    "gpt-oss",
    "glm-4.5",
]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


def test_text(families, family):
    tokenizer = families.load(family)
    for vector in families.vectors(family, "text"):
        assert tokenizer.encode(vector["text"], add_special_tokens=False) == vector["ids"]
        assert tokenizer.decode(vector["ids"]) == vector.get("decoded", vector["text"])


def test_decode(families, family):
    tokenizer = families.load(family)
    vectors = families.vectors(family, "decode")
    texts = tokenizer.batch_decode([vector["ids"] for vector in vectors])
    assert texts == [vector["text"] for vector in vectors]
    again = tokenizer(texts, add_special_tokens=False).input_ids
    assert again == [vector["reencoded"] for vector in vectors]


def test_long(families, family):
    for vector in families.vectors(family, "long"):
        text = "".join(part * repeats for part, repeats in vector["recipe"])
        ids = families.load(family).encode(text, add_special_tokens=False)
        assert hashlib.sha256(struct.pack(f"<{len(ids)}I", *ids)).hexdigest() == vector["sha256"]


def test_meta(families, family):
    tokenizer = families.load(family)
    meta = json.loads((families.root / family / "golden-meta.json").read_text("utf-8"))
    assert len(tokenizer) == meta["total_ids"] == len(tokenizer.get_vocab())
    assert tokenizer.encode("") == meta["prefix_with_special_tokens"]
    assert (tokenizer.bos_token, tokenizer.eos_token) == (meta["bos_token"], meta["eos_token"])
    assert tokenizer.convert_tokens_to_ids(meta["markers"]) == list(meta["markers"].values())
    assert tokenizer.convert_ids_to_tokens(meta["markers"].values()) == list(meta["markers"])


def check_chat(families, family, tokenizer):
    for vector in families.vectors(family, "chat"):
        if family == "gpt-oss":
            # The vectors are of transformers 4, under which this template never saw that field.
            for message in vector["messages"]:
                message.pop("reasoning_content", None)
        arguments = {"tools": vector.get("tools"), **vector["kwargs"]}
        if vector["template"].startswith("other_templates") or family not in FAMILIES:
            source = families.root / family / vector["template"]
            arguments["chat_template"] = source.read_text("utf-8")
        if "error" in vector:
            with pytest.raises(ValueError, match="the chat template failed"):
                tokenizer.apply_chat_template(vector["messages"], **arguments)
            continue
        rendered = tokenizer.apply_chat_template(vector["messages"], tokenize=False, **arguments)
        assert rendered == vector["rendered"]
        if family in FAMILIES:
            assert tokenizer.apply_chat_template(vector["messages"], **arguments) == vector["ids"]


def test_chat(families, family, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1768478400")
    check_chat(families, family, families.load(family))


def test_a_template_without_its_vocabulary(families):
    check_chat(families, "minimax-m2", families.load("deepseek-v3"))
