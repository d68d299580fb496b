"""The Python package, against the program and transformers."""

import asyncio
import dataclasses
import json
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy
import pydantic
import pytest
import tiny_models as tm
from brinco import Engine, Error, __version__, plan

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who won? é🐇"}]
SAMPLED = {"temperature": 1.0, "seed": 5, "max_tokens": 30, "ignore_eos": True}
ENDLESS = SAMPLED | {"max_tokens": None, "speculation": False}


@pytest.fixture(scope="module")
def engine(roomy):
    with Engine(roomy, draft="self", threads=1) as loaded:
        yield loaded


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def until_idle(engine):
    until(lambda: engine.status().running + engine.status().waiting == 0)


def test_results_equal_the_programs(engine, roomy, brinco):
    options = {
        "temperature": 0.9,
        "top_k": 50,
        "top_p": 0.95,
        "min_p": 0.01,
        "repetition_penalty": 1.2,
        "presence_penalty": 0.3,
        "frequency_penalty": 0.2,
        "seed": 2**64 - 1,
        "max_tokens": 40,
        "logprobs": 2,
    }
    flags = [part for name, value in options.items() for part in ("--" + name.replace("_", "-"), value)]
    flags += ["--logit-bias", "7=2.5", "--prompt-logprobs", "--ignore-eos", "-t", 1]
    options |= {"logit_bias": {7: 2.5}, "prompt_logprobs": True, "ignore_eos": True}
    for result, framing in [
        (engine.generate("The hare", **options), ["--raw"]),
        (engine.chat("The hare", **options), []),
    ]:
        expected = brinco.generate(roomy, "The hare", *flags, *framing)
        found = json.loads(json.dumps(dataclasses.asdict(result)))
        assert found["stats"].keys() >= expected.pop("stats").keys()
        assert {key: found[key] for key in expected} == expected
        assert pickle.loads(pickle.dumps(result)) == result
    assert brinco.run("--version").stdout == f"brinco {__version__}\n"


def test_tokens_equal_transformers(engine):
    tokenizer = tm.tokenizer()
    ids = tokenizer.encode("The hare é🐇")
    assert engine.tokenize("The hare é🐇") == engine.tokenize(numpy.array(ids)) == ids
    assert engine.detokenize(ids) == "The hare é🐇"
    assert engine.tokenize(MESSAGES) == tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert (engine.vocabulary_size, engine.has_chat_template) == (tm.VOCAB, True)


def test_tools_and_variables_reach_the_template(tiny_copy):
    (tiny_copy / "chat_template.jinja").write_text("{{ tools[0].name }} {{ mood }} {{ messages[0].content }}")
    with Engine(tiny_copy, threads=1, context=64) as engine:
        result = engine.chat("c", tools=[{"name": "a"}], chat_template_kwargs={"mood": "b"}, max_tokens=1)
        assert (engine.detokenize(result.prompt_tokens), engine.context) == ("a b c", 64)


def test_a_stream_adds_up_to_its_result(engine):
    stream = engine.stream(MESSAGES, draft_tokens=3, logprobs=1, **SAMPLED)
    chunks = list(stream)
    result = stream.result()
    assert "".join(map(str, chunks)) == str(result) == engine.chat(MESSAGES, speculation=False, **SAMPLED).text
    assert [chunk.logprobs for chunk in chunks] == result.logprobs
    stats = result.stats
    assert sum(chunk.guessed_by == ["model"] for chunk in chunks) == stats.accepted == sum(stats.accepted_at) > 0
    assert chunks[-1].round == stats.rounds == 29 - stats.accepted
    stop = next(chunk.text for chunk in chunks[5:] if chunk.text.isalpha())
    stopped = engine.chat(MESSAGES, stop=stop, **SAMPLED)
    assert (stopped.text, stopped.finish_reason) == (result.text.partition(stop)[0], "stop")
    end = result.tokens.index(result.tokens[5])
    stopped = engine.chat(MESSAGES, stop_token_ids=[result.tokens[end]], **SAMPLED)
    assert (stopped.tokens, stopped.finish_reason) == (result.tokens[: end + 1], "stop")
    assert stopped.text == engine.chat(MESSAGES, **SAMPLED | {"max_tokens": end}).text


