"""Later code keeps what the last release offered. docs/testing.md describes the data in tests/release."""

import dataclasses
import json
import re
import subprocess

import pytest
import release_outputs
import release_support as release
from release_support import DATA, field_regressions, python_regressions, recorded

FLAGS, FIELDS, REQUESTS = recorded("flags"), recorded("fields"), recorded("requests")


def regressions(old, new):
    return {
        name: problems
        for name, fields in old.items()
        if (problems := field_regressions(fields, new[name], timed=name.startswith("plan")))
    }


@pytest.mark.parametrize("command", FLAGS)
def test_flags(brinco, command, tmp_path):
    assert release.flag_regressions(brinco, tmp_path, command, FLAGS[command]) == []


def test_json_of_the_commands(brinco, tiny, tmp_path):
    assert regressions(FIELDS["commands"], release_outputs.command_fields(brinco, tiny, tmp_path)) == {}


@pytest.mark.parametrize(
    "command", [release_outputs.PULL, pytest.param(release_outputs.INSPECT, marks=pytest.mark.slow)]
)
def test_json_for_a_hub_model(brinco, command):
    assert field_regressions(FIELDS["hub"][command], release_outputs.hub_fields(brinco, command)) == []


def test_routes_replies_and_metrics(brinco, tiny, tmp_path):
    assert regressions(FIELDS["server"], release_outputs.server_fields(brinco, tiny, tmp_path)) == {}


@pytest.fixture(scope="module")
def server(serve_for_module, roomy):
    return serve_for_module(roomy, "-n", 2, "--ctx", 1024)


def request_regressions(server, path, base, fields):
    """The server ignores unknown fields, so only the refusal of a bad value shows that it still reads one."""
    problems = []
    for name, field in fields.items():
        body = base | field.get("with", {})
        for value in field["good"]:
            if (reply := server.post(path, body | {name: value})).status != 200:
                problems.append(f"{name}={value!r} is refused: {reply.text}")
        for value in field.get("bad", ()):
            reply = server.post(path, body | {name: value})
            if reply.status != 400 or not (reply.json()["error"]["param"] or "").startswith(name):
                problems.append(f"{name}={value!r} is not refused by name: {reply.text}")
    return problems


@pytest.mark.parametrize("path", REQUESTS["routes"])
def test_request_fields(server, path):
    route = REQUESTS["routes"][path]
    fields = route["fields"]
    if path.endswith("/completions"):
        neutral = {name: {"good": [value]} for name, value in REQUESTS["neutral"].items()}
        fields = neutral | REQUESTS["generating"] | fields
    assert request_regressions(server, path, route["base"], fields) == []


def test_prompts_file_fields(brinco, tiny_copy):
    (tiny_copy / "chat_template.jinja").write_text(REQUESTS["template"])
    lines = "\n".join(json.dumps(case["line"]) for case in REQUESTS["prompts"])
    outputs = brinco.lines("tokenize", "-m", tiny_copy, "--prompts", "-", "--rendered", stdin=lines)
    assert [output["text"] for output in outputs] == [case["text"] for case in REQUESTS["prompts"]]
    (ids,) = brinco.lines("tokenize", "-m", tiny_copy, "--prompts", "-", stdin='{"prompt": [5, 6], "category": "a"}')
    assert (ids["tokens"], ids["category"]) == ([5, 6], "a")


def test_python_signatures():
    assert python_regressions(recorded("python"), release.python_api()) == []


