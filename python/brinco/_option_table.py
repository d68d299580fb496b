"""Generated from src/options/table.cpp by scripts/generate_options.py. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class Options(TypedDict, total=False):
    """The keyword arguments of a request. None stands for the default.

    max_tokens: The most tokens in the reply. Default: the rest of the context.
    stop: End the reply before any of these strings.
    stop_token_ids: End the reply at any of these tokens, even when EOS is ignored.
    ignore_eos: Continue past the model's EOS token.
    json_schema: Reply in JSON that meets this schema.
    guided_choice: Reply with exactly one of these texts, in place of a schema.
    json_after: Apply the schema only after the reply has written this text. Default: after the reasoning, if any.
    tool_choice: Whether the model may call tools (auto), may not (none), or must (required, or a named function).
    parallel_tool_calls: Allow more than one tool call in a reply. Default: true.
    logit_bias: Add a value to a token's logit.
    repetition_penalty: Above 1, discourage the tokens of the prompt and the reply.
    presence_penalty: Subtract this from the logit of each token that is in the reply.
    frequency_penalty: Subtract this from a token's logit for each time it is in the reply.
    temperature: Divide the logits by this; 0 is greedy.
    top_k: Keep this many of the likeliest tokens; 0 keeps all.
    top_p: Keep the likeliest tokens whose probabilities add up to this. Above 0 and at most 1.
    min_p: Keep tokens whose probability is at least this share of the highest. From 0 to 1.
    seed: The same seed gives the same text. Default: random.
    speculation: Whether to speculate where it saves time. Default: enabled.
    drafters: Use only these drafters, out of model, head, lookup and schema.
    draft_tokens: Draft a fixed chain of this many tokens; 0 lets the controller choose. From 0 to 63.
    accept: The acceptance rule: coupled keeps plain decoding's text, rejection only its distribution. Default: coupled.
    prediction: Text that the reply is expected to resemble, as a source of guesses.
    logprobs: Report each token's logprob, and this many of the likeliest alternatives. From 0 to 1024.
    prompt_logprobs: Report the logprobs of the prompt's tokens after the first.
    cache_salt: Share cached prefixes and remembered replies only with requests that have the same salt.
    tools: The tools that the model may call, in OpenAI's shape.
    chat_template_kwargs: Variables for the chat template.
    """

    max_tokens: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    ignore_eos: bool | None
    json_schema: Mapping[str, Any] | str | type | None
    guided_choice: str | Sequence[str] | None
    json_after: str | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    logit_bias: Mapping[int, float] | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None
    speculation: bool | None
    drafters: str | Sequence[str] | None
    draft_tokens: int | None
    accept: Literal["coupled", "rejection"] | None
    prediction: str | None
    logprobs: int | None
    prompt_logprobs: bool | None
    cache_salt: str | None
    tools: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None


OPTION_TYPES = {
    "max_tokens": "int",
    "stop": "texts",
    "stop_token_ids": "tokens",
    "ignore_eos": "bool",
    "json_schema": "schema",
    "guided_choice": "texts",
    "json_after": "text",
    "tool_choice": "tool_choice",
    "parallel_tool_calls": "bool",
    "logit_bias": "biases",
    "repetition_penalty": "float",
    "presence_penalty": "float",
    "frequency_penalty": "float",
    "temperature": "float",
    "top_k": "int",
    "top_p": "float",
    "min_p": "float",
    "seed": "seed",
    "speculation": "bool",
    "drafters": "texts",
    "draft_tokens": "int",
    "accept": "accept",
    "prediction": "text",
    "logprobs": "int",
    "prompt_logprobs": "bool",
    "cache_salt": "text",
}

# The options that a Ray deployment may set for all its requests.
DEPLOYMENT_DEFAULTS = (
    "max_tokens",
    "stop",
    "stop_token_ids",
    "ignore_eos",
    "logit_bias",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "seed",
    "speculation",
    "drafters",
    "draft_tokens",
)