def test_json_schemas(engine):
    class Verdict(pydantic.BaseModel):
        winner: Literal["hare", "tortoise"]
        close: bool

    schema = Verdict.model_json_schema() | {"additionalProperties": False}
    for given in (schema, json.dumps(schema), Verdict):
        Verdict(**engine.chat("Who won?", json_schema=given, max_tokens=200).json())


def test_batches_and_tasks_equal_solo_runs(engine):
    prompts = ["The hare", tm.random_ids(200), MESSAGES]
    solo = [engine.generate(prompt, **SAMPLED).tokens for prompt in prompts]
    assert [result.tokens for result in engine.batch(iter(prompts), **SAMPLED)] == solo
    assert engine.batch([]) == []

    async def streamed(prompt):
        return [chunk.token async for chunk in engine.stream(prompt, **SAMPLED)]

    async def main():
        threads = len(list(Path("/proc/self/task").iterdir()))
        many = asyncio.gather(*(engine.agenerate(prompt, **SAMPLED) for prompt in prompts * 10))
        assert await asyncio.gather(*map(streamed, prompts)) == solo
        assert len(list(Path("/proc/self/task").iterdir())) <= threads
        assert [result.tokens for result in await many] == solo * 10
        assert [result.tokens for result in await engine.abatch(prompts, **SAMPLED)] == solo
        assert (await engine.achat(MESSAGES, **SAMPLED)).tokens == solo[2]

    asyncio.run(main())
    with ThreadPoolExecutor(2) as pool:  # a loop on each
        assert list(pool.map(lambda prompt: asyncio.run(streamed(prompt)), prompts)) == solo


def test_four_threads_share_each_pass(roomy):
    with ThreadPoolExecutor(4) as pool, Engine(roomy, threads=1) as engine:
        prompts = [tm.random_ids(5, seed) for seed in range(4)]
        solo = [engine.generate(prompt, **SAMPLED).tokens for prompt in prompts]
        replies = [pool.submit(engine.generate, prompt, **ENDLESS) for prompt in prompts]
        until(lambda: engine.status().running == 4)
        passes = engine.status().passes
        until(lambda: engine.status().passes > passes + 1)  # the prompts have been read
        before = engine.status()
        until(lambda: engine.status().passes > before.passes + 30)
        after = engine.status()
    assert after.rows - before.rows == 4 * (after.passes - before.passes)
    assert [reply.result().tokens[:30] for reply in replies] == solo
    assert {reply.result().finish_reason for reply in replies} == {"cancelled"}


def test_streams_are_cancelled(engine):
    with engine.stream("a", **ENDLESS) as stream:
        next(stream)
    assert stream.result().finish_reason == "cancelled"
    stream = engine.stream("a", **ENDLESS)
    threading.Timer(0.01, stream.cancel).start()
    assert stream.result().finish_reason == "cancelled"
    for _ in engine.stream("a", **ENDLESS):
        break
    until_idle(engine)
    with pytest.raises(ValueError, match=r"^prompts\[1\]: it has no tokens") as kept:
        engine.batch(["a", []], **ENDLESS)
    until_idle(engine)
    del kept


def test_a_loop_may_break_and_go_on_but_ctrl_c_between_its_tokens_cancels(engine, monkeypatch):
    stream = engine.stream("a", **ENDLESS)
    for _ in stream:
        break
    for _ in range(100):
        next(stream)

    def interrupt(fields):
        raise KeyboardInterrupt

    monkeypatch.setattr("brinco._engine.to_chunk", interrupt)
    with pytest.raises(KeyboardInterrupt):
        list(stream)
    until_idle(engine)
    assert stream.result().finish_reason == "cancelled"


