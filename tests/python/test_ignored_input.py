"""Input that changes the output in other engines takes effect or is refused by name, in every front end."""

import json
import shutil
import subprocess

import pytest
import tiny_models as tm
from brinco import Engine
from test_model_settings import save_with_tokens

from server import CHAT, COMPLETIONS

MESSAGES = [{"role": "user", "content": "The hare ran"}]
YES = {"enum": ["yes"]}
WRAPPER = {"name": "p", "strict": True, "schema": YES}


@pytest.fixture(scope="module")
def model(roomy, tmp_path_factory):
    """Its template shows the variables for thinking."""
    folder = shutil.copytree(roomy, tmp_path_factory.mktemp("thinking"), dirs_exist_ok=True)
    (folder / "chat_template.jinja").write_text("{{ enable_thinking }}/{{ reasoning_effort }}")
    return folder


@pytest.fixture(scope="module")
def server(serve_for_module, model):
    return serve_for_module(model, "--ctx", 256, "-t", 1)


def as_lines(cases):
    return "\n".join(json.dumps({"messages": MESSAGES} | fields) for fields in cases)


def content(server, fields):
    return server.answer(CHAT, {"messages": MESSAGES, "max_tokens": 30} | fields)["choices"][0]["message"]["content"]


def test_every_spelling_of_a_constraint_is_honoured(brinco, model, server):
    cases = [
        ({"json_schema": WRAPPER}, '"yes"'),
        ({"json_schema": {"type": "json_schema", "json_schema": WRAPPER}}, '"yes"'),
        ({"guided_json": json.dumps(WRAPPER)}, '"yes"'),
        ({"response_format": {"type": "json_schema", "json_schema": WRAPPER}}, '"yes"'),
        ({"structured_outputs": {"json": YES, "regex": None}}, '"yes"'),
        ({"json_schema": {"const": 1, "schema": YES}}, "1"),  # a schema, with a keyword that means nothing
        ({"json_schema": {"type": "function", "function": {"name": "f", "parameters": YES}}}, '"yes"'),
        ({"format": YES}, '"yes"'),
        ({"guided_choice": ['say "é"']}, 'say "é"'),
        ({"structured_outputs": {"choice": ["yes"]}}, "yes"),
    ]
    lines = as_lines(fields for fields, _ in cases)
    results = brinco.lines("generate", "-m", model, "--ctx", 256, "-n", 30, "--prompts", "-", stdin=lines)
    for (fields, expected), result in zip(cases, results, strict=True):
        assert (content(server, fields).strip(), result["text"].strip()) == (expected, expected), fields
    any_object = {"structured_outputs": {"json_object": True}, "logit_bias": {tm.tokenizer().vocab["}"]: 100}}
    assert json.loads(content(server, any_object)) == {}
    (result,) = brinco.lines("generate", "-m", model, "--ctx", 256, "-p", "a", "-j", json.dumps(WRAPPER))
    assert result["text"].strip() == '"yes"'
    with Engine(model, context=256, threads=1) as engine:
        assert engine.generate("a", json_schema=WRAPPER).text.strip() == '"yes"'
        assert {engine.generate("a", guided_choice=["a b", "c"], temperature=9, seed=n).text for n in range(20)} == {
            "a b",
            "c",
        }


