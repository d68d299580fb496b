"""What the tests of the server's API share."""

import warnings

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

HELLO = [{"role": "user", "content": "The hare ran"}]
GUESSING = ("-d", "self", "--draft-tokens", 3)  # so that guesses do not depend on timing
PLAIN = {"speculation": False}


def connect(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0)


def chat(client, messages=HELLO, extra=None, **fields):
    return client.chat.completions.create(model="any", messages=messages, extra_body=extra, **fields)


def complete(client, prompt="The hare ran", extra=None, **fields):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # as the client deems this route
        return client.completions.create(model="any", prompt=prompt, extra_body=extra, **fields)


def streamed_chat(client, messages=HELLO, extra=None, **fields):
    """The reply as the client itself puts it together from a stream."""
    state = ChatCompletionStreamState()
    for chunk in chat(client, messages, extra, stream=True, stream_options={"include_usage": True}, **fields):
        type(chunk).model_validate(chunk.to_dict())
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def comparable(reply):
    """What must not depend on streaming or speculation."""
    choices = [
        {
            "content": choice.message.content or "",
            "reasoning": getattr(choice.message, "reasoning_content", ""),
            "calls": [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or []],
            "logprobs": choice.logprobs and [entry.to_dict() for entry in choice.logprobs.content],
            "finish": choice.finish_reason,
        }
        for choice in reply.choices
    ]
    return choices, reply.usage.prompt_tokens, reply.usage.completion_tokens


def checked_chat(client, messages=HELLO, extra=None, **fields):
    """A chat reply, checked to be valid for the client's types, and the same when streamed and when plain."""
    reply = chat(client, messages, extra, **fields)
    type(reply).model_validate(reply.to_dict())
    plain = chat(client, messages, (extra or {}) | PLAIN, **fields)
    assert plain.timings["draft_n"] == 0
    assert comparable(plain) == comparable(reply)
    assert comparable(streamed_chat(client, messages, extra, **fields)) == comparable(reply)
    return reply
