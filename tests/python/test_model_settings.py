"""Settings in a model's files that are easy to refuse or to overlook, and the options that make up for missing ones."""

import json

import pytest
import tiny_models as tm
import torch
from api_support import connect
from brinco import Engine
from gguf_files import byte_level_keys, from_model
from mock_hub import MockHub
from test_gguf import PROMPT, SCALED, SCORED, rope
from transformers import AutoTokenizer

GREEDY = ["--kv", "f32", "--ignore-eos", "-n", 24, "-t", 1]
MESSAGES = [{"role": "user", "content": "Hi"}]


def notices(brinco, model):
    return brinco.run("generate", "-m", model, "-p", "a", "-n", 1, "-t", 1, "--json").stderr


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("generation_config.json", {"repetition_penalty": 1.7}),
        ("generation_config.json", {"do_sample": True, "top_p": 0, "temperature": 5.0}),
        ("config.json", {"repetition_penalty": 1.7}),
    ],
)
def test_generation_settings_give_transformers_ids(brinco, tiny_copy, file, settings):
    if file == "config.json":
        (tiny_copy / "generation_config.json").unlink()
    tm.edit_json(tiny_copy / file, **settings)
    expected = tm.oracle(tiny_copy).generate(torch.tensor([PROMPT]), max_new_tokens=24, eos_token_id=-1, pad_token_id=0)
    tokens = brinco.generate(tiny_copy, PROMPT, *GREEDY)["tokens"]
    assert tokens == expected[0, len(PROMPT) :].tolist()
    other = ["--top-p", 1, "--seed", 1] if "top_p" in settings else ["--repetition-penalty", 1]
    assert tokens != brinco.generate(tiny_copy, PROMPT, *GREEDY, *other)["tokens"]


def test_other_generation_settings_are_named(brinco, tiny_copy):
    file = tiny_copy / "generation_config.json"
    tm.edit_json(file, num_beams=1, typical_p=0.5, bad_words_ids=None, suppress_tokens=[], max_length=20)
    assert "not applied" not in notices(brinco, tiny_copy)
    tm.edit_json(file, num_beams=4, no_repeat_ngram_size=3, bad_words_ids=[[5, 6]], do_sample=True)
    names = "num_beams, no_repeat_ngram_size, bad_words_ids, typical_p"
    assert f"generation_config.json: these settings are not applied: {names}\n" in notices(brinco, tiny_copy)


def test_suppressed_tokens_are_never_written(brinco, tiny_copy, tmp_path):
    model = tm.oracle(tiny_copy)
    banned = brinco.generate(tiny_copy, PROMPT, *GREEDY)["tokens"]
    expected = tm.greedy(model, PROMPT, len(banned), suppress_tokens=banned)
    tm.edit_json(tiny_copy / "generation_config.json", suppress_tokens=[*banned, 10**6])
    file = from_model(model).changed({"tokenizer.ggml.suppress_tokens": banned}).write(tmp_path / "a.gguf")
    assert [brinco.generate(path, PROMPT, *GREEDY)["tokens"] for path in (tiny_copy, file)] == [expected] * 2
    lifted = [word for token in set(banned) for word in ["--logit-bias", f"{token}=0"]]
    assert brinco.generate(tiny_copy, PROMPT, *GREEDY, *lifted)["tokens"] == banned


def test_dynamic_rope_keeps_to_the_original_context(brinco, tmp_path):
    folder = tm.save(tmp_path, tm.build(**rope("dynamic", factor=4.0)))
    assert tm.errors(tm.oracle(folder), brinco.generate(folder, tm.random_ids(250), *SCORED)).max() < tm.TOLERANCE
    assert "more than the model's context of 256" in brinco.error("inspect", folder, "--ctx", 257, status=2)


