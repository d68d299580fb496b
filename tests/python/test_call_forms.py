"""Whatever the constraint lets a model write in its own form of call is parsed into arguments that meet the schema."""

import json
import subprocess

import jsonschema
import pytest

TEXT, NUMBER = {"type": "string"}, {"type": "integer", "minimum": 5}
SCHEMAS = {
    "plain": {"properties": {"b": TEXT, "a": NUMBER, "c": {"type": "boolean"}}, "required": ["a", "b"]},
    "limited": {
        "properties": {"a": TEXT | {"minLength": 3, "maxLength": 5}, "b": TEXT | {"pattern": "^[<\n'|\\\\]{2}x$"}},
        "required": ["a", "b"],
    },
    "mixed": {
        "properties": {
            "a": {"anyOf": [TEXT, {"type": "null"}]},
            "b": {"anyOf": [TEXT, NUMBER]},
            "c": {"enum": ["12", "true", "it's", None]},
            "d": {"type": ["string", "array"], "maxItems": 1},
        },
        "required": ["a", "b", "c", "d"],
    },
    "nested": {
        "properties": {
            "a": {"type": "array", "items": {"enum": ["x", "x<", "'", 1]}, "uniqueItems": True, "minItems": 2},
            "b": {"type": "object", "additionalProperties": TEXT, "maxProperties": 2},
        },
        "required": ["a", "b"],
    },
    "open": {"additionalProperties": TEXT, "maxProperties": 2},
    "either": {"anyOf": [{"properties": {key: TEXT}, "required": [key]} for key in "ab"]},
}


@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.parametrize("family", ["Qwen3-Coder, Qwen3.5", "Gemma 4", "LFM2", "gpt-oss"])
def test_random_constrained_calls(build_dir, family, name):
    tool = json.dumps({"name": "f", "parameters": SCHEMAS[name]})
    done = subprocess.run([build_dir / "call_driver", family, "40"], input=tool.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    replies = done.stdout.split(b"\xff")[:-1]
    assert len(replies) >= 20
    for reply in replies:
        content, *calls = reply.decode().split("\0")[:-1]
        assert not content and calls, reply
        for arguments in calls:
            jsonschema.validate(json.loads(arguments), SCHEMAS[name])
