"""Runs each command and route so that it prints as many of its JSON fields as it can, and takes the digests."""

import json
import re
import shlex
import shutil
import subprocess

from release_support import json_fields, metric_fields

from server import CHAT, COMPLETIONS, Server

HELLO = [{"role": "user", "content": "The hare ran"}]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]
# Only a model from the hub gives these fields. The 360M is the smallest one that has a known draft.
PULL, INSPECT = "pull HuggingFaceTB/SmolLM2-135M-Instruct", "inspect HuggingFaceTB/SmolLM2-360M-Instruct"
FIXED_CHAIN = ["-d", "self", "--draft-tokens", 3]  # so that guesses do not depend on timing


def with_short_context(model, folder):
    """A copy that, as a draft, gives long prompts a `fallback`."""
    import tiny_models

    shutil.copytree(model, folder, dirs_exist_ok=True)
    tiny_models.edit_json(folder / "config.json", max_position_embeddings=32)
    return folder


def command_fields(brinco, model, folder):
    """The fields of each command's --json output. `model` is the tiny one."""
    import tiny_models

    prompts = folder / "prompts.jsonl"
    prompts.write_text("".join(json.dumps({"prompt": text, "category": "a"}) + "\n" for text in ("The hare", "A sun")))
    other_tokenizer = tiny_models.save(folder / "other", text=tiny_models.TEXT[::-1])
    short_context = with_short_context(model, folder / "short")

    engine = ["-m", model, "-t", 1]
    workload = [*engine, "--prompts", prompts, "-n", 12, "--ignore-eos"]
    logprobs = ["--logprobs", 2, "--prompt-logprobs"]
    outgrown_draft = ["-d", short_context, "--draft-tokens", 3]
    goal = ["--rate", 1, "--latency", 100, "--memory", "4GB"]
    runs = {
        "generate": ["generate", *workload, *FIXED_CHAIN, *logprobs],
        "generate with a fallback": [
            "generate",
            *engine,
            *outgrown_draft,
            "-p",
            tiny_models.TEXT,
            "-n",
            8,
            "--ignore-eos",
        ],
        "chat": ["chat", *engine, "-n", 4, "--ignore-eos", *logprobs],
        "tokenize": ["tokenize", "-m", model, "--prompts", prompts, "--rendered"],
        "inspect": ["inspect", model, "-d", short_context],
        "inspect with another tokenizer": ["inspect", model, "-d", other_tokenizer],
        "check": ["check", *engine, "-d", "self", "-n", 8],
        "check with skipped runs": ["check", *engine, "--raw", "-p", "The", "-n", 4],
        "bench": ["bench", *workload, *FIXED_CHAIN],
        "bench --curve": ["bench", *engine, "--curve", "--depth", 8, "--rounds", 1],
        "bench --replay": ["bench", *workload, "-d", "self", "--replay"],
        "plan": ["plan", *workload, "-d", "self", "-d", folder / "absent", *goal],
        "plan --acceptance": ["plan", *workload, "-d", model, "--acceptance", 0.7],
    }
    found = {}
    for name, words in runs.items():
        outputs = brinco.lines(*words, stdin="Hello\n")
        for output in outputs:
            # `recommended` repeats one of the candidates, and timings decide which.
            if "recommended" in output:
                assert output["recommended"] in output["candidates"]
                output["recommended"] = {}
        found[name] = json_fields(*outputs)
    return found


def hub_fields(brinco, arguments):
    return json_fields(*brinco.lines(*arguments.split()))


def server_fields(brinco, model, folder):
    """The fields of the server's replies, stream events, errors and metrics."""
    import tiny_models

    found = {}

    def generate(server, name, path, body):
        found[name] = json_fields(server.answer(path, body))
        streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
        found[f"{name}, streamed"] = json_fields(*server.post(path, streamed).events())

    detailed = {"max_tokens": 12, "ignore_eos": True, "temperature": 0, "token_details": True, "n": 2}
    with Server(brinco, model, *FIXED_CHAIN, "--ctx", 256) as server:
        found["serve"] = json_fields(server.facts)
        generate(server, "chat", CHAT, detailed | {"messages": HELLO, "logprobs": True, "top_logprobs": 2})
        generate(server, "completion", COMPLETIONS, detailed | {"prompt": "The hare", "logprobs": 2, "echo": True})
        for prefix in ("", "/v1"):
            for path in ("/health", "/models", "/models/any"):
                found[f"GET {prefix}{path}"] = json_fields(server.get(prefix + path).json())
            bodies = {
                "/tokenize": {"prompt": "The hare", "return_token_strs": True},
                "/detokenize": {"tokens": [5, 6]},
                "/completions": {"prompt": "The hare", "max_tokens": 1, "ignore_eos": True},
                "/chat/completions": {"messages": HELLO, "max_tokens": 1, "ignore_eos": True},
            }
            for path, body in bodies.items():
                found[f"POST {prefix}{path}"] = json_fields(server.answer(prefix + path, body))
        found["pieces"] = json_fields(server.answer("/tokenize", {"content": "The é", "with_pieces": True}))
        errors = {
            "a missing field": server.post(CHAT, {}).error(400),
            "an unsupported field": server.post(CHAT, {"messages": HELLO, "best_of": 2}).error(400),
            "a long prompt": server.post(COMPLETIONS, {"prompt": [5] * 300}).error(400),
            "too many replies": server.post(COMPLETIONS, {"prompt": ["a"] * 3, "n": 128}).error(429),
            "an unknown route": server.get("/v1/absent").error(404),
            "a wrong method": server.get(CHAT).error(405),
        }
        found |= {f"error for {cause}": json_fields(error) for cause, error in errors.items()}
        found["GET /"] = {"Content-Type": server.get("/").headers.get_content_type()}
        for path in ("/metrics", "/v1/metrics"):
            found[f"GET {path}"] = metric_fields(server.get(path).text)

    with Server(brinco, model, "-d", with_short_context(model, folder / "short"), "--draft-tokens", 3) as server:
        body = {"prompt": tiny_models.TEXT, "max_tokens": 8, "ignore_eos": True}
        found["timings with a fallback"] = json_fields(server.answer(COMPLETIONS, body)["timings"])

    pieces = ["<think>", "Hmm", "</think>", '<tool_call>{"name": "f", "arguments": {}}</tool_call>']
    tokenizer = tiny_models.transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(pieces)
    script = tokenizer.convert_tokens_to_ids(pieces)
    calling = tiny_models.save_reciting(folder / "calling", script, vocab_size=len(tokenizer))
    tokenizer.save_pretrained(calling)
    tiny_models.edit_json(calling / "config.json", max_position_embeddings=1024)
    with Server(brinco, calling, "--api-key", "secret") as server:
        found["error for a missing key"] = json_fields(server.get("/v1/models").error(401))
    with Server(brinco, calling) as server:
        generate(server, "reasoning and a tool call", CHAT, {"messages": HELLO, "tools": TOOLS, "temperature": 0})
    return found


def check_digests(brinco, arguments):
    (report,) = brinco.lines("check", *shlex.split(arguments), "-t", 1)
    return {key: report[key] for key in ("digest", "prompt_digest")}


def exact_test_digest(build_dir, arguments):
    done = subprocess.run([build_dir / "exact_test", *arguments.split()], check=True, capture_output=True, text=True)
    return re.search(r"^digest (\w+)$", done.stdout, re.MULTILINE)[1]