def test_yarn_attention_factors(brinco, tmp_path):
    """DeepSeek-R1-0528-Qwen3-8B has this attn_factor, which the converter stores as yarn_attn_factor."""

    def error(model, path):
        return tm.errors(model, brinco.generate(path, PROMPT, *SCORED)).max()

    folder = tm.save(tmp_path / "folder", tm.build("qwen3", **rope("yarn", **SCALED, attn_factor=0.8782488562869419)))
    model = tm.oracle(folder)
    assert error(model, folder) < tm.TOLERANCE
    assert "rope_parameters.attn_factor is ignored, as it is by transformers" in notices(brinco, folder)

    # llama.cpp reads this key only for Grok, in src/models/grok.cpp.
    path = from_model(model).changed({".rope.scaling.yarn_attn_factor": 0.87824886}).write(tmp_path / "a.gguf")
    assert error(model, path) < tm.TOLERANCE
    assert "qwen3.rope.scaling.yarn_attn_factor is ignored, as it is by llama.cpp" in notices(brinco, path)


def test_a_given_template_replaces_a_missing_or_broken_one(brinco, tiny_copy, tmp_path):
    source = "{{ bos_token }}{% for m in messages %}\n[{{ m.role }}] {{ m.content }}{{ eos_token }}\n{% endfor %}é"
    expected = tm.tokenizer().apply_chat_template(MESSAGES, chat_template=source)["input_ids"]
    file = tmp_path / "given.jinja"
    file.write_bytes(("\ufeff" + source.replace("\n", "\r\n") + "\r\n").encode())
    gguf = from_model(tm.build()).changed({"tokenizer.chat_template": "chatml"}).write(tmp_path / "a.gguf")
    (tiny_copy / "chat_template.jinja").unlink()
    for broken in [None, "{% if %}", 7]:
        tm.edit_json(tiny_copy / "tokenizer_config.json", chat_template=broken)
        assert brinco.lines("tokenize", "-m", tiny_copy, "-p", "Hi", "--chat-template", file)[0]["tokens"] == expected
    for model, flag in [(tiny_copy, "--chat-template"), (gguf, "--chat-template-file")]:
        assert brinco.generate(model, "Hi", flag, file, "-n", 1, "-t", 1)["prompt_tokens"] == expected
    with Engine(tiny_copy, chat_template=file, threads=1) as engine:
        assert list(engine.chat(MESSAGES, max_tokens=1).prompt_tokens) == expected


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        (b"", "not a Jinja chat template"),
        (b"{{ messages }}\n{% if %}", "2"),
        (tm.TEMPLATE.encode("utf-16"), "not UTF-8"),
        (json.dumps({"chat_template": "{{ messages }}"}).encode(), "this is JSON"),
    ],
)
def test_a_bad_template_file_is_refused_before_the_model_is_opened(brinco, tmp_path, content, reason):
    file = tmp_path / "given.jinja"
    if content is not None:
        file.write_bytes(content)
    error = brinco.error("generate", "-m", tmp_path / "absent", "-p", "Hi", "--chat-template", file)
    assert reason in error.split("given.jinja")[1]


def save_with_tokens(folder, added, script, special=True, template=None):
    """A model that recites `script`, whose tokenizer has the `added` tokens, as a folder and as a GGUF file."""
    tm.tokenizer().save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(added, special_tokens=special)
    tokenizer.chat_template = template or tm.TEMPLATE
    tm.save_reciting(folder, tokenizer.convert_tokens_to_ids(script), vocab_size=len(tokenizer))
    tokenizer.save_pretrained(folder)
    keys = byte_level_keys(tokenizer.backend_tokenizer, "gpt-2") | {"tokenizer.chat_template": tokenizer.chat_template}
    return folder, from_model(tm.oracle(folder)).changed(keys).write(folder.with_suffix(".gguf"))