def test_every_spelling_of_thinking_reaches_the_template(brinco, model, server):
    cases = [
        ({}, "/"),
        ({"enable_thinking": False}, "False/"),
        ({"enable_thinking": True}, "True/"),
        ({"reasoning": {"effort": "none"}}, "False/none"),
        ({"reasoning": {"enabled": False}}, "False/"),
        ({"reasoning_effort": "none"}, "False/none"),
        ({"reasoning_effort": "low"}, "True/low"),
        ({"thinking": {"type": "disabled"}}, "False/"),
        ({"thinking": {"type": "adaptive"}}, "/"),
        ({"thinking": False}, "False/"),
        ({"reasoning": "off"}, "False/"),
        ({"reasoning": {"max_tokens": 2000}}, "True/"),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, "True/"),
        ({"think": False}, "False/"),
        ({"think": "high"}, "True/high"),
        ({"reasoning": "A column of a data set."}, "/"),
        ({"enable_thinking": False, "reasoning_effort": "low"}, "False/low"),
        ({"enable_thinking": False, "chat_template_kwargs": {"enable_thinking": True}}, "True/"),
    ]
    lines = as_lines(fields for fields, _ in cases)
    results = brinco.lines("tokenize", "-m", model, "--prompts", "-", "--rendered", stdin=lines)
    for (fields, expected), result in zip(cases, results, strict=True):
        assert result["text"] == expected, fields
        assert server.answer("/tokenize", {"messages": MESSAGES} | fields)["tokens"] == result["tokens"], fields


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"grammar": "root"}, "grammar"),
        ({"system": "Be brief."}, "system"),
        ({"options": {"mirostat": 2}}, "options.mirostat"),
        ({"options": {"num_predict": "9"}}, "options.num_predict"),
        ({"structured_outputs": {"choice": [""]}}, "structured_outputs.choice"),
        ({"min_keep": 2}, "min_keep"),
        ({"reasoning_budget_tokens": 0}, "reasoning_budget_tokens"),
        ({"preserved_tokens": ["<s>"]}, "preserved_tokens"),
        ({"repetition_detection": {"min_count": 3}}, "repetition_detection"),
        ({"structured_outputs": {"regex": "a+"}}, "structured_outputs.regex"),
        ({"structured_outputs": "json"}, "structured_outputs"),
        ({"enable_thinking": "false"}, "enable_thinking"),
        ({"reasoning": {"effort": 0}}, "reasoning.effort"),
        ({"thinking": {"type": "off"}}, "thinking.type"),
        ({"guided_choice": ["a", ""]}, "guided_choice"),
        ({"guided_choice": ["a"], "json_schema": YES}, "guided_choice"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(brinco, model, server, fields, name):
    assert server.post(CHAT, {"messages": MESSAGES} | fields).error(400)["param"] == name
    error = brinco.error("generate", "-m", model, "--ctx", 256, "--prompts", "-", stdin=as_lines([fields]))
    assert f"line 1: {name}: " in error


def test_neutral_and_unknown_fields_are_ignored(server):
    ignored = {"min_keep": 0, "reasoning_budget_tokens": -1, "n_cmpl": 1, "structured_outputs": {}, "agent": [1]}
    assert content(server, ignored | {"seed": 1}) == content(server, {"seed": 1})
    assert server.post(CHAT, {"messages": MESSAGES, "n_cmpl": 2}).error(400)["param"] == "n_cmpl"


def test_a_line_means_what_the_same_body_means(brinco, model, server):
    base = {"temperature": 1, "seed": 1, "ignore_eos": True}
    cases = [
        {"max_completion_tokens": 5, "top_k": -1, "seed": -7, "stop": [""], "speculation": "auto"},
        {"max_tokens": 5, "top_p": 0, "prediction": {"type": "content", "content": "a"}},
        {"options": {"num_predict": 5, "top_k": 1, "num_ctx": 64}},
        {"n_predict": 5, "options": {"num_predict": 9}},
    ]
    lines = as_lines(base | fields for fields in cases)
    results = brinco.lines("generate", "-m", model, "--ctx", 256, "--prompts", "-", stdin=lines)
    for fields, result in zip(cases, results, strict=True):
        reply = server.answer(CHAT, {"messages": MESSAGES, "token_details": True} | base | fields)
        assert [token["id"] for token in reply["choices"][0]["token_details"]] == result["tokens"], fields
        assert len(result["tokens"]) == 5
    assert results[1]["tokens"] == results[2]["tokens"] != results[3]["tokens"]


def test_what_a_command_cannot_take_from_a_line_is_named(brinco, tiny):
    for field in ({"n": 2}, {"suffix": "a"}, {"echo": True}, {"top_logprobs": 2}, {"add_special_tokens": False}):
        error = brinco.error("generate", "-m", "/absent", "--prompts", "-", stdin=as_lines([field]))
        assert f"line 1: {next(iter(field))}: this is not supported" in error
    done = brinco.run("check", "-m", "/absent", "--prompts", "-", stdin=as_lines([{}, {"top_k": 1}]), status=1)
    assert "line 2: top_k is ignored" in done.stderr


def test_a_line_replaces_a_default_constraint_of_the_other_kind(brinco, tiny):
    def text(flags, fields):
        return brinco.lines("generate", "-m", tiny, "--prompts", "-", *flags, stdin=as_lines([fields]))[0]["text"]

    assert text(["-j", json.dumps(YES)], {"guided_choice": ["no"]}) == "no"
    assert text(["--guided-choice", "no"], {"json_schema": YES}).strip() == '"yes"'


def test_a_choice_that_begins_another_can_end_under_ignore_eos(server):
    fields = {"guided_choice": ["no", "none"], "ignore_eos": True}
    assert content(server, fields | {"logit_bias": {tm.EOS: 100, tm.tokenizer().vocab["n"]: 50}}) == "no"


@pytest.mark.parametrize("fields", [{"continue_final_message": True}, {"add_generation_prompt": False}])
def test_a_line_may_say_how_the_prompt_ends(brinco, tiny, fields):
    messages = [*MESSAGES, {"role": "assistant", "content": "It"}]
    expected = tm.tokenizer().apply_chat_template(messages, **fields)["input_ids"]
    flags, line = ["-m", tiny, "--prompts", "-"], json.dumps({"messages": messages} | fields)
    assert brinco.lines("tokenize", *flags, stdin=line)[0]["tokens"] == expected
    assert brinco.lines("generate", *flags, "-n", 1, stdin=line)[0]["prompt_tokens"] == expected


def test_a_reasoning_object_may_leave_the_reasoning_out(serve, tmp_path):
    folder, _ = save_with_tokens(tmp_path / "model", ["<think>", "</think>"], ["<think>", "x", "</think>", "y"], False)
    server = serve(folder, "-t", 1, "--temperature", 0)
    for exclude, expected in ((False, "x"), (True, None)):
        (choice,) = server.answer(CHAT, {"messages": MESSAGES, "reasoning": {"exclude": exclude}})["choices"]
        assert (choice["message"].get("reasoning_content"), choice["message"]["content"]) == (expected, "y")
    fields = {"enable_thinking": True, "guided_choice": ["no"]}
    (choice,) = server.answer(CHAT, {"messages": MESSAGES} | fields)["choices"]
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("x", "no")


def test_columns_of_a_data_set_do_not_stop_a_run(brinco, tiny):
    def run(*words, **columns):
        line = json.dumps({"prompt": "a"} | columns)
        return brinco.run(*words, "-m", tiny, "-n", 4, "--raw", "--prompts", "-", stdin=line)

    expected = run("generate").stdout
    for columns in ({"prediction": 1}, {"thinking": {"steps": []}}, {"reasoning": "none"}, {"thinking": False}):
        assert run("generate", **columns).stdout == expected, columns
    assert "line 1: n: " in run("check", n=5).stderr


def test_piped_text_is_named_or_joined(brinco, tiny):
    advice = "-p QUESTION -f -"
    question = ["generate", "-m", tiny, "-n", 1, "-p", "Why?"]
    assert advice in brinco.run(*question, stdin="text").stderr
    assert advice not in brinco.run(*question, stdin="").stderr
    joined = brinco.lines("tokenize", "-m", tiny, "--raw", "--rendered", "-p", "Why?", "-f", "-", stdin="text")
    assert joined[0]["text"] == "Why?\n\ntext"


def test_a_prompt_flag_leaves_standard_input_for_the_script(build_dir, tiny):
    script = '"$0" generate -m "$1" -n 1 -p a >/dev/null; cat'
    done = subprocess.run(["sh", "-c", script, build_dir / "brinco", tiny], input=b"next", capture_output=True)
    assert done.stdout == b"next"


def test_a_second_bos_gets_a_notice(brinco, tiny, server):
    for prompt, expected in ((tm.tokenizer().bos_token + "a", True), ("a", False)):
        timings = server.answer(COMPLETIONS, {"prompt": prompt, "max_tokens": 1})["timings"]
        assert ("BOS" in timings.get("fallback", "")) == expected
        assert ("BOS" in brinco.run("generate", "-m", tiny, "-n", 1, "--raw", "-p", prompt).stderr) == expected


def test_a_stop_string_may_spell_a_special_token(server):
    fields = {"messages": MESSAGES, "max_tokens": 5, "logit_bias": {tm.tokenizer().bos_token_id: 100}}
    assert server.answer(CHAT, fields)["usage"]["completion_tokens"] == 5
    reply = server.answer(CHAT, fields | {"stop": [tm.tokenizer().bos_token]})
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("stop", 1)


def test_a_logit_bias_may_be_long_but_may_not_ban_every_token(brinco, serve, tmp_path):
    model = tm.save(tmp_path, tm.build(vocab_size=4200))
    bias = {token: -1000 for token in range(4200) if token != 70}
    line = as_lines([{"logit_bias": bias}])
    assert brinco.lines("generate", "-m", model, "-n", 1, "--prompts", "-", stdin=line)[0]["tokens"] == [70]
    with Engine(model, threads=1) as engine:
        assert list(engine.generate("a", max_tokens=1, logit_bias=bias).tokens) == [70]
    server = serve(model, "-t", 1)
    call = {"messages": MESSAGES, "max_tokens": 1, "token_details": True}
    reply = server.answer(CHAT, call | {"logit_bias": {token: False for token in range(4200) if token != 70}})
    assert reply["choices"][0]["token_details"][0]["id"] == 70
    error = server.post(CHAT, call | {"logit_bias": dict.fromkeys(range(4200), False)}).error(400)
    assert error["param"] == "logit_bias"
