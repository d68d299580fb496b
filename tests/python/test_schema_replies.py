"""--json-schema from end to end: every reply is valid to jsonschema, and equals plain decoding's."""

import json

import jsonschema
import pytest
import test_t5
import tiny_models as tm
from schemas import CASES, PERSON

SMOL_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [tm.random_ids(5, seed) for seed in range(4)]
SAMPLED = ["--temperature", 1, "--seed", 3]
# A random model seldom closes a string unless it is nudged.
CLOSING = ["--logit-bias", f"{tm.tokenizer().convert_tokens_to_ids(chr(34))}=4"]


def count_valid_finished(results, schema):
    finished = [result for result in results if result["finish_reason"] == "stop"]
    for result in finished:
        jsonschema.Draft202012Validator(schema).validate(json.loads(result["text"]))
    return len(finished)


def outputs(results):
    return [(result["tokens"], result["text"], result["finish_reason"], result.get("logprobs")) for result in results]


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    return tm.save(tmp_path_factory.mktemp("padded"), tm.build(vocab_size=tm.VOCAB + 53))


@pytest.mark.parametrize("name", CASES)
def test_a_random_model_meets_the_schema(brinco, padded, name):
    schema = CASES[name][0]
    flags = ["-t", 1, "-j", json.dumps(schema), *SAMPLED, *CLOSING, "--logprobs", 1]
    plain = brinco.generate_all(padded, PROMPTS, *flags, "--spec", "off")
    assert count_valid_finished(plain, schema) > 0
    assert outputs(brinco.generate_all(padded, PROMPTS, *flags, "-d", "self", "--parallel", 4)) == outputs(plain)


@pytest.mark.parametrize(
    "flags",
    [
        ["--ignore-eos"],
        *(["--accept", "rejection", *SAMPLED, "-d", "self", "--drafters", d] for d in ("model", "schema")),
    ],
)
def test_the_reply_ends_with_its_value(brinco, tiny, flags):
    for schema in (PERSON, {"type": "integer"}):
        assert (
            count_valid_finished(brinco.generate_all(tiny, PROMPTS, "-t", 1, "-j", json.dumps(schema), *flags), schema)
            == 4
        )


def test_with_an_encoder(brinco, tmp_path):
    results = brinco.generate_all(test_t5.save(tmp_path), PROMPTS, "-t", 1, "-j", json.dumps(PERSON), *SAMPLED)
    assert count_valid_finished(results, PERSON) == 4


def test_logprobs_stay_the_models_own(brinco, tiny):
    flags = ["-j", json.dumps(PERSON), "--kv", "f32", "--logprobs", 3, "--prompt-logprobs"]
    assert tm.errors(tm.oracle(tiny), brinco.generate(tiny, PROMPTS[0], *flags)).max() < tm.TOLERANCE


def test_a_schema_from_a_file_in_chat_and_bench(brinco, tiny, tmp_path):
    file = tmp_path / "schema.json"
    file.write_bytes(b"\xef\xbb\xbf" + json.dumps(PERSON, indent=1).replace("\n", "\r\n").encode())
    assert count_valid_finished(brinco.lines("chat", "-m", tiny, "--json-schema", file, stdin="Hello\n"), PERSON) == 1
    brinco.run("bench", "-m", tiny, "-t", 1, "--json-schema", file, "--prompts", "-", stdin="Hello\n")
    assert brinco.generate(tiny, "Hello", "--json-object", "-n", 6)["text"].lstrip().startswith("{")


def test_the_schema_waits_for_the_end_of_thinking(brinco, tmp_path):
    model = tm.save_scripted(tmp_path, "ab</think>xyz")
    flags = ["generate", "-m", model, "--raw", "-j", '{"const": "é"}']

    def text(*more):
        return "".join(brinco.lines(*flags, *more)[0]["text"].split())

    assert text("-p", "Go") == '"é"'
    assert text("-p", "Go<think>\n") == 'ab</think>"é"'
    assert text("-p", "Go", "--json-after", "b<") == 'ab<"é"'


def test_an_unknown_format_is_noted_in_the_result(brinco, padded):
    (result,) = brinco.generate_all(padded, PROMPTS[:1], "-t", 1, "-j", '{"format": "semver", "maxLength": 1}')
    assert 'the format "semver" is unknown' in result["fallback"]


def test_errors_name_the_flag(brinco, tiny, tmp_path):
    def error(*flags, status=2):
        return brinco.error("generate", "-m", tiny, "-p", "Go", *flags, status=status)

    assert "--json-schema: #/contains: " in error("-j", '{"contains": {}}')
    assert "--json-schema: not valid JSON" in error("-j", "{")
    assert "--json-schema: " in error("-j", tmp_path / "lost.json", status=1)
    (tmp_path / "empty.json").touch()
    assert "--json-schema: not valid JSON" in error("-j", tmp_path / "empty.json")
    assert "--json-after: it needs" in error("--json-after", "x")


@pytest.mark.parametrize("flags", [[], pytest.param(["-d", "self", *SAMPLED], marks=pytest.mark.slow)])
def test_the_schema_drafter_guesses_a_real_models_keys(brinco, flags):
    common = ["generate", "-m", SMOL_135M, "-t", 1, "-p", "Describe Ada Lovelace in JSON.", "-j", json.dumps(PERSON)]
    guessed = brinco.lines(*common, *flags)
    assert count_valid_finished(guessed, PERSON) == 1
    assert outputs(guessed) == outputs(brinco.lines(*common, *flags, "--spec", "off"))
    (chained,) = brinco.lines(*common, *flags, "--drafters", "schema", "--draft-tokens", 16)
    assert chained["tokens"] == guessed[0]["tokens"]
    assert chained["stats"]["accepted"] > len(chained["tokens"]) / 3
