"""Which replies a JSON schema allows, checked against jsonschema, pydantic and Python's own parsers."""

import datetime
import email.headerregistry
import enum
import ipaddress
import itertools
import json
import os
import pathlib
import random
import re
import subprocess
import typing
import uuid

import jsonschema
import llguidance
import pydantic
import pytest
import referencing
import regex
from schemas import CASES, INTEGER, NULL, STRING, SUM, record, ref, unique


class Driver:
    def __init__(self, path):
        self.path = path

    def run(self, schema, texts=(), count=0, status=0):
        parts = [schema if isinstance(schema, str) else json.dumps(schema), *texts]
        given = b"".join((part if isinstance(part, bytes) else part.encode()) + b"\0" for part in parts)
        done = subprocess.run([self.path, str(count)], input=given, capture_output=True, timeout=600)
        assert done.returncode == status, (done.stdout[:300], done.stderr)
        return done.stdout.decode()

    def takes(self, schema, texts):
        return [mark == "1" for mark in self.run(schema, texts).strip()]

    def write(self, schema, count=100):
        texts = self.run(schema, count=count).split("\n", 1)[1].split("\0")[:-1]
        assert len(texts) > count / 2
        return texts

    def note(self, schema):
        done = subprocess.run([self.path], input=json.dumps(schema).encode(), capture_output=True, check=True)
        return done.stderr.decode().partition(" ")[2]

    def refusal(self, schema):
        message = self.run(schema, status=2)
        assert message.startswith("json_schema: ") and "\n" not in message
        return message


@pytest.fixture(scope="module")
def driver(build_dir):
    return Driver(build_dir / "schema_driver")


def validate(schema, text):
    value = json.loads(text)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # no lone surrogate, nothing infinite
    jsonschema.Draft202012Validator(schema).validate(value)


def layouts(value):
    for options in ({}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}, {"indent": "\t"}):
        yield json.dumps(value, ensure_ascii=False, **options)


@pytest.mark.parametrize("name", CASES)
def test_random_values_are_valid_and_valid_ones_are_taken(driver, name):
    schema, values = CASES[name]
    for text in driver.write(schema):
        validate(schema, text)
    texts = [text for value in values for text in layouts(value)]
    for text in texts:
        validate(schema, text)
    assert driver.takes(schema, texts) == [True] * len(texts)


class ByteVocabulary:
    eos_token_id, bos_token_id = 256, None
    tokens = (*(bytes([byte]) for byte in range(256)), b"<end>")

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


# llguidance refuses uniqueItems, negation and most of oneOf, so it checks the schemas without them.
@pytest.mark.parametrize(
    "name", ["person", "types", "optional", "list", "tuple", "enum", "bounds", "whole multiples", "all of", "tree"]
)
def test_llguidance_agrees_on_random_values_and_their_mutations(driver, name):
    schema, values = CASES[name]
    vocabulary = llguidance.LLTokenizer(llguidance.TokenizerWrapper(ByteVocabulary()))
    start = llguidance.LLMatcher(vocabulary, llguidance.LLMatcher.grammar_from_json_schema(schema), log_level=0)
    assert not start.is_error(), start.get_error()

    def llguidance_takes(text):
        matcher = start.deep_copy()
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    written = [json.loads(text) for text in driver.write(schema, 30)]
    texts = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in values + written]
    texts = [text for text in texts if "\\" not in text and "\x7f" not in text]  # llguidance allows fewer escapes
    texts += [text[:at] + text[at + 1 :] for text in texts[:10] for at in range(len(text))]
    texts = [text for text in texts if "-0" not in text]  # Brinco never writes a negative zero
    expected = list(map(llguidance_takes, texts))
    assert any(expected) and not all(expected)
    assert dict(zip(texts, driver.takes(schema, texts), strict=True)) == dict(zip(texts, expected, strict=True))


