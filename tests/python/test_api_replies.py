"""Tool calls, reasoning, JSON and fill-in-the-middle, through the official client."""

import asyncio
import copy
import json

import openai
import pydantic
import pytest
import tiny_models as tm
import torch
import transformers
from api_support import GUESSING, HELLO, chat, checked_chat, complete, connect
from brinco import Engine
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from server import CHAT


class Day(pydantic.BaseModel):
    warm: bool


class Forecast(pydantic.BaseModel):
    today: Day


TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": Forecast.model_json_schema()}},
    {"type": "function", "function": {"name": "time"}},
]
CLOSED_TOOLS = [openai.pydantic_function_tool(Forecast, name="weather"), TOOLS[1]]
CALLS = [("weather", '{"city": "Oslo"}'), ("time", "{}")]

# The template ends with the variable `cue`, and the model goes on from that token to the end of its script.
TEMPLATE = "{{ tools | tojson if tools }}{{ raise_exception('No!') if refuse }}" + tm.TEMPLATE + "{{ cue }}"
SPECIAL = ["<|python_tag|>", "</think>"]
SCRIPTS = [
    ["hermes:", "Looking.\n<tool", '_call>\n{"name": "wea', 'ther", "arguments": {"city": "Oslo"}}\n</tool_call>',
     '\n<tool_call>\n{"name": "time", "arguments": {}}\n</tool_', "call>"],
    ["llama:", "<|python_tag|>", '{"name": "weather", "param', 'eters": {"city": "Oslo"}}; {"name": "time"}'],
    ["almost:", 'Say <tool_call>{"name": ', '"time", so'],
    ["think:", "<think>", "\nHm, ", "so.\n", "</think>", "\n\nYes."],
    ["opened:<think>\n", "Well.</thi", "nk>", "Prose."],
    ["broken:", "One, ", "two, ", "poison"],
    ["<fim_middle>", "return", " 1", "<file_sep>", "next file"],
]  # fmt: skip


def save_with_words(folder, words, change=None, special=()):
    tokenizer = copy.deepcopy(tm.tokenizer())
    tokenizer.add_tokens([transformers.AddedToken(word, special=word in special, normalized=False) for word in words])
    tokenizer.chat_template = TEMPLATE
    model = tm.build(vocab_size=len(tokenizer), max_position_embeddings=1024)
    if change:
        change(model, tokenizer)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer


@torch.no_grad()
def learn_scripts(model, tokenizer, scripts=SCRIPTS):
    for weight in model.parameters():
        weight.zero_()
    model.model.norm.weight += 1
    states = iter(torch.eye(model.config.hidden_size))
    embeddings = model.model.embed_tokens.weight
    embeddings[:] = other = next(states)
    model.lm_head.weight[tm.EOS] += 4 * other
    for script in scripts:
        ids = tokenizer.convert_tokens_to_ids(script)
        for token, following in zip(ids, ids[1:], strict=False):
            embeddings[token] = state = next(states)
            model.lm_head.weight[following] += 4 * state
    if "poison" in tokenizer.get_added_vocab():
        embeddings[tokenizer.convert_tokens_to_ids("poison")] = torch.nan


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    words = [word for script in SCRIPTS for word in script] + ["<fim_prefix>", "<fim_suffix>"]
    save_with_words(folder, words, learn_scripts, SPECIAL)
    return folder


@pytest.fixture(scope="module")
def server(serve_for_module, scripted):
    return serve_for_module(scripted, "--draft-tokens", 3)  # A second run of a script is guessed from the first.


@pytest.fixture(scope="module")
def client(server):
    return connect(server)


@pytest.fixture(scope="module")
def random_client(serve_for_module, tmp_path_factory):
    """Its template has no place for tools."""
    folder = tm.save(tmp_path_factory.mktemp("long"), tm.build(max_position_embeddings=2048))
    return connect(serve_for_module(folder, *GUESSING))


def cue(word, **extra):
    return {"chat_template_kwargs": {"cue": word}} | extra


def calls_of(choice):
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or []]


@pytest.mark.parametrize(("form", "content"), [("hermes:", "Looking."), ("llama:", None)])
def test_two_calls(client, form, content):
    (choice,) = checked_chat(client, extra=cue(form), tools=TOOLS).choices
    assert (calls_of(choice), choice.message.content, choice.finish_reason) == (CALLS, content, "tool_calls")
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert chat(client, extra=cue(form), tools=TOOLS).timings["draft_n_accepted"] > 0

    (single,) = checked_chat(client, extra=cue(form), tools=TOOLS, parallel_tool_calls=False).choices
    assert (calls_of(single), single.finish_reason) == (CALLS[:1], "tool_calls")
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Fine"} for call in choice.message.tool_calls]
    assert chat(client, [*HELLO, choice.message, *results], tools=TOOLS).choices[0].finish_reason == "stop"