@pytest.mark.parametrize("waiting_in", ["agenerate", "abatch", "the loop", "the loop's body"])
def test_cancelling_a_task_cancels_its_request(engine, waiting_in):
    streams = []

    async def work():
        if waiting_in == "agenerate":
            await engine.agenerate("a", **ENDLESS)
        if waiting_in == "abatch":
            await engine.abatch(["a", "b"], **ENDLESS)
        streams.append(engine.stream("a", **ENDLESS))
        async for _ in streams[0]:
            await asyncio.sleep(0 if waiting_in == "the loop" else 600)

    async def main():
        passes = engine.status().passes
        task = asyncio.create_task(work())
        while engine.status().passes < passes + 5:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as kept:
            await task
        return kept

    kept = asyncio.run(main())
    until_idle(engine)
    del kept


def test_an_engine_lasts_until_it_is_closed_or_unused(tiny):
    stream = Engine(tiny, threads=1).stream("a", **SAMPLED)
    assert len(list(stream)) == 30
    engine = Engine(str(tiny), threads=1)
    engine.close()
    engine.close()
    with pytest.raises(Error, match="closed"):
        engine.generate("a")


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (TypeError, "max_token", 1),
        (TypeError, "max_tokens", "3"),
        (TypeError, "max_tokens", 2.5),
        (ValueError, "max_tokens", -1),
        (ValueError, "max_tokens", 2**40),
        (ValueError, "temperature", -1),
        (ValueError, "temperature", float("nan")),
        (TypeError, "top_p", "0.5"),
        (ValueError, "seed", -1),
        (ValueError, "stop", ""),
        (TypeError, "stop", [1]),
        (TypeError, "stop_token_ids", ["a"]),
        (ValueError, "logit_bias", {tm.VOCAB: 1}),
        (TypeError, "speculation", "off"),
        (ValueError, "drafters", "oracle"),
        (ValueError, "accept", "all"),
        (ValueError, "json_schema", "{"),
        (TypeError, "json_schema", {"enum": {1}}),
        (ValueError, "tools", [{}]),
        (TypeError, "prompt", None),
        (TypeError, "prompt", b"bytes"),
        (TypeError, "prompt", ["one", "two"]),
        (ValueError, "prompt", "half \ud83d"),
        (ValueError, "prompt", [tm.VOCAB]),
    ],
)
def test_a_wrong_argument_is_named(engine, kind, name, value):
    with pytest.raises(kind, match=name):
        engine.generate(**{"prompt": "a", "max_tokens": 1, name: value})


def test_wrong_messages_and_models_are_named(engine, tiny_copy, tmp_path):
    with pytest.raises(ValueError, match='messages, message 2: "content"'):
        engine.chat([MESSAGES[0], {"role": "user"}])
    with pytest.raises(TypeError, match="^messages"):
        engine.chat([1, 2])
    with pytest.raises(TypeError, match="^prompts"):
        engine.batch("abc")
    with pytest.raises(ValueError, match="^quant"):
        Engine(tiny_copy, quant="q3")
    with pytest.raises(FileNotFoundError, match="draft"):
        Engine(tiny_copy, Path("org/name"))
    (tiny_copy / "model.safetensors").write_bytes(b"short")
    with pytest.raises(Error, match="model.safetensors"):
        Engine(tiny_copy.rename(tmp_path / "not \udcff UTF-8"))


def test_plan_equals_the_command(tiny, brinco, tmp_path):
    what_if = {"acceptance": 0.7, "bandwidth": 20, "compute": 100, "max_tokens": 16, "context": 128}
    flags = ["--acceptance", 0.7, "--bandwidth", 20, "--compute", 100, "-n", 16, "--ctx", 128]
    lines = [{"prompt": "The hare"}, {"messages": MESSAGES}]
    listed = "\n".join(map(json.dumps, lines))
    (expected,) = brinco.lines("plan", "-m", tiny, "-d", "self", "--prompts", "-", *flags, stdin=listed)
    found = plan(tiny, "self", prompts=["The hare", MESSAGES], report=tmp_path / "plan.html", **what_if)
    assert found | {"planning_seconds": 0} == expected | {"planning_seconds": 0}
    assert "<html" in (tmp_path / "plan.html").read_text()
    with pytest.raises(ValueError, match="^top_p: "):
        plan(tiny, top_p=2)
    with pytest.raises(ValueError, match=r"^prompts\[1\]"):
        plan(tiny, prompts=["a", [tm.VOCAB]], threads=1)
