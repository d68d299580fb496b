"""Chat templates, compared with transformers' apply_chat_template."""

import json
import os
import random
import subprocess
import unicodedata
from pathlib import Path

import pytest
from conversations import (
    ARGUMENTS,
    DIALOGUE,
    FUNCTION,
    QUESTION,
    SYSTEM,
    TOOLS,
    is_promised,
    real_templates,
    tool_round,
    turn,
)
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

CASES = Path(__file__).parents[1] / "text" / "template"
HELLO = [{"role": "user", "content": "Hello"}]
VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": "{{ 7 * 7 }} {% if %} {# #} %s {} <b>&\\n"},
        {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": {"z": 1}}}]},
        {"role": "assistant", "content": "añ😀b", "reasoning": "hmm"},
    ],
    "word": "añ😀bΣ",
    "odd": 'it\'s "q" \\ \x00\x1f\x7f\x85\xa0\u200b\u2028\U000e0001\t\r\n\b\f é😀',
    "numbers": [3, 1, 2, 1],
    "names": ["bo", "Al", "al", "Cy"],
    "table": {"z": 1, "items": [2.5, None], "A": {"update": True}, "": {}},
    "people": [{"name": "b", "age": 2}, {"name": "A", "age": 1, "pet": {"kind": "cat"}}, {"name": "c", "age": 2}],
}


@pytest.fixture(scope="module")
def ask(build_dir):
    """Sends one request to tests/text/template/driver.cpp."""
    with subprocess.Popen([build_dir / "template_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:

        def send(**request):
            driver.stdin.write(json.dumps(request, default=str).encode() + b"\n")
            driver.stdin.flush()
            answer = driver.stdout.readline()
            assert answer, f"the driver ended with status {driver.wait()}"
            return json.loads(answer)

        yield send
    assert driver.returncode == 0


def tiny_tokenizer():
    return Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))


@pytest.fixture(scope="module")
def tokenizer():
    return PreTrainedTokenizerFast(tokenizer_object=tiny_tokenizer())


def apply(tokenizer, variables, source=None):
    arguments = {"add_generation_prompt": True, **variables}
    return tokenizer.apply_chat_template(arguments.pop("messages"), chat_template=source, tokenize=False, **arguments)


def attempt(tokenizer, variables, source):
    """The text that transformers renders, or None if it fails."""
    try:
        return apply(tokenizer, variables, source)
    except Exception:
        return None


def cases(name):
    """One template a line, in which ⏎ is a line feed, ␍ a carriage return and ⇥ a tab."""
    lines = (CASES / name).read_text(encoding="utf-8").split("\n")
    marks = str.maketrans("⏎␍⇥", "\n\r\t")
    return [
        pytest.param(line.translate(marks), id=f"{name}:{number}")
        for number, line in enumerate(lines, 1)
        if line and not line.startswith("##")
    ]


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
@pytest.mark.parametrize("source", cases("rendered.txt"))
def test_construct_renders_as_in_transformers(ask, tokenizer, source):
    assert ask(source=source, variables=VARIABLES) == {"text": apply(tokenizer, VARIABLES, source)}


def assert_refused_at_line_3(ask, case):
    source, _, reason = case.rpartition(" => ")
    answer = ask(source="a\r\n{# b #}\n" + source, variables=VARIABLES)
    assert answer.get("stage") == "render", answer
    assert answer["error"].startswith("source, line 3: ")
    assert reason in answer["error"]
    assert "\n" not in answer["error"]
    return source


@pytest.mark.parametrize("case", cases("failing.txt"))
def test_what_fails_in_transformers_is_an_error(ask, tokenizer, case):
    assert attempt(tokenizer, VARIABLES, assert_refused_at_line_3(ask, case)) is None