def test_what_is_no_call_stays_text(client):
    for script, fields, count, reason in (
        (SCRIPTS[2], {"tools": TOOLS}, 2, "stop"),
        (SCRIPTS[0], {"tools": TOOLS, "max_tokens": 2}, 2, "length"),
        (SCRIPTS[0], {"tools": TOOLS, "tool_choice": "none"}, 5, "stop"),
        (SCRIPTS[0], {}, 5, "stop"),
    ):
        (choice,) = checked_chat(client, extra=cue(script[0]), **fields).choices
        assert (choice.message.content, choice.finish_reason) == ("".join(script[1 : count + 1]), reason)
        assert choice.message.tool_calls is None


def test_reasoning(client):
    for extra, fields, expected in (
        (cue("think:"), {}, ("Hm, so.", "Yes.", 4)),
        (cue("think:"), {"max_tokens": 2}, ("Hm,", "", 2)),
        (cue("think:<think>"), {}, ("Hm, so.", "Yes.", 3)),
        (cue("think:", include_reasoning=False), {}, (None, "Yes.", 4)),
        (cue(SCRIPTS[4][0], reasoning_format="none"), {}, (None, "Well.</think>Prose.", 0)),
    ):
        reply = checked_chat(client, extra=extra, **fields)
        message, details = reply.choices[0].message, reply.usage.completion_tokens_details
        assert (getattr(message, "reasoning_content", None), message.content, details.reasoning_tokens) == expected


def test_a_format_waits_for_the_end_of_reasoning(client):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
    message = checked_chat(client, extra=cue(SCRIPTS[4][0]), response_format=wanted, seed=1).choices[0].message
    assert (message.reasoning_content, json.loads(message.content)) == ("Well.", 7)


def test_a_model_that_is_asked_to_think_does_so_before_the_schema_in_every_front_end(brinco, scripted, client):
    variables = {"chat_template_kwargs": {"cue": "think:", "enable_thinking": True}}
    options = variables | {"json_schema": {"const": 7}, "temperature": 0}
    message = checked_chat(client, extra=options).choices[0].message
    assert (message.reasoning_content, json.loads(message.content)) == ("Hm, so.", 7)
    with Engine(scripted, threads=1) as engine:
        result = engine.chat(HELLO, **options)
    assert (result.reasoning, result.content, result.json()) == ("Hm, so.", message.content, 7)
    (printed,) = brinco.lines(
        "generate", "-m", scripted, "--prompts", "-", stdin=json.dumps({"messages": HELLO} | options)
    )
    assert printed["tokens"] == result.tokens


@pytest.mark.parametrize("word", ["hermes:", "llama:", "almost:", "think:", SCRIPTS[4][0]])
def test_python_parses_a_reply_as_the_server_does(scripted, client, word):
    (choice,) = chat(client, extra=cue(word), tools=TOOLS, temperature=0).choices
    expected = (getattr(choice.message, "reasoning_content", ""), choice.message.content or "", calls_of(choice))

    def joined(parts):
        calls = [(call.name, call.arguments) for part in parts for call in part.tool_calls]
        return "".join(part.reasoning for part in parts), "".join(part.content for part in parts), calls

    async def gather(stream):
        return [part async for part in stream.aparts()]

    with Engine(scripted, threads=1) as engine:
        first, second, third = (engine.stream(HELLO, tools=TOOLS, **cue(word)) for _ in range(3))
        parts = list(first.parts())
        assert joined(parts) == joined([first.result()]) == joined(asyncio.run(gather(second))) == expected
        assert [call for part in parts for call in part.tool_calls] == first.result().tool_calls
        assert joined([third.result()]) == expected
        assert "".join(chunk.text for chunk in third) == third.result().text


def test_failures_of_the_engine_and_the_template(server, client):
    body = {"messages": HELLO, "speculation": False} | cue("broken:")
    *events, last = server.post(CHAT, body | {"stream": True}).events()
    assert "".join(event["choices"][0]["delta"]["content"] for event in events) == "One, two, poison"
    assert last["error"] == server.post(CHAT, body).error(500) and "not finite" in last["error"]["message"]
    with pytest.raises(openai.APIError, match="not finite"):
        list(chat(client, extra=cue("broken:"), stream=True))
    (only,) = server.post(CHAT, body | cue("poison", stream=True)).events()  # The headers did not wait for a token.
    assert only["error"]["type"] == "server_error"
    assert server.metric("request_success_total", finished_reason="error") == 4
    message = server.post(CHAT, body | {"chat_template_kwargs": {"refuse": True}}).error(400)["message"]
    assert "No!" in message and server.model not in message


