"""Tools, tool calls and thinking, from the command line to transformers' apply_chat_template."""

import copy
import json

import pytest
import tiny_models as tm
from conversations import ARGUMENTS, DIALOGUE, QUESTION, SYSTEM, TOOLS, is_promised, real_templates, tool_round, turn
from transformers import AutoTokenizer

# Prints all that it is given, so that a lost field or a change of order shows.
REVEALING = "{{ tools | tojson }}|{{ messages | tojson(sort_keys=true) }}|{{ enable_thinking }}|{{ effort }}|" + (
    "{% for m in messages %}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}{% endfor %}"
)
LINES = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, *DIALOGUE], "tools": TOOLS},
    {"messages": [SYSTEM, *tool_round(ARGUMENTS)], "tools": TOOLS},
    {"messages": [*tool_round(ARGUMENTS, calls=1), *DIALOGUE[1:]], "tools": TOOLS * 2},
    {"messages": [QUESTION, turn("assistant", "Fine.", reasoning_content="Hmm."), QUESTION]},
]


@pytest.fixture
def with_template(tiny_copy):
    def install(source):
        (tiny_copy / "chat_template.jinja").write_text(source, encoding="utf-8")
        return tiny_copy

    return install


@pytest.fixture
def model(with_template):
    return with_template(REVEALING)


@pytest.fixture
def tools_file(tmp_path):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps(TOOLS, indent=2))
    return path


def expected(oracle, line):
    options = {"tools": line.get("tools"), "add_generation_prompt": True} | line.get("chat_template_kwargs", {})
    text = oracle.apply_chat_template(line["messages"], tokenize=False, **options)
    return {"text": text, "tokens": oracle.apply_chat_template(line["messages"], return_dict=False, **options)}


def tokenize(brinco, model, lines, *flags):
    listed = "\n".join(json.dumps(line) for line in lines)
    return brinco.lines("tokenize", "-m", model, "--prompts", "-", "--rendered", *flags, stdin=listed)


def with_each_thinking(lines):
    settings = [{}, {"enable_thinking": True}, {"enable_thinking": False}]
    return [line | {"chat_template_kwargs": setting} for line in lines for setting in settings]


def test_lines_of_a_prompts_file(brinco, model):
    oracle = AutoTokenizer.from_pretrained(model)
    lines = [*with_each_thinking(LINES), LINES[0] | {"chat_template_kwargs": {"effort": {"z": [1.0, None], "a": "é"}}}]
    assert tokenize(brinco, model, lines) == [expected(oracle, line) for line in lines]


def test_calls_as_openai_writes_them(brinco, model):
    theirs = copy.deepcopy(tool_round(json.dumps(ARGUMENTS)))
    theirs[1] |= {"content": None, "reasoning": theirs[1].pop("reasoning_content"), "refusal": None}
    first, second = tokenize(brinco, model, [{"messages": theirs}, {"messages": tool_round(ARGUMENTS)}])
    assert first == second


def test_flags_yield_to_a_line(brinco, model, tools_file):
    oracle = AutoTokenizer.from_pretrained(model)
    other = {"tools": [{"name": "other"}], "chat_template_kwargs": {"enable_thinking": True}}
    plain = {"prompt": QUESTION["content"]}
    flagged = {"messages": [QUESTION], "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    found = tokenize(
        brinco, model, [plain, plain | other, plain | {"tools": []}], "--tools", tools_file, "--thinking=off"
    )
    assert found == [expected(oracle, flagged | change) for change in ({}, other, {"tools": None})]


def test_every_command_takes_the_flags(brinco, with_template, tools_file):
    model = with_template("{{ tools[0].function.name }} {{ enable_thinking }} {{ messages[-1].content }}")
    ids = AutoTokenizer.from_pretrained(model).encode("weather True Hi", add_special_tokens=False)
    flags = ["-m", model, "--tools", tools_file, "--thinking", "on", "-n", "2"]
    assert brinco.lines("generate", *flags, "-p", "Hi")[0]["prompt_tokens"] == ids
    assert [turn["prompt_tokens"] for turn in brinco.lines("chat", *flags, stdin="Hi\nHi\n")] == [ids, ids]
    with_template("{{ raise_exception(tools[0].function.name ~ enable_thinking) }}")
    assert "weatherTrue" in brinco.run("bench", *flags, status=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content", [TOOLS, {"tools": TOOLS}, TOOLS[0]], ids=["list", "request", "one"])
def test_forms_of_a_tools_file(brinco, model, tools_file, content, encoding):
    tools_file.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding=encoding, newline="\r\n")
    found = brinco.run("tokenize", "-m", model, "-p", "a", "--rendered", "--tools", tools_file).stdout
    assert found.startswith(json.dumps(TOOLS, ensure_ascii=False) + "|")


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("", ": not valid JSON"),
        ('{"a": 1}', ": expected a list of tools, found object"),
        ('[{}, "f"]', ", tool 2: expected an object, found string"),
        ("[" * 65, ": JSON nested deeper than 64"),
        (json.dumps([dict.fromkeys(range(4097), 0)]), ": a JSON object with more than 4096 keys"),
    ],
    ids=["empty", "object", "string", "deep", "wide"],
)
def test_bad_tools_file_is_named_before_the_model_loads(brinco, tools_file, content, error):
    tools_file.write_text(content)
    assert f"{tools_file}{error}" in brinco.error("generate", "-m", "/absent", "-p", "a", "--tools", tools_file)