@pytest.mark.parametrize("case", cases("unsupported.txt"))
def test_valid_jinja_outside_the_subset_is_an_error(ask, tokenizer, case):
    assert attempt(tokenizer, VARIABLES, assert_refused_at_line_3(ask, case)) is not None


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("{{ 1 +\n2 +\nnothing.x }}", 3),
        ("{% macro f() %}\n{{ 1 // 0 }}\n{% endmacro %}\n{{ f() }}", 2),
        ("{% macro f() %}\nx\n{% endmacro %}\n{{ f() + 1 }}", 4),
        ("{{ 'a\nb' -}}\n\n{%- raw %}\n{% endraw %}\n{{ ] }}", 6),
        ("\n{% if true %}\n\n", 2),
    ],
)
def test_error_gives_the_line_of_its_cause(ask, source, line):
    assert ask(source=source, messages=HELLO)["error"].startswith(f"source, line {line}: ")


def repeated(statement, times, start="'x'"):
    return f"{{% set n = namespace(v={start}) %}}{{% for i in range({times}) %}}{statement}{{% endfor %}}"


LIMITS = {
    "source": ("x" * (2**20 + 1), "longer than 1 MiB"),
    "brackets": ("{{ " + "(" * 100_000 + ")" * 100_000 + " }}", "deeper than 64"),
    "signs": ("{{ " + "-" * 100_000 + "1 }}", "deeper than 64"),
    "negations": ("{{ " + "not " * 100_000 + "1 }}", "deeper than 64"),
    "choices": ("{{ " + "1 if 0 else " * 50_000 + "1 }}", "deeper than 64"),
    "targets": ("{% set " + "(" * 100_000 + "a" + ")" * 100_000 + " = 1 %}", "deeper than 64"),
    "blocks": ("{% if 1 %}" * 50_000, "deeper than 64"),
    "operators": ("{{ 1" + "+1" * 100_000 + " }}", "more than 200 operators"),
    "attributes": ("{{ a" + ".a" * 100_000 + " }}", "more than 200 operators"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deeper than 1000"),
    "recursion-in-default": ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "deeper than 1000"),
    "recursion-in-loop": ("{% macro f() %}{% for a in [1] if f() %}{% endfor %}{% endmacro %}{{ f() }}", "than 1000"),
    "value-depth": (repeated("{% set n.v = [n.v] %}", 1000), "deeper than 100 "),
    "steps": (repeated("{% for j in range(100000) %}{% endfor %}", 100_000), "more than 20000000 steps"),
    "shared-lists": (repeated("{% set n.v = [n.v, n.v] %}", 90) + "{{ n.v == n.v }}", "steps"),
    "long-scans": (repeated("{{ 'y' in n.v }}", 100_000, start="'x' * 10**7"), "steps"),
    "range": ("{{ range(100001) | length }}", "more than 100000 items"),
    "repeated-string": ("{{ 'ab' * 2**62 }}", "longer than 16 MiB"),
    "repeated-list": ("{{ [1, 2] * 2**62 }}", "more than 1000000 items"),
    "doubled-string": (repeated("{% set n.v = n.v ~ n.v %}", 64), "longer than 16 MiB"),
    "doubled-list": (repeated("{% set n.v = n.v + n.v %}", 64, start="[1]"), "more than 1000000 items"),
    "replacement": ("{{ ('x' * 10**6).replace('x', 'y' * 10**6) }}", "longer than 16 MiB"),
    "split": ("{{ ('x ' * 2 * 10**6).split() }}", "more than 1000000 items"),
    "indent": ("{{ ([[1]] * 100) | tojson(indent=10**6) }}", "longer than 16 MiB"),
    "output": (repeated("{{ n.v }}", 100, start="'x' * 10**6"), "longer than 16 MiB"),
    "memory": (repeated("{% set n.v = n.v + ['x' * 1000 * 10000] %}", 100, start="[]"), "more than 256 MiB"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit(ask, name):
    source, reason = LIMITS[name]
    error = ask(source=source, messages=HELLO)["error"]
    assert error.startswith("source, line 1: ")
    assert reason in error


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        ({"messages": []}, "messages: a conversation needs at least one message"),
        ({"messages": HELLO, "raw_bytes": [0xF0, 0x9F]}, "messages: not valid UTF-8"),
        ({"variables": [1]}, "messages: a conversation needs at least one message"),
        ({"variables": {"messages": "hi"}}, "messages: expected a list, found a string"),
        ({"variables": {"messages": [1]}}, "messages: expected a list of objects, found an integer"),
        ({"variables": {"messages": HELLO, "tools": ["f"]}}, "tools: expected a list of objects, found a string"),
        ({"variables": {"messages": HELLO, "n": 2**63}}, "variables: n: integers beyond 64 bits are not supported"),
        ({"variables": {"messages": HELLO, "deep": nested(64)}}, "variables: deep: nested deeper than 64 levels"),
    ],
)
def test_bad_variable_is_named(ask, request_, error):
    assert ask(source="x", **request_) == {"error": error, "stage": "render"}