@pytest.mark.parametrize("seed", range(3))
def test_forced_calls_meet_their_schemas(random_client, seed):
    def ask(**fields):
        (choice,) = checked_chat(random_client, tools=CLOSED_TOOLS, seed=seed, **fields).choices
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        for name, arguments in calls_of(choice):
            assert Forecast.model_validate_json(arguments) if name == "weather" else json.loads(arguments) == {}
        return [name for name, _ in calls_of(choice)]

    assert ask(tool_choice="required")
    assert len(ask(tool_choice="required", parallel_tool_calls=False)) == 1
    for name in ("weather", "time"):
        assert ask(tool_choice={"type": "function", "function": {"name": name}}) == [name]


def test_response_formats(random_client):
    def parse(**fields):
        asked = {"model": "any", "messages": HELLO, "response_format": Forecast}
        return random_client.chat.completions.parse(**asked, **fields).choices

    assert isinstance(parse(seed=1)[0].message.parsed, Forecast)
    either = parse(seed=1, n=16, tools=CLOSED_TOOLS[:1], parallel_tool_calls=False)
    assert {(choice.finish_reason, choice.message.parsed is None) for choice in either} == {
        ("stop", False),
        ("tool_calls", True),
    }
    closers = dict.fromkeys(tm.tokenizer().convert_tokens_to_ids(['"', "}", "]"]), 4)
    reply = checked_chat(random_client, response_format={"type": "json_object"}, seed=2, logit_bias=closers)
    assert isinstance(json.loads(reply.choices[0].message.content), dict)
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(random_client, response_format={"type": "json_schema", "json_schema": {"schema": {"type": "text"}}})
    assert refusal.value.param == "response_format"


def test_tools_reach_a_template_that_has_no_place_for_them(random_client):
    call = {"id": "1", "type": "function", "function": {"name": "time", "arguments": "{}"}}
    results = [{"role": "tool", "tool_call_id": "1", "content": text} for text in ("Noon", "Late")]
    body = {"messages": [*HELLO, {"role": "assistant", "tool_calls": [call]}, *results], "tools": TOOLS[1:]}
    tokens = random_client.post("/tokenize", body=body, cast_to=object)["tokens"]
    _, asked, called, answered, _ = tm.tokenizer().decode(tokens).split("<turn>")
    assert json.dumps(TOOLS[1], separators=(",", ":")) in asked and HELLO[0]["content"] in asked
    assert called == 'assistant\n<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call></s>'
    assert answered.startswith("user\n") and "Noon" in answered and "Late" in answered


def test_a_middle_ends_at_the_next_file(client):
    reply = complete(client, "def one():", suffix="\n")
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == ("return 1", "stop")
    assert reply.usage.completion_tokens == 3
    assert "".join(chunk.choices[0].text for chunk in complete(client, "", suffix="\n", stream=True)) == "return 1"


def assert_fills_as(client, prefix, suffix, ids):
    settings = {"max_tokens": 1, "logprobs": 5, "temperature": 0}
    filled, expected = complete(client, prefix, suffix=suffix, **settings), complete(client, ids, **settings)
    assert (filled.usage.prompt_tokens, filled.choices[0].logprobs) == (len(ids), expected.choices[0].logprobs)


@pytest.mark.parametrize(
    "layout",
    [
        "<|fim_prefix|> {prefix} <|fim_suffix|> {suffix} <|fim_middle|>",
        "<fim_prefix> {prefix} <fim_suffix> {suffix} <fim_middle>",
        "<｜fim▁begin｜> {prefix} <｜fim▁hole｜> {suffix} <｜fim▁end｜>",
        "[SUFFIX] {suffix} [PREFIX] {prefix}",
    ],
)
def test_fill_in_the_middle(serve, tmp_path, layout):
    tokenizer = save_with_words(tmp_path, [word for word in layout.split() if "{" not in word])
    ids = tokenizer.encode(layout.replace(" ", "").format(prefix="The hare", suffix=" a tree"))
    assert_fills_as(connect(serve(tmp_path)), "The hare", " a tree", ids)


def test_code_llama_puts_a_space_before_the_prefix_alone(serve, tmp_path):
    pieces = ["<s>", "</s>", "▁", "a", "b", "\n", "▁<PRE>", "▁<SUF>", "▁<MID>"]
    inner = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tm.build(vocab_size=len(pieces)).save_pretrained(tmp_path)
    inner.save(str(tmp_path / "tokenizer.json"))
    server = serve(tmp_path)
    expected = ["<s>", "▁<PRE>", "▁", "a", "▁<SUF>", "b", "▁<MID>"]
    assert_fills_as(connect(server), "a", "b", [pieces.index(piece) for piece in expected])
    assert server.answer("/detokenize", server.answer("/tokenize", {"content": "a b"}))["content"] == "a b"