def random_schema(rng, depth):
    def part():
        return random_schema(rng, depth - 1)

    def names():
        return rng.sample("abc", rng.randint(0, 2))

    leaves = {
        "type": lambda: rng.sample(["null", "integer", "number", "string", "array", "object"], rng.randint(1, 3)),
        "enum": lambda: rng.sample([None, 1, 2.5, "a", "ab", [], [1], {}, {"a": 1}], 4),
        "required": names,
        "pattern": lambda: rng.choice(["^a", "b$", "^[ab]*$"]),
        "minProperties": lambda: 1,
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice("abc"): names()},
    }
    for keyword in ["minimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems", "maxProperties"]:
        leaves[keyword] = lambda: rng.randint(0, 3)
    nested = {"items": part, "additionalProperties": part, "properties": lambda: {name: part() for name in names()}}
    nested["patternProperties"] = lambda: {"^[ab]": part()}
    nested |= {"not": part, "if": part, "dependentSchemas": lambda: {rng.choice("abc"): part()}}
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        nested[keyword] = lambda: [part(), part()]
    if rng.random() < 0.08:
        return rng.random() < 0.5
    chosen = rng.sample(list(leaves.items()), rng.randint(0, 2))
    chosen += rng.sample(list(nested.items()), rng.randint(1, 2) if depth > 0 else 0)
    schema = {keyword: make() for keyword, make in chosen}
    return schema | {"then": part(), "else": part()} if "if" in schema else schema


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 1500), marks=pytest.mark.slow)])
def test_random_schemas_are_enforced_or_refused(driver, seeds):
    enforced = 0
    for seed in seeds:
        schema = random_schema(random.Random(seed), 2)
        done = subprocess.run([driver.path, "12"], input=json.dumps(schema).encode(), capture_output=True)
        assert done.returncode in (0, 2), (schema, done.stderr)
        enforced += done.returncode == 0
        for text in done.stdout.decode().partition("\n")[2].split("\0")[:-1]:
            validate(schema, text)
    assert enforced > len(seeds) / 2


@pytest.mark.slow
@pytest.mark.skipif("JSONSCHEMABENCH" not in os.environ, reason="set JSONSCHEMABENCH to a checkout of it")
def test_a_sample_of_jsonschemabench_is_enforced(driver):
    files = sorted(map(str, pathlib.Path(os.environ["JSONSCHEMABENCH"]).glob("data/*/*.json")))
    refused = []
    for file in random.Random(0).sample(files, 625):
        given = pathlib.Path(file).read_bytes()
        done = subprocess.run([driver.path, "4"], input=given, capture_output=True)
        assert done.returncode in (0, 2), (file, done.stderr)
        if done.returncode == 2:
            refused.append(file)
            continue
        if file.endswith("/o82273.json"):  # Python's re takes exponential time on one of its patterns
            continue
        schema = json.loads(given)
        validator = jsonschema.validators.validator_for(schema, jsonschema.Draft7Validator)(
            schema, registry=referencing.Registry()
        )
        for text in done.stdout.decode().partition("\n")[2].split("\0")[:-1]:
            assert validator.is_valid(json.loads(text)), (file, text)
    assert len(refused) <= 10, refused


def test_characters_that_only_some_dialects_call_spaces_are_never_written(driver):
    for pattern in (r"^\s$", r"^\S$", r"^[^:\s]$"):
        assert driver.takes({"pattern": pattern}, [r'"\u001c"', '"\x85"', '"\ufeff"']) == [False] * 3


def test_unique_items_are_compared_by_value(driver):
    equal = ["1,1.0", "100,1e2", '"a","\\u0061"', '"😀","\\ud83d\\uDE00"', '"\\n","\\u000A"', "[1,2],[ 1, 2 ]"]
    equal += ['{"a":1,"b":2},{"b":2,"a":1}', "null,0,null", '{"a":1},{"a":2,"a":1}']
    distinct = ["1,true", "1,10", '"a","ab"', "[1,2],[2,1]", '{"a":1,"b":2},{"a":2,"b":1}', "[],{}", "[1,1],[[1],1]"]
    texts = [f"[{items}]" for items in equal + distinct]
    assert driver.takes(unique({}), texts) == [False] * len(equal) + [True] * len(distinct)
    assert driver.takes({"items": unique({})}, ["[[1],[1]]", "[[1],[2,2]]"]) == [True, False]


@pytest.mark.parametrize(
    "pattern", [r"^\p{L}{1,255}$", r"^\P{L}$", r"^[^\p{Lu}\pN]$", r"^\p{Script=Greek}$", r"^[\p{Decimal_Number}_]$"]
)
def test_unicode_properties_equal_regex(driver, pattern):
    texts = list("aZéßΩω中٣7_ €😀𐐀")
    expected = [regex.search(pattern, text) is not None for text in texts]
    assert driver.takes({"pattern": pattern}, [json.dumps(text, ensure_ascii=False) for text in texts]) == expected
    for text in driver.write({"pattern": pattern}):
        assert regex.search(pattern, json.loads(text)), text