def test_date_is_today(ask, tokenizer):
    source = "{{ strftime_now('%d %b %Y|%A, %B %-d|%y-%m-%e %j é 100%%') }}"
    before = apply(tokenizer, VARIABLES, source)
    answer = ask(source=source, variables=VARIABLES)
    assert answer["text"] in (before, apply(tokenizer, VARIABLES, source))  # Midnight may pass.


def test_characters_behave_as_in_python(ask, tokenizer):
    # Python and utf8proc may know different versions of Unicode. 16.0 gave the last two a capital.
    known = [c for c in map(chr, range(0x11000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")]
    text = "".join(c for c in known if c not in "\u019b\u0264")
    variables = {"messages": HELLO, "text": text, "sigmas": " ".join(f"{c}Σ a{c}Σ aΣ{c}" for c in text[:9000])}
    for shown in ("text.upper()", "text.lower()", "sigmas.lower()", "[text]", "text.split()", "text.splitlines()"):
        source = "{{ " + shown + " }}"
        ours = ask(source=source, variables=variables)["text"]
        assert ours.split(" ") == apply(tokenizer, variables, source).split(" "), shown


def test_random_white_space_control(ask, tokenizer):
    rng = random.Random(1)

    def gap():
        return "".join(rng.choices([" ", "\t", "\n", "\r\n", "\r", "\xa0", "x", "{ "], k=rng.randrange(4)))

    def tag(start, body, end):
        return gap() + start + rng.choice(["", "", "-", "+"]) + body + rng.choice(["", "", "-", "+"]) + end + gap()

    def part():
        return rng.choice(
            [
                tag("{{", " 1 ", "}}"),
                tag("{#", rng.choice(["", " c "]), "#}"),
                tag("{%", " if 1 ", "%}") + tag("{%", "endif", "%}"),
                tag("{%", " raw ", "%}") + rng.choice(["", "{{"]) + tag("{%", " endraw ", "%}"),
            ]
        )

    rendered = 0
    for _ in range(1000):
        source = part() + part()
        expected = attempt(tokenizer, {"messages": HELLO}, source)
        assert ask(source=source, messages=HELLO).get("text") == expected, repr(source)
        rendered += expected is not None
    assert rendered > 500


ATOMS = """0 1 -2 7 2.5 true none nothing '' 'a' '1' '%s' '<' [] () {} (1,'a') word odd numbers names table people
    table.keys() table.items() range(3) ('&'|safe) (numbers|select)""".split()  # noqa: SIM905
FORMS = [
    *(f"@ {op} @" for op in ["+", "-", "*", "/", "//", "%", "**", "~", "==", "!=", "<", ">=", "in", "and", "or"]),
    *(f"@|{name}" for name in ["abs", "capitalize", "dictsort", "e", "first", "float", "int", "items|list", "last"]),
    *(f"@|{name}" for name in ["length", "list", "max", "min", "reverse|list", "sort", "string", "sum", "title"]),
    *(f"@|{name}" for name in ["tojson", "trim", "unique|list", "upper", "safe", "d(@, @)", "join(@)", "indent(@)"]),
    *(f"@|{name}" for name in ["replace(@, @)", "format(@)", "trim(@)", "tojson(indent=@)", "map(attribute=@)|list"]),
    *(f"@|{name}" for name in ["selectattr(@)|list", "reject('in', @)|list", "sort(attribute=@)"]),
    *(f"@ is {name}" for name in ["sequence", "iterable", "string", "number", "callable", "odd", "defined"]),
    *(f"@.{name}(@)" for name in ["split", "rsplit", "strip", "get", "count", "index", "find", "rfind", "join"]),
    *["@.format(@)", "@.startswith(@)", "@.replace(@, @, @)", "@[@]", "@[@:@]", "@[::@]", "@.z", "dict(@)", "-@"],
    *["not @", "@ if @", "[@, @]", "{@: @}", "@ < @ < @"],
]


def test_random_expressions_are_equal_or_refused(ask, tokenizer):
    rng = random.Random(int(os.environ.get("BRINCO_SEED", "1")))

    def expression(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(ATOMS)
        first, *rest = rng.choice(FORMS).split("@")
        return first + "".join(f"({expression(depth - 1)}){part}" for part in rest)

    rendered = 0
    for _ in range(5000):
        source = "{{ " + expression(2) + " }}"
        answer = ask(source=source, variables=VARIABLES)
        if "text" in answer:
            assert answer["text"] == attempt(tokenizer, VARIABLES, source), source
            rendered += 1
    assert rendered > 1500


# Where templates and special tokens live.

TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ pad_token is defined }}|{{ image_token }}|{{ add_bos_token }}"
NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
CONFIG = "tokenizer_config.json"
TOKEN_MAP = "special_tokens_map.json"
FOLDERS = {
    "file": {"chat_template.jinja": "file\r\n{{ 1 }}\r\n"},
    "string": {CONFIG: {"chat_template": "string"}},
    "file-before-string": {"chat_template.jinja": "file", CONFIG: {"chat_template": "string"}},
    "list": {CONFIG: {"chat_template": NAMED}},
    "list-without-tool-use": {CONFIG: {"chat_template": NAMED[1:]}},
    "list-with-a-broken-spare": {CONFIG: {"chat_template": [*NAMED, {"name": "rag", "template": "{% if"}]}},
    "object": {CONFIG: {"chat_template": {"default": "plain", "tool_use": "tools"}}},
    "more-files": {"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": "tools"},
    "token-strings": {
        CONFIG: {"chat_template": TOKENS, "bos_token": "<s>", "pad_token": None, "add_bos_token": True},
    },
    "token-objects": {CONFIG: {"chat_template": TOKENS, "eos_token": {"__type": "AddedToken", "content": "</s>"}}},
    "token-of-the-model": {CONFIG: {"chat_template": TOKENS, "image_token": "<i>"}},
    "extra-tokens": {CONFIG: {"chat_template": TOKENS, "extra_special_tokens": {"image_token": "<i>"}}},
    "map-before-old-config": {
        CONFIG: {"chat_template": TOKENS, "bos_token": "<s>", "eos_token": "</s>"},
        TOKEN_MAP: {"eos_token": {"content": "<end>"}, "pad_token": "<pad>"},
    },
    "new-config-before-map": {
        CONFIG: {"chat_template": TOKENS, "eos_token": "</s>", "added_tokens_decoder": {}},
        TOKEN_MAP: {"eos_token": "<end>", "pad_token": "<pad>"},
    },
}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@pytest.mark.parametrize("name", FOLDERS)
def test_folder_reads_as_in_transformers(ask, tmp_path, name):
    write(tmp_path, {**FOLDERS[name], "tokenizer.json": tiny_tokenizer().to_str()})
    loaded = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for extra in ({}, {"tools": None}, {"tools": []}, {"bos_token": "mine"}):
        variables = {"messages": HELLO, **extra}
        assert ask(folder=tmp_path, variables=variables) == {"text": apply(loaded, variables)}


@pytest.mark.parametrize("files", [{}, {CONFIG: {}}, {CONFIG: {"chat_template": None, "bos_token": "<s>"}}])
def test_model_without_a_template(ask, tmp_path, files):
    assert ask(folder=write(tmp_path, files), messages=HELLO) == {"absent": True}


def test_byte_order_marks_are_dropped(ask, tmp_path):
    write(tmp_path, {"chat_template.jinja": "\ufeff{{ bos_token }}", CONFIG: '\ufeff{"bos_token": "<s>"}'})
    assert ask(folder=tmp_path, messages=HELLO) == {"text": "<s>"}


@pytest.mark.parametrize(
    ("files", "stage", "error"),
    [
        ({"chat_template.jinja": "\n{% if %}"}, "render", "chat_template.jinja, line 2: expected an expression"),
        ({"chat_template.jinja": b"a\nb\n\xff"}, "render", "chat_template.jinja, line 3: not valid UTF-8"),
        ({CONFIG: {"chat_template": "{{"}}, "render", f"{CONFIG}: chat_template, line 1: a tag is not closed"),
        ({CONFIG: {"chat_template": NAMED[:1]}}, "render", f"{CONFIG}: chat_template: none of the chat templates"),
        ({CONFIG: "{"}, "load", f"{CONFIG}: not valid JSON"),
        ({CONFIG: {"chat_template": 1}}, "load", f"{CONFIG}: chat_template must be a string"),
        ({CONFIG: {"chat_template": [{"name": "default"}]}}, "load", f"{CONFIG}: chat_template must be a string"),
        ({"chat_template.jinja": "x", TOKEN_MAP: {"eos_token": 2}}, "load", f"{TOKEN_MAP}: eos_token must be a string"),
    ],
)
def test_damaged_folder(ask, tmp_path, files, stage, error):
    answer = ask(folder=write(tmp_path, files), messages=HELLO)
    assert answer["stage"] == stage
    assert answer["error"].startswith(f"{tmp_path}/{error}")


def test_broken_link_is_not_a_missing_template(ask, tmp_path):
    (tmp_path / "chat_template.jinja").symlink_to(tmp_path / "gone")
    assert "chat_template.jinja" in ask(folder=tmp_path, messages=HELLO)["error"]


# Real templates.


CONVERSATIONS = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, *DIALOGUE]},
    {"messages": DIALOGUE[:2], "add_generation_prompt": False},
    {"messages": [QUESTION, QUESTION]},
    {"messages": [turn("user", [{"type": "text", "text": "One"}, {"type": "text", "text": " two"}])]},
    {"messages": [turn("user", [{"type": "text", "text": "Hi", "source_lang_code": "en", "target_lang_code": "de"}])]},
    {"messages": [QUESTION], "tools": TOOLS},
    {"messages": [SYSTEM, *tool_round(ARGUMENTS)], "tools": TOOLS},
    {"messages": [*tool_round(json.dumps(ARGUMENTS)), *DIALOGUE[1:]], "tools": TOOLS},
    {"messages": [*tool_round({"city": "Köln"}), *DIALOGUE[1:]], "tools": TOOLS, "builtin_tools": ["weather"]},
    {"messages": [SYSTEM, *tool_round(ARGUMENTS, calls=1), *DIALOGUE[1:]], "tools": TOOLS},  # Llama 3 allows one call.
    {"messages": DIALOGUE, "tools": [], "functions": json.dumps([FUNCTION]), "datetime": "1 May 2025"},
    {"messages": DIALOGUE, "documents": [{"title": "Sky", "text": "It is blue."}]},
    {"messages": [SYSTEM, *DIALOGUE[:2] * 200, QUESTION]},
]


