"""Each family's vocabulary, real template, reasoning and calls, from a folder and from a GGUF file, through the server.

A tiny Llama recites what the family's models write.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import gguf_files
import pytest
import reciter
import transformers
import vocabularies as vocab
from api_support import chat, comparable, connect, streamed_chat
from conversations import turn
from tokenizer_support import Driver, sample

from server import Server

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not vocab.MODELS.is_dir(), reason="needs BRINCO_LLAMA_CPP")]


def tools(strict=False, **properties):
    properties = {"city": {"type": "string"}, "days": {"type": "integer"}} | properties
    parameters = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    function = {"name": "weather", "description": "The forecast.", "parameters": parameters}
    time = {"name": "time", "description": "The hour.", "parameters": {"type": "object", "properties": {}}}
    return [{"type": "function", "function": one} for one in (function | ({"strict": True} if strict else {}), time)]


QUESTION = turn("user", "Will it rain in Cologne on either of the next two days, or can I go out?")
TWO_QUESTIONS = turn("user", "What is the time in Cologne, and will it rain there on the next two days")
RESULT = "Dry at first and mostly mild, with a light wind from the west throughout"
ARGUMENTS = {"city": 'Köln "am" Rhein', "days": 2}
JSON = json.dumps(ARGUMENTS, ensure_ascii=False)
ANSWER = '{"rain": false}'
XML = (
    '<tool_call>\n<function=weather>\n<parameter=city>\nKöln "am" Rhein\n</parameter>\n'
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
)
XML_TIME = "<tool_call>\n<function=time>\n</function>\n</tool_call>"
HERMES = f'<tool_call>\n{{"name": "weather", "arguments": {JSON}}}\n</tool_call>'
GEMMA = '<|tool_call>call:weather{city:<|"|>Köln "am" Rhein<|"|>,days:2}<tool_call|>'
PYTHON = '<|tool_call_start|>[weather(city="Köln \\"am\\" Rhein", days=2)]<|tool_call_end|>'
MISTRAL = f"[TOOL_CALLS]weather[ARGS]{JSON}"


@dataclass
class Family:
    vocabulary: Callable
    template: str | None  # among llama.cpp's
    call: str  # the first reply, with the token that ends it
    answer: str  # the reply to the result
    variables: dict = field(default_factory=dict)
    in_history: str | None = None  # what the prompt must hold of a first reply that the template would drop
    two_calls: str | None = None  # of time and weather, in some families from within the reasoning


FAMILIES = {
    "gpt-oss": Family(
        vocab.gpt_oss,
        "openai-gpt-oss-120b",
        "<|channel|>analysis<|message|>Look it up.<|end|><|start|>assistant"
        f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{JSON}<|call|>",
        f"<|channel|>analysis<|message|>So no.<|end|><|start|>assistant<|channel|>final<|message|>{ANSWER}<|return|>",
        {"reasoning_effort": "high"},
    ),
    "gemma4": Family(
        vocab.gemma4,
        "google-gemma-4-31B-it",
        f"<|channel>thought\nLook it up.\n<channel|>{GEMMA}<|tool_response>",
        f"<|channel>thought\nSo no.<channel|>{ANSWER}<turn|>",
        {"enable_thinking": True},
        two_calls=f"<|channel>thought\nBoth.<|tool_call>call:time{{}}<tool_call|>{GEMMA}<|tool_response>",
    ),
    "ministral3": Family(
        vocab.tekken,
        "mistralai-Ministral-3-14B-Reasoning-2512",
        f"[THINK]Look it up.[/THINK]{MISTRAL}</s>",
        f"[THINK]So no.[/THINK]{ANSWER}</s>",
        in_history=f"[/INST][THINK]Look it up.[/THINK]{MISTRAL}</s>",
        two_calls=f"[THINK]Both.[TOOL_CALLS]time[ARGS]{{}}{MISTRAL}</s>",
    ),
    "devstral": Family(
        vocab.tekken,
        "unsloth-mistral-Devstral-Small-2507",
        f"{MISTRAL}</s>",
        f"{ANSWER}</s>",
        two_calls=f"[TOOL_CALLS]time[ARGS]{{}}{MISTRAL}</s>",
    ),
    "qwen3.5": Family(
        vocab.qwen3_5,
        "Qwen3.5-4B",
        f"Look it up.\n</think>\n\n{XML}<|im_end|>",
        f"So no.\n</think>\n\n{ANSWER}<|im_end|>",
        two_calls=f"Both.\n{XML_TIME}\n{XML}<|im_end|>",
    ),
    "qwen3-coder": Family(
        vocab.qwen3, "Qwen3-Coder", f"{XML}<|im_end|>", f"{ANSWER}<|im_end|>", two_calls=f"{XML_TIME}\n{XML}<|im_end|>"
    ),
    "qwen3": Family(
        vocab.qwen3,
        "Qwen-Qwen3-0.6B",
        f"<think>\nLook it up.\n</think>\n\n{HERMES}<|im_end|>",
        f"<think>\nSo no.\n</think>\n\n{ANSWER}<|im_end|>",
        {"enable_thinking": True},
        two_calls='<think>\nBoth.\n</think>\n\n<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call>\n'
        f"{HERMES}<|im_end|>",
    ),
    "lfm2": Family(
        vocab.lfm2,
        "LFM2-8B-A1B",
        f"{PYTHON}<|im_end|>",
        f"{ANSWER}<|im_end|>",
        in_history=PYTHON,
        two_calls=PYTHON.replace("[", "[time(), ") + "<|im_end|>",
    ),
    "lfm2.5": Family(
        vocab.lfm2,
        "LFM2.5-8B-A1B",
        "<think>Look it up.</think>"
        "<|tool_call_start|>[weather(city='Köln \"am\" Rhein', days=2)]<|tool_call_end|><|im_end|>",
        f"<think>So no.</think>{ANSWER}<|im_end|>",
    ),
    "granite": Family(
        vocab.granite,
        None,
        f'<|tool_call|>[{{"name": "weather", "arguments": {JSON}}}]<|end_of_text|>',
        f"{ANSWER}<|end_of_text|>",
        in_history='<|tool_call|>[{"name": "weather", "arguments": {"city":',
        two_calls='<|tool_call|>[{"name": "time", "arguments": {}}, '
        f'{{"name": "weather", "arguments": {JSON}}}]<|end_of_text|>',
    ),
}


def history(family, call_id="call_1"):
    """As transformers takes it."""
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    reasoning = dict.fromkeys(["reasoning_content", "thinking"], "Look it up.") if "Look" in family.call else {}
    return [QUESTION, turn("assistant", "", tool_calls=[call], **reasoning), turn("tool", RESULT, tool_call_id=call_id)]


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    family, folder = FAMILIES[request.param], tmp_path_factory.mktemp("family")
    words = family.vocabulary()
    if family.template:
        template = (vocab.MODELS / f"templates/{family.template}.jinja").read_text(encoding="utf-8")
    else:
        template = transformers.AutoTokenizer.from_pretrained(vocab.GRANITE).chat_template
    oracle = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words.tokenizer, bos_token=words.bos, eos_token=words.eos, chat_template=template
    )

    def prompt(messages):
        options = {"tools": tools(), "add_generation_prompt": True, "return_dict": False}
        return oracle.apply_chat_template(messages, **options, **family.variables)

    encode = partial(oracle.encode, add_special_tokens=False)
    dialogues = [(prompt([QUESTION]), encode(family.call)), (prompt(history(family)), encode(family.answer))]
    if family.two_calls:
        dialogues.append((prompt([TWO_QUESTIONS]), encode(family.two_calls)))
    weights = reciter.build(len(oracle), dialogues, eos_token_id=oracle.eos_token_id)
    weights.save_pretrained(folder)
    oracle.save_pretrained(folder)
    plain = gguf_files.from_model(weights)
    keys = {key: value for key, value in plain.keys.items() if not key.startswith("tokenizer.")}
    keys |= words.gguf_keys() | {"tokenizer.chat_template": template}
    if not words.keys:
        keys["tokenizer.ggml.add_bos_token"] = "bos_token" in template
    file = gguf_files.File("llama", keys, plain.tensors).write(folder / "weights.gguf")
    yield SimpleNamespace(
        family=family, words=words, prompt=prompt, replies=[reply for _, reply in dialogues], folder=folder, gguf=file
    )
    file.unlink()  # pytest would keep up to 100 MB of each
    (folder / "model.safetensors").unlink()


@pytest.fixture(scope="module", params=["folder", "gguf"])
def path(request, model):
    return getattr(model, request.param)


@pytest.fixture(scope="module")
def server(brinco, path):
    with Server(brinco, path) as running:
        yield running


def ask(server, model, messages, **fields):
    """The reply, checked to be the same when streamed."""
    fields = {"tools": tools(), "temperature": 0, "max_tokens": 100} | fields
    reply = chat(connect(server), messages, model.family.variables, **fields)
    if not fields["tools"][0]["function"].get("strict"):  # The client would parse these arguments itself.
        assert comparable(streamed_chat(connect(server), messages, model.family.variables, **fields)) == comparable(
            reply
        )
    return reply


def parts(reply):
    (choice,) = reply.choices
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]
    return getattr(choice.message, "reasoning_content", None), choice.message.content, calls, choice.finish_reason


def called(model, arguments=ARGUMENTS):
    return "Look it up." if "Look" in model.family.call else None, None, [("weather", arguments)], "tool_calls"


def answered(model, content=ANSWER):
    return "So no." if "So no" in model.family.answer else None, content, [], "stop"


def test_ids(build_dir, model, path):
    texts = sample(500)
    converted = model.words.as_converted if path == model.gguf else None
    Driver(build_dir / "tokenizer_driver").compare(path, converted or model.words.tokenizer, texts, special=False)
    if model.words.makers_encode:
        plain = [text for text in texts if "<" not in text]
        ours = model.words.tokenizer.encode_batch_fast(plain, add_special_tokens=False)
        assert [one.ids for one in ours] == [model.words.makers_encode(text) for text in plain]


def test_a_tool_loop(server, model):
    first = ask(server, model, [QUESTION])
    assert parts(first) == called(model)
    assert first.usage.completion_tokens == len(model.replies[0])
    message = first.choices[0].message
    messages = [QUESTION, message.to_dict(), turn("tool", RESULT, tool_call_id=message.tool_calls[0].id)]
    second = ask(server, model, messages)
    assert parts(second) == answered(model)
    assert second.usage.completion_tokens == len(model.replies[1])

    def prompt(messages):
        return server.answer("/tokenize", {"messages": messages, "tools": tools()} | model.family.variables)["tokens"]

    assert prompt([QUESTION]) == model.prompt([QUESTION])
    if model.family.in_history:
        assert model.family.in_history in model.words.tokenizer.decode(prompt(messages), skip_special_tokens=False)
    else:
        assert prompt(messages) == model.prompt(history(model.family, message.tool_calls[0].id))


def test_two_calls(server, model):
    if not model.family.two_calls:
        pytest.skip("no reply with two calls is recited")
    reasoning = "Both." if "Both." in model.family.two_calls else None
    calls = [("time", {}), ("weather", ARGUMENTS)]
    for fields in ({}, {"tool_choice": "required"}, {"tools": tools(strict=True)}):
        assert parts(ask(server, model, [TWO_QUESTIONS], **fields)) == (reasoning, None, calls, "tool_calls")
    first = ask(server, model, [TWO_QUESTIONS], parallel_tool_calls=False)
    assert parts(first) == (reasoning, None, calls[:1], "tool_calls")


def test_a_call_that_is_cut_off_loses_nothing(server, model):
    reply, decode = model.replies[0], model.words.tokenizer.decode
    size = next(size for size in range(len(reply)) if "Rhein" in decode(reply[:size]))
    fields = {"tools": tools(), "temperature": 0, "max_tokens": size}
    reasoning, content, *rest = parts(chat(connect(server), [QUESTION], model.family.variables, **fields))
    assert (reasoning, *rest) == (called(model)[0], [], "length")
    assert "weather" in content and "Köln" in content and content.endswith(" Rhein")
    (streamed,) = streamed_chat(connect(server), [QUESTION], model.family.variables, **fields).choices
    (call,) = streamed.message.tool_calls
    assert (streamed.finish_reason, call.function.name) == ("length", "weather")
    assert json.loads(call.function.arguments + '"}') == {"city": ARGUMENTS["city"]}


def test_constrained_calls_keep_the_models_own_form(server, model):
    assert parts(ask(server, model, [QUESTION], tool_choice="required")) == called(model)
    assert parts(ask(server, model, [QUESTION], tools=tools(strict=True))) == called(model)
    assert parts(ask(server, model, [QUESTION], response_format={"type": "json_object"})) == called(model)


def test_constrained_arguments_meet_the_schema(server, model):
    other = {"city": {"const": "Oslo"}, "days": {"const": 7}}
    named = {"type": "function", "function": {"name": "weather"}}
    expected = called(model, {"city": "Oslo", "days": 7})
    assert parts(ask(server, model, [QUESTION], tools=tools(**other), tool_choice=named)) == expected
    assert parts(ask(server, model, [QUESTION], tools=tools(True, **other), parallel_tool_calls=False)) == expected


def test_a_schema_applies_after_the_reasoning(server, model):
    schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"const": {"rain": True}}}}
    reasoning, content, *rest = parts(ask(server, model, history(model.family), response_format=schema))
    assert (reasoning, json.loads(content), *rest) == answered(model, {"rain": True})


def test_text_that_a_stop_string_holds_back_stays_before_its_marker(server, model):
    stops = ["Rhein is wide", "json is", "thoughts", "weather is"]
    assert parts(ask(server, model, [QUESTION], stop=stops)) == called(model)


def test_the_command_line_shows_the_markers_of_reasoning(brinco, model):
    line = {"messages": history(model.family), "tools": tools(), "chat_template_kwargs": model.family.variables}
    text = brinco.run("generate", "-m", model.folder, "--prompts", "-", "-n", 100, stdin=json.dumps(line)).stdout
    written = model.words.tokenizer.decode(model.replies[1][:-1], skip_special_tokens=False)
    assert text == written.replace("<|start|>assistant<|channel|>final<|message|>", "") + "\n"
