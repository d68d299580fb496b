"""Conversations for chat templates, and the real templates to try them on."""

import os
from pathlib import Path

import pytest


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


PROPERTIES = {
    "city": {"type": "string", "description": "Such as 'São Paulo' & <Köln>"},
    "days": {"type": "integer", "description": "How many", "minimum": 1, "default": 3},
    "unit": {"type": "string", "description": "Scale", "enum": ["°C", "°F"]},
    "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
    "area": {"type": "object", "description": "Where", "properties": {"km": {"type": "number", "description": "Size"}}},
}
FUNCTION = {
    "name": "weather",
    "description": "The forecast.\nNot always right.",
    "parameters": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"city": "Köln", "days": 2, "hours": [0.5, 1e-7], "area": {"km": None, "wide": True}}
SYSTEM = turn("system", " Be brief.\n")
QUESTION = turn("user", '  ¿Qué tal? 😀\n{{ bos_token }} <b>&"it\'s"\u3000')
DIALOGUE = [QUESTION, turn("assistant", "<think>\nHmm.\n</think>\n\nFine. "), turn("user", "Why?")]


def tool_round(arguments, calls=2):
    call = {"id": "abcDEF123", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    result = turn("tool", '{"sky": "clear"}', name="weather", tool_call_id=call["id"])
    asking = turn("assistant", "", tool_calls=[call] * calls, reasoning_content="Look it up.")
    return [QUESTION, asking, *[result] * calls]


def is_promised(path):
    """Whether the template is of a family whose every template must work."""
    return any(family in path.name.lower() for family in ("llama-3.", "qwen", "mistral", "gemma", "phi", "smollm"))


def real_templates(keep=lambda path: True):
    """The templates in BRINCO_TEMPLATES, or else llama.cpp's, as parameters of a slow test."""
    llama_cpp = os.environ.get("BRINCO_LLAMA_CPP")
    folder = os.environ.get("BRINCO_TEMPLATES") or (llama_cpp and Path(llama_cpp, "models/templates"))
    if not folder:
        skip = pytest.mark.skip(reason="needs BRINCO_LLAMA_CPP or BRINCO_TEMPLATES")
        return [pytest.param(None, marks=[pytest.mark.slow, skip])]
    paths = sorted(Path(folder).glob("*.jinja"))
    assert paths, f"{folder} has no .jinja files"
    return [pytest.param(path, id=path.stem, marks=pytest.mark.slow) for path in paths if keep(path)]