def test_smollm2(ask):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    loaded = AutoTokenizer.from_pretrained(name)
    folder = Path(hf_hub_download(name, CONFIG)).parent
    for messages in (HELLO, DIALOGUE, [SYSTEM, *DIALOGUE]):
        expected = apply(loaded, {"messages": messages})
        assert ask(folder=folder, messages=messages, threads=4) == {"text": [expected] * 4}


@pytest.mark.parametrize("path", real_templates())
def test_real_template(ask, tokenizer, path):
    source = path.read_text(encoding="utf-8")
    rendered = 0
    refusals = []
    for conversation in CONVERSATIONS:
        for thinking in ({}, {"enable_thinking": True}, {"enable_thinking": False}):
            variables = {"bos_token": "<s>", "eos_token": "</s>", **conversation, **thinking}
            expected = attempt(tokenizer, variables, source)
            answer = ask(source=source, variables=variables)
            rendered += expected is not None
            if "error" in answer and expected is not None:
                refusals.append(answer["error"])
            elif answer.get("text") != expected:  # The date may have changed since the first rendering.
                assert answer.get("text") == attempt(tokenizer, variables, source), variables
    if is_promised(path):
        assert not refusals
        assert rendered
    if refusals:
        pytest.xfail(refusals[0])
    if not rendered:
        pytest.skip("transformers renders none of the conversations, and neither does Brinco")