def test_what_is_not_enforced_or_never_written_is_noted(driver):
    schema = record(version=STRING | {"format": "semver"})
    assert driver.takes(schema, ['{"version": "x"}']) == [True]
    assert '#/properties/version/format: the format "semver" is unknown' in driver.note(schema)
    assert "#/not: some of the values" in driver.note({"not": {"multipleOf": 2, "type": "number"}})
    assert "too many combinations" in driver.note({"dependentRequired": {key: ["z"] for key in "abcdefgh"}})
    assert driver.note(CASES["many ifs"][0]) == ""


PATTERNS = r"""ab ^a b$ ^$ ^a|b$ ^(a|b1)*$ ^a{2}$ ^a{2,}b{,1}$ ^(?:a?){2,3}?-$ ^[^a\d]+$ ^[a-]\.$ ^[\w-]{3}$ ^\S\s$
    ^.\W$ ^(?P<x>\x61|\u00e9)+$ a{ ^(?=.*1)(?!a).{2,}$ (^a|1)(b|$) ^(a*)*$
    ^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"""


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_patterns_equal_re(driver, pattern):
    texts = ["".join(letters) for size in range(5) for letters in itertools.product("ab1-. é{", repeat=size)]
    expected = [re.search(pattern, text, re.ASCII) is not None for text in texts]
    assert driver.takes({"pattern": pattern}, [json.dumps(text, ensure_ascii=False) for text in texts]) == expected


def test_number_bounds_equal_jsonschema(driver):
    rng = random.Random(0)
    values = [*range(-130, 130), *(n / 8 for n in range(-99, 99, 2))]
    for _ in range(12):
        low, high = sorted(rng.sample(values, 2))
        schema = {"type": rng.choice(["integer", "number"]), "multipleOf": rng.choice([0.125, 0.5, 3])}
        schema |= {rng.choice(["minimum", "exclusiveMinimum"]): low, rng.choice(["maximum", "exclusiveMaximum"]): high}
        expected = list(map(jsonschema.Draft202012Validator(schema).is_valid, values))
        assert driver.takes(schema, map(json.dumps, values)) == expected, schema


@pytest.mark.parametrize(
    ("name", "parse", "example"),
    [
        ("date", datetime.date.fromisoformat, "2000-02-29"),
        ("time", datetime.time.fromisoformat, "23:59:59.25+05:30"),
        ("date-time", datetime.datetime.fromisoformat, "2024-12-31T08:00:00Z"),
        ("duration", re.compile(r"P(?=.)(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?)").fullmatch, "PT1H"),
        ("uuid", uuid.UUID, "123e4567-e89b-12d3-a456-426614174000"),
        ("email", lambda text: email.headerregistry.Address(addr_spec=text), "first.last+tag@mail.example.org"),
        ("hostname", lambda text: text.encode("idna"), "a-b.example.org"),
        ("ipv4", ipaddress.IPv4Address, "192.0.2.255"),
        ("ipv6", ipaddress.IPv6Address, "2001:db8::8a2e:7334"),
        ("uri", re.compile(r"[a-z][a-z0-9+.-]*:[!-~]+").fullmatch, "https://example.org:8080/a%20b?c=d#e"),
    ],
)
def test_formats_parse(driver, name, parse, example):
    schema = STRING | {"format": name}
    for text in driver.write(schema):
        assert parse(json.loads(text)) is not None, text
    assert driver.takes(schema, [json.dumps(example), json.dumps(example + " ")]) == [True, False]


def test_leap_days(driver):
    years = range(1, 2500)
    expected = [(datetime.date(year, 3, 1) - datetime.timedelta(1)).day == 29 for year in years]
    assert driver.takes({"format": "date"}, [f'"{year:04}-02-29"' for year in years]) == expected


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: typing.Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: typing.Literal["dog"] = "dog"
    lives: int


class Owner(pydantic.BaseModel):
    id: pydantic.UUID4
    born: datetime.date | None
    colour: Colour = Colour.RED
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    place: tuple[float, bool]
    scores: dict[Colour, int]
    nicknames: set[str]
    heir: "Owner | None" = None


