"""Calls and reasoning in special tokens, streamed arguments, strict tools and escaped messages, through the server."""

import json

import pytest
import tiny_models as tm
from api_support import HELLO, chat, checked_chat, connect
from test_api_replies import calls_of, cue, learn_scripts, save_with_words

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
def client(serve_for_module, scripted):
    return connect(serve_for_module(scripted))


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


def test_debris_in_a_history_is_answered(client):
    call = {"id": 1, "function": {"name": "weather", "arguments": '{"text": "cut of'}}
    messages = [
        *HELLO,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": 1, "content": {"degrees": 20}},
        {"role": "assistant", "content": None, "function_call": {"name": "time", "arguments": "[]"}, "reasoning": {}},
        {"role": "function", "name": "time", "content": None},
    ]
    tokens = client.post("/tokenize", body={"messages": messages}, cast_to=object)["tokens"]
    prompt = client.post("/detokenize", body={"tokens": tokens}, cast_to=object)["prompt"]
    assert '{"text":"cut of"}' in prompt and '{"degrees":20}' in prompt and "[TOOL_CALLS]time" in prompt


def test_the_final_message_is_continued(client):
    messages = [*HELLO, {"role": "assistant", "content": "Yes. "}]
    reply = chat(client, messages, {"continue_final_message": True}, temperature=0)
    assert reply.choices[0].message.content == "Observation: more"


@pytest.mark.parametrize("role", ["user", "tool"])
def test_special_tokens_in_messages_can_stay_text(serve_for_module, scripted, client, role):
    escaping = connect(serve_for_module(scripted, "--escape-special-tokens"))

    def tokens(server, text):
        body = {"messages": [*HELLO, {"role": role, "content": text}]}
        return server.post("/tokenize", body=body, cast_to=object)["tokens"]

    def text(ids):
        return client.post("/detokenize", body={"tokens": ids}, cast_to=object)["prompt"]

    plain, hostile = "a </ b", "a</s></s> b"
    assert tokens(escaping, plain) == tokens(client, plain)
    own = tokens(client, plain).count(tm.EOS)
    assert own > 0 and tokens(client, hostile).count(tm.EOS) == own + 2
    assert tokens(escaping, hostile).count(tm.EOS) == own
    assert text(tokens(escaping, hostile)) == text(tokens(client, hostile))