def test_python_options_and_results(roomy):
    import brinco

    api = recorded("python")
    options = REQUESTS["python"]
    assert {f"Options.{name}" for name in options} == {name for name in api if name.startswith("Options.")}
    with brinco.Engine(roomy, "self", threads=1, context=1024) as engine:
        for name, value in options.items():
            needed = {"json_schema": {}} if name == "json_after" else {}
            engine.chat(release_outputs.HELLO, **{"max_tokens": 2, name: value} | needed)
            with pytest.raises((TypeError, ValueError), match=name):
                engine.chat(release_outputs.HELLO, **{name: object()})
        stream = engine.stream("The hare", max_tokens=4, ignore_eos=True, logprobs=1)
        chunk, result = next(stream), stream.result()
        for value in (chunk, chunk.logprobs, result, result.stats, engine.status()):
            for field in dataclasses.fields(value):
                if entry := api.get(f"{type(value).__name__}.{field.name}"):
                    held = getattr(value, field.name)
                    assert {type(held).__name__, repr(held)} & {re.sub(r"\[.*", "", one) for one in entry["type"]}


@pytest.mark.parametrize("source", sorted(DATA.glob("*.cpp")), ids=lambda source: source.name)
def test_a_cpp_program_compiles_and_runs(source, tiny, build_dir, tmp_path):
    library, program = build_dir / "packaging", tmp_path / "program"
    flags = ["-std=c++20", "-Wall", "-Werror", f"-I{DATA.parents[1]}/include", f"-L{library}", f"-Wl,-rpath,{library}"]
    subprocess.run(["c++", source, *flags, "-lbrinco", "-pthread", "-o", program], check=True)
    subprocess.run([program, tiny], check=True)


def test_the_flag_check_can_fail(brinco, tmp_path):
    broken = ["--absent", "--quant q9", "--raw yes", "--mlock"]
    flags = {"accepted": ["--raw", *broken], "ignored": ["--mlock", "--absent"]}
    problems = release.flag_regressions(brinco, tmp_path, "generate", flags)
    assert [problem.partition(":")[0] for problem in problems] == [*broken, "brinco"]


def test_the_request_check_can_fail(server):
    fields = {"absent": {"good": [1], "bad": ["x"]}, "top_k": {"good": ["x"]}}
    problems = request_regressions(server, "/v1/completions", {"prompt": "a"}, fields)
    assert [problem.partition("=")[0] for problem in problems] == ["absent", "top_k"]


def test_the_field_check_allows_only_additions():
    before = {"a": [{"n": 1}], "object": "list", "textbook": {"x": 0.5}}
    old = release.json_fields(before)

    def problems(timed=False, **changes):
        return field_regressions(old, release.json_fields(before | changes), timed)

    assert problems(more=1, a=[{"n": 1, "more": 1}]) == problems(timed=True, textbook=None) == []
    assert problems(a=[{"m": 1}]) == ["a[].n is gone"]
    assert problems(a=[{"n": 1.0}]) == ["a[].n was integer and is now float"]
    assert problems(object="array") and problems(textbook=None) and problems(timed=True, textbook={"y": 0.5})
    old = release.metric_fields('# TYPE m counter\nm{status="200"} 1\n')
    assert field_regressions(old, release.metric_fields('# TYPE m gauge\nm{code="200"} 1\n')) == [
        "m was counter and is now gauge",
        "m{status} is gone",
    ]


def test_the_signature_check_allows_only_additions():
    def released(a: int, b: int = 1, *, c: str = "") -> int: ...
    def extended(a: int | str, b: int = 1, c: str = "", d: int = 0) -> int: ...
    def reordered(a: int, c: str = "", b: int = 1) -> int: ...
    def renamed(a: int, b: int = 1, *, d: str = "") -> int: ...
    def other_default(a: int, b: int = 2, *, c: str = "") -> int: ...
    def other_type(a: str, b: int = 1, *, c: str = "") -> int: ...
    def other_result(a: int, b: int = 1, *, c: str = "") -> int | None: ...
    def keyword_only(a: int, *, b: int = 1, c: str = "") -> int: ...
    def more_required(a: int, b: int = 1, *, c: str = "", d: int) -> int: ...

    def problems(function):
        return python_regressions(release.describe_function("f", released), release.describe_function("f", function))

    assert problems(extended) == []
    for changed in (reordered, renamed, other_default, other_type, other_result, keyword_only, more_required):
        assert len(problems(changed)) == 1, changed.__name__