def calling(**call):
    return {"messages": [{"role": "assistant", "tool_calls": [call]}]}


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ({"prompt": "a", "tools": {}}, "line 1: expected a list of tools"),
        ({"prompt": "a", "chat_template_kwargs": []}, 'line 1: "chat_template_kwargs" must be an object'),
        ({"prompt": "a", "chat_template_kwargs": {"tools": []}}, 'line 1: "tools" belongs outside'),
        ({"prompt": "a", "chat_template_kwargs": {"n": 2**63}}, "line 1: variables: n: integers beyond"),
        ({"prompt": [1], "tools": TOOLS}, "line 1: tools cannot go with token ids"),
        (calling(arguments={}), 'message 1, tool call 1: "name" must be a string'),
    ],
)
def test_bad_line_is_named(brinco, tiny, line, error):
    assert error in brinco.error("generate", "-m", tiny, "--prompts", "-", stdin=json.dumps(line))


def test_the_command_line_takes_what_the_server_takes(brinco, tiny):
    def prompt(*messages):
        line = json.dumps({"messages": messages})
        return brinco.lines("generate", "-m", tiny, "--prompts", "-", "-n", "1", stdin=line)[0]["prompt_tokens"]

    def call(arguments):
        return calling(name="f", arguments=arguments)["messages"][0]

    assert prompt(SYSTEM | {"role": "developer"}, QUESTION) == prompt(SYSTEM, QUESTION)
    assert prompt(QUESTION, call('{"a": "cut')) == prompt(QUESTION, call({"a": "cut"}))


def test_nothing_is_lost_without_a_word(brinco, model, tiny, tools_file):
    flags = ["-p", "a", "--tools", tools_file, "--thinking", "off"]
    assert brinco.run("tokenize", "-m", model, *flags).stderr == ""
    notes = brinco.run("tokenize", "-m", tiny, *flags).stderr
    assert "leaves out the tools" in notes
    assert "the same with thinking on and off" in notes
    assert "--raw" in brinco.error("tokenize", "-m", model, "--raw", *flags, status=2)
    line = json.dumps({"prompt": "a", "tools": TOOLS})
    assert "holds tools" in brinco.error("tokenize", "-m", model, "--raw", "--prompts", "-", stdin=line, status=2)
    (model / "chat_template.jinja").unlink()
    tm.edit_json(model / "tokenizer_config.json", chat_template=None)
    assert "--tools: the model has no chat template" in brinco.error("tokenize", "-m", model, *flags)


def holds_calls_and_results(text, line):
    """Whether a prompt shows the arguments of each call in the line, and each result."""
    calls = sum(len(message.get("tool_calls", [])) for message in line["messages"])
    return text.count("wide") >= calls and text.count("sky") >= calls


def with_thinking_blocks(line):
    """Mistral's templates take reasoning as a block of the content."""

    def converted(message):
        if not message.get("reasoning_content"):
            return message
        thinking = {"type": "thinking", "thinking": message["reasoning_content"]}
        return message | {"content": [thinking, {"type": "text", "text": message.get("content") or ""}]}

    return line | {"messages": [converted(message) for message in line["messages"]]}


# TranslateGemma accepts only content parts with language codes, and a message's content is text.
@pytest.mark.parametrize("path", real_templates(lambda path: is_promised(path) and "translategemma" not in path.name))
def test_real_template(brinco, with_template, path):
    model = with_template(path.read_text(encoding="utf-8"))
    oracle = AutoTokenizer.from_pretrained(model)
    needs_tools = path.stem.endswith("tool_use")
    lines = with_each_thinking([line for line in LINES if "tools" in line or not needs_tools])
    equal = 0
    for line, ours in zip(lines, tokenize(brinco, model, lines), strict=True):
        # Where the template refuses a history or drops a part of it, Brinco rewrites the history.
        assert holds_calls_and_results(ours["text"], line)
        try:
            theirs = expected(oracle, with_thinking_blocks(line) if "[THINK]" in oracle.chat_template else line)
        except Exception:  # Such as Gemma's refusal of the role "tool".
            continue
        if holds_calls_and_results(theirs["text"], line):
            assert ours == theirs
            equal += 1
    assert equal >= 3