@pytest.mark.parametrize(
    ("end", "special", "turn"),
    [
        ("<|im_end|>", True, "{{ m.role }}\n{{ m.content }}<|im_end|>\n"),
        ("<|im_end|>", False, "{{ m.role }}\n{{ m.content }}<|im_end|>\n"),
        ("<|done|>", True, "{{ m.role }}\n{{ m.content }} \n<|done|>"),
        ("<|user|>", True, "<|{{ m.role }}|>\n{{ m.content }}"),
    ],
)
def test_a_reply_ends_where_the_template_ends_a_turn(brinco, tmp_path, end, special, turn):
    template = "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}:{% endif %}"
    for model in save_with_tokens(tmp_path / "model", [end, "<|other|>"], ["x", end, "y"], special, template):
        result = brinco.generate(model, "Hi", "-t", 1)
        assert (result["text"], result["finish_reason"]) == ("x", "stop")
        assert brinco.lines("inspect", model)[0]["eos"] == [tm.EOS, tm.VOCAB]


@pytest.mark.parametrize("special", [True, False])
def test_infill_ends_at_the_next_file(serve, tmp_path, special):
    added = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
    for model in save_with_tokens(tmp_path / "model", added, ["x", "<|file_sep|>", "y"], special):
        with connect(serve(model, "-t", 1)) as client:
            for fields in [{"prompt": "<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"}, {"prompt": "a", "suffix": ""}]:
                (choice,) = client.completions.create(model="any", temperature=0, **fields).choices
                assert (choice.text, choice.finish_reason) == ("x", "stop")


@pytest.fixture
def auto_draft(tmp_path, monkeypatch):
    """A target whose draft "auto" is distilgpt2, and a mock hub that has a tiny model of that name."""
    sizes = {"vocab_size": 50257, "n_layer": 1, "n_head": 4, "n_inner": 8}
    target = tm.save(tmp_path / "target", tm.build("gpt2", **sizes, n_embd=1024).half())
    draft = tm.save(tmp_path / "draft", tm.build("gpt2", **sizes, n_embd=32))
    hub = MockHub("distilbert/distilgpt2")
    hub.publish({file.name: file.read_bytes() for file in draft.iterdir()})
    for name, value in {"ENDPOINT": hub.endpoint, "HUB_CACHE": tmp_path / "cache", "HUB_OFFLINE": 0}.items():
        monkeypatch.setenv(f"HF_{name}", str(value))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    yield target, hub
    hub.close()


def test_auto_draft_when_gated_and_when_open(brinco, serve, auto_draft):
    target, hub = auto_draft
    flags = ["generate", "-m", target, "-p", "Hi", "-n", 2, "-t", 1]
    hub.intercept = lambda request: (401, {"X-Error-Code": "GatedRepo"})
    alone = brinco.run(*flags, "-d", "auto")
    assert "lookup alone: distilbert/distilgpt2: this model is gated" in alone.stderr
    assert alone.stdout == brinco.run(*flags).stdout
    assert "gated" in brinco.error(*flags, "-d", hub.name)

    hub.intercept = lambda request: None
    server = serve(target, "-d", "auto", "-t", 1)
    assert server.get("/v1/models").json()["data"][0]["meta"]["draft"] == hub.name
    assert f'draft="{hub.name}"' in server.get("/metrics").text
    assumptions = ["--acceptance", 0.5, "--bandwidth", 1, "--compute", 1, "--prompts", "-"]
    (planned,) = brinco.lines("plan", "-m", target, "-d", "auto", "-n", 4, "--no-copies", *assumptions, stdin="Hi")
    assert f'"{hub.name}"' in json.dumps(planned) and '"auto"' not in json.dumps(planned)


def test_a_wait_for_the_hub_is_announced(brinco, auto_draft):
    target, hub = auto_draft
    for command in (["pull", hub.name], ["generate", "-m", target, "-d", hub.name, "-p", "Hi", "-n", 1, "-t", 1]):
        refusals = [(429, {"Retry-After": 0})]
        hub.intercept = lambda request, refusals=refusals: refusals.pop() if refusals else None
        fresh_cache = {"HF_HUB_CACHE": str(target.parent / command[0])}
        assert "HTTP 429); waiting 1 s\n" in brinco.run(*command, env=fresh_cache).stderr