def test_pydantic_reads_what_its_schema_allows(driver):
    for text in driver.write(Owner.model_json_schema()):
        Owner.model_validate_json(text)


def test_alternatives_do_not_multiply_with_depth(driver):
    deep = '{"left": ' * 60 + "1" + ', "sign": "+"}, "sign": "-"}' * 30  # jsonschema would take 2**60 steps
    assert driver.takes(SUM, [deep, deep.replace("+", "*", 1)]) == [True, False]


def test_older_dialects(driver):
    nullable = {"type": "string", "enum": ["a"], "nullable": True}
    assert driver.takes(nullable, ["null", '"a"', "1"]) == [True, True, False]
    assert driver.takes({"minimum": 1, "exclusiveMinimum": True}, ["1", "2"]) == [False, True]
    pair = {"items": [NULL], "additionalItems": INTEGER}
    assert driver.takes(pair, ["[null, 1]", "[1]", "[null, null]"]) == [True, False, False]


def test_only_well_formed_and_bounded_text_is_taken(driver):
    good = [r'"\ud83d\uDE00\/\u00e9"', "\n\n[ 1 ]", "1E+99", "[" * 64 + "]" * 64]
    bad = [r'"\ud83d"', r'"\ude00"', r'"\ud83d\u0041"', r'"\x"', '"\t"', "01", "1.", "-", "+1", "[1,]", '{"a"}', "nul"]
    bad += [b'"\xc0\x80"', b'"\xe0\x80\x80"', b'"\xed\xa0\x80"', b'"\xf4\x90\x80\x80"', b'"\x80"', b'"\xc3"']
    bad += ["[  1]", "[\n\n1]", "[\n     1]", "    1", "{} ", "1" * 20, "0." + "1" * 19, "1e100", "[" * 65 + "]" * 65]
    assert driver.takes({}, good + bad) == [True] * len(good) + [False] * len(bad)
    assert driver.takes(record([], a=NULL), ['{"b": 1}', "1"]) == [False, False]


def doubling(levels):
    rules = {f"{n}": {"allOf": [ref(n + 1), ref(n + 1)]} for n in range(levels)}
    return ref(0) | {"$defs": rules | {f"{levels}": NULL}}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("{", "not valid JSON"),
        ("[]", "#: it must be a schema"),
        ("[" * 100, "nested deeper than 64"),
        (" " * 2**20 + "{}", "over 1048576 bytes"),
        ({"type": "text"}, '#/type: "text" is not a type'),
        ({"minLength": -1}, "#/minLength: it must be a whole number"),
        (record(**{"a\n": {"contains": NULL}}), r"#/properties/a\n/contains: this keyword cannot"),
        (unique({"type": "boolean"}, minItems=3), "#: uniqueItems cannot be enforced"),
        ({"minProperties": 2}, "minProperties cannot be enforced"),
        ({"pattern": r"\p{Colour}"}, '#/pattern: the Unicode property "Colour" is unknown'),
        ({"pattern": r"(a)\1"}, r"#/pattern: \1 is not supported"),
        ({"pattern": "a(?=b)"}, "lookahead"),
        ({"pattern": "[a"}, "ends too soon"),
        ({"pattern": "(" * 99}, "nested deeper"),
        ({"pattern": "a.{40}$"}, "#/pattern: the schema is too complex"),
        ({"pattern": "((a{999}){999}){999}"}, "too complex"),
        ({"minLength": 10**9}, "too complex"),
        (doubling(60), "too complex"),
        ({"enum": list(range(2000))}, "more than 1024 alternatives"),
        ({"$ref": "other.json"}, "#/$ref: only references within"),
        (ref("lost"), 'has no "#/$defs/lost"'),
        ({"$ref": "#"}, "run in a circle"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "#: no value meets"),
        ({"const": 1e-30}, "#/const: 1e-30 cannot be written"),
        (False, "#: no value meets"),
        ({"enum": []}, "no value meets"),
        (record(a=record(b=INTEGER | {"minimum": 0.2, "maximum": 0.8})), "#/properties/a/properties/b: no value"),
        (record(next={"$ref": "#"}), "no value meets"),
        ({"pattern": "^(aa)*$", "minLength": 3, "maxLength": 3}, "no value meets"),
        ({"required": ["a"], "additionalProperties": False}, "no value meets"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals_name_the_place_and_the_cause(driver, schema, words):
    assert words in driver.refusal(schema)
