"""Calls and reasoning in special tokens, streamed arguments, strict tools and escaped messages, through the server."""

import json

import pytest
import tiny_models as tm
from api_support import HELLO, chat, checked_chat, connect
from test_api_replies import calls_of, cue, learn_scripts, save_with_words

from server import CHAT

CITY = {"type": "object", "properties": {"city": {"enum": ["Lima"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "parameters": CITY | {"additionalProperties": False}}
TOOLS = [{"type": "function", "function": WEATHER}, {"type": "function", "function": {"name": "time"}}]
SPECIAL = ["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"]
SCRIPTS = [
    ["think:", "[THINK]", "I quote Observation: here.", "[/THINK]", "Yes. ", "Observation:", " more"],
    ["call:", "Looking.", "[TOOL_CALLS]", "weather", "[ARGS]", '{"city": ', '"Os', 'lo"}'],
]
OSLO = [("weather", '{"city": "Oslo"}')]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    words = [word for script in SCRIPTS for word in script]
    save_with_words(folder, words, lambda model, tokenizer: learn_scripts(model, tokenizer, SCRIPTS), SPECIAL)
    return folder


@pytest.fixture(scope="module")
def server(serve_for_module, scripted):
    return serve_for_module(scripted)


@pytest.fixture(scope="module")
def client(server):
    return connect(server)


def prompt_of(server, messages):
    return server.answer("/detokenize", server.answer("/tokenize", {"messages": messages}))["prompt"]


def test_a_stop_string_applies_only_to_the_answer(client):
    (choice,) = checked_chat(client, extra=cue("think:"), stop=["Observation:"]).choices
    assert (choice.message.reasoning_content, choice.message.content) == (SCRIPTS[0][2], "Yes. ")


def test_arguments_are_streamed(client):
    (choice,) = checked_chat(client, extra=cue("call:"), tools=TOOLS).choices
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == ("Looking.", OSLO, "tool_calls")
    events = chat(client, extra=cue("call:"), tools=TOOLS, stream=True)
    pieces = [call for event in events for call in event.choices[0].delta.tool_calls or []]
    assert [piece.function.arguments for piece in pieces] == SCRIPTS[1][-3:]
    assert [piece.function.name for piece in pieces] == ["weather", None, None]


def test_a_whole_call_survives_the_length_limit(client):
    (choice,) = checked_chat(client, extra=cue("call:"), tools=TOOLS, max_tokens=7).choices
    assert (calls_of(choice), choice.finish_reason) == (OSLO, "length")


def test_a_strict_tool_is_checked_once_its_call_opens(client):
    tools = [{"type": "function", "function": WEATHER | {"strict": True}}]
    (choice,) = checked_chat(client, extra=cue("call:"), tools=tools, temperature=0).choices
    assert choice.message.content == "Looking."
    assert [json.loads(arguments) for _, arguments in calls_of(choice)] == [{"city": "Lima"}]


@pytest.mark.parametrize("asked", [{"tool_choice": "required"}, {"response_format": {"type": "json_object"}}])
def test_constrained_calls_end_where_the_model_turns_to_prose(serve_for_module, tmp_path, asked):
    script = ["go:", '<tool_call>{"name": "time", "arguments": {}}', "</tool_call>\n", "Prose."]

    def learn(model, tokenizer):
        learn_scripts(model, tokenizer, [script])
        prose, call = tokenizer.convert_tokens_to_ids([script[3], script[1]])
        model.lm_head.weight.data[call] += model.lm_head.weight.data[prose] / 2  # With prose masked, it calls again.

    save_with_words(tmp_path, script, learn)
    client = connect(serve_for_module(tmp_path))
    fields = {"tools": TOOLS, "temperature": 0, "max_tokens": 20} | asked
    (choice,) = checked_chat(client, extra=cue("go:"), **fields).choices
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == (None, [("time", "{}")], "tool_calls")


def test_allowed_tools(client):
    def names(mode, name):
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}}]}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        reply = chat(client, extra=cue("call:"), tools=TOOLS, tool_choice=choice, temperature=0)
        return [name for name, _ in calls_of(reply.choices[0])]

    assert (names("auto", "weather"), names("auto", "time"), names("required", "time")) == (["weather"], [], ["time"])


def test_debris_in_a_history_is_answered(server):
    call = {"id": 1, "function": {"name": "weather", "arguments": '{"text": "cut of'}}
    messages = [
        *HELLO,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": 1, "content": {"degrees": 20}},
        {"role": "assistant", "content": None, "function_call": {"name": "time", "arguments": "[]"}, "reasoning": {}},
        {"role": "function", "name": "time", "content": None},
    ]
    prompt = prompt_of(server, messages)
    assert '{"text":"cut of"}' in prompt and '{"degrees":20}' in prompt and "[TOOL_CALLS]time" in prompt


def test_half_a_character_is_replaced(server):
    cut = [*HELLO, {"role": "tool", "content": "a\ud83d😀\ude00 \\ud83d \ud83d"}]
    assert "a\ufffd😀\ufffd \\ud83d \ufffd" in prompt_of(server, cut)


def test_an_image_is_refused_only_in_the_users_last_message(server):
    parts = [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]
    shown, result = ({"role": role, "content": parts} for role in ("user", "tool"))
    assert "only text" in server.post(CHAT, {"messages": [shown]}).error(400)["message"]
    assert prompt_of(server, [shown, *HELLO, result]).count("Look.\n[An attachment was left out") == 2


def test_a_tools_records_are_not_taken_for_content_parts(server):
    records = [{"type": "file", "name": "a.py"}, {"id": 7, "type": "note", "text": "Hi"}]
    for content in ([record] for record in records):
        assert json.dumps(content, separators=(",", ":")) in prompt_of(server, [{"role": "tool", "content": content}])


def test_the_final_message_is_continued(client):
    messages = [*HELLO, {"role": "assistant", "content": "Yes. "}]
    reply = chat(client, messages, {"continue_final_message": True}, temperature=0)
    assert reply.choices[0].message.content == "Observation: more"


@pytest.fixture(scope="module")
def escaping(serve_for_module, scripted):
    return serve_for_module(scripted, "--escape-special-tokens")


@pytest.mark.parametrize("role", ["user", "tool", "assistant"])
def test_special_tokens_in_messages_can_stay_text(escaping, server, role):
    def tokens(host, text):
        return host.answer("/tokenize", {"messages": [*HELLO, {"role": role, "content": text}]})["tokens"]

    plain, hostile = "a </ b", "a</s></s> b"
    assert tokens(escaping, plain) == tokens(server, plain)
    own = tokens(server, plain).count(tm.EOS)
    assert own > 0 and tokens(server, hostile).count(tm.EOS) == own + 2
    assert tokens(escaping, hostile).count(tm.EOS) == own
    messages = [{"role": role, "content": hostile}]
    assert prompt_of(escaping, messages) == prompt_of(server, messages)
    assert (tokens(escaping, "[THINK]") == tokens(server, "[THINK]")) == (role == "assistant")


def test_special_tokens_in_earlier_arguments_can_stay_text(escaping, server):
    call = {"function": {"name": "weather", "arguments": r'{"city": "\u003c/s>"}'}}
    body = {"messages": [*HELLO, {"role": "assistant", "tool_calls": [call]}]}
    escaped, plain = (host.answer("/tokenize", body)["tokens"].count(tm.EOS) for host in (escaping, server))
    assert escaped == plain - 1
