"""Every row of the table of request options works, and is refused out of range, alike in every front end."""

import copy
import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models as tm
from brinco import Engine, _native, plan
from brinco._option_table import OPTION_TYPES

from server import CHAT

GENERATOR = Path(__file__).parents[2] / "scripts/generate_options.py"
MESSAGES = [{"role": "user", "content": "The hare ran"}]
TOOLS = [{"type": "function", "function": {"name": "time"}}]
BASE = {"max_tokens": 12, "temperature": 1.0, "seed": 3, "drafters": ["model"], "draft_tokens": 3}
LETTER = tm.tokenizer().convert_tokens_to_ids("x")
ONLY_X = {"logit_bias": {LETTER: 100.0}}

# For each option: a value, the other options that it needs to have an effect, and the field that shows the effect.
EXAMPLES = {
    "max_tokens": (5, {}, "tokens"),
    "stop": (["never", "xx"], ONLY_X, "tokens"),
    "stop_token_ids": ([1, LETTER], ONLY_X, "tokens"),
    "ignore_eos": (True, {"logit_bias": {tm.EOS: 100.0}}, "tokens"),
    "json_schema": ({"const": 1}, {}, "tokens"),
    "guided_choice": (["yes", "no"], {}, "tokens"),
    "json_after": ("never", {"json_schema": {"const": 1}}, "tokens"),
    "tool_choice": ("required", {"tool_choice": "auto"}, "tokens"),
    "parallel_tool_calls": (False, {"tool_choice": "required", "max_tokens": 200}, "tokens"),
    "logit_bias": ({LETTER: 100.0}, {}, "tokens"),
    "repetition_penalty": (0.1, {}, "tokens"),
    "presence_penalty": (-20.0, {}, "tokens"),
    "frequency_penalty": (-20.0, {}, "tokens"),
    "temperature": (0.0, {}, "tokens"),
    "top_k": (1, {}, "tokens"),
    "top_p": (0.01, {}, "tokens"),
    "min_p": (1.0, {}, "tokens"),
    "seed": (2**64 - 1, {}, "tokens"),
    "speculation": (False, {}, "drafted"),
    "drafters": (["schema"], {}, "drafted"),
    "draft_tokens": (1, {}, "drafted"),
    "accept": ("rejection", {}, "tokens"),
    "prediction": ("xaxbxc", ONLY_X | {"drafters": ["lookup"], "max_tokens": 4}, "drafted"),
    "logprobs": (1, {}, "logprobs"),
    "prompt_logprobs": (True, {}, "prompt_logprobs"),
    "cache_salt": ("other", {}, "cached"),
}


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(GENERATOR))


@pytest.fixture(scope="module")
def table(generator, build_dir):
    return {row["name"]: row for row in generator["read_table"](build_dir)}


def to_flags(table, options, folder):
    words = []
    for name, value in options.items():
        flag = table[name]["flag"]
        if isinstance(value, bool):
            true_word, _, false_word = flag["placeholder"].partition("|")
            words += [flag["long"], *filter(None, [true_word if value else false_word])]
            continue
        if flag["form"] == "file":
            (folder / name).write_text(value if isinstance(value, str) else json.dumps(value))
            value = folder / name
        elif isinstance(value, dict):
            value = [f"{token}={bias}" for token, bias in value.items()]
        elif flag["form"] == "comma_list":
            value = ",".join(map(str, value))
        for item in value if isinstance(value, list) else [value]:
            words += [flag["long"], item]
    return words


class FrontEnds:
    """Each method starts a new engine, caches the prompt with a short request, and then makes the one under test."""

    def __init__(self, brinco, serve, model, table, folder, needed):
        self.brinco, self.serve, self.model, self.table, self.folder = brinco, serve, model, table, folder
        self.base = BASE | needed
        self.tools = {"tools": TOOLS} if "tool_choice" in needed else {}
        self.engine_flags = ["-d", "self", "--ctx", 1024, "-t", 1]

    @staticmethod
    def observed(result):
        counts = {name: len(result.get(name, ())) for name in ("logprobs", "prompt_logprobs")}
        stats = result["stats"]
        return counts | {"tokens": result["tokens"], "drafted": stats["drafted"], "cached": stats["cached_tokens"] > 0}

    def python(self, option):
        with Engine(self.model, "self", context=1024, threads=1) as engine:
            engine.chat(MESSAGES, **self.tools, **self.base | {"max_tokens": 1})
            result = engine.chat(MESSAGES, **self.tools, **self.base | option)
        stats = {"drafted": result.stats.drafted, "cached_tokens": result.stats.cached_tokens}
        names = ("tokens", "logprobs", "prompt_logprobs")
        return self.observed({name: getattr(result, name) for name in names} | {"stats": stats})

    def generate(self, flags, line):
        first = {"messages": MESSAGES, **self.tools}
        lines = "\n".join(map(json.dumps, [first | {"max_tokens": 1}, first | line]))
        command = ["generate", "-m", self.model, "--prompts", "-", *self.engine_flags, *flags]
        return self.observed(self.brinco.lines(*command, stdin=lines)[1])

    def flag(self, option, spelling):
        (long_flag,) = (self.table[name]["flag"]["long"] for name in option)
        words = to_flags(self.table, self.base | option, self.folder)
        return self.generate([spelling if word == long_flag else word for word in words], {})

    def prompts_file(self, option):
        return self.generate(to_flags(self.table, self.base, self.folder), option)

    def server(self, option):
        fields = {name: value for name, value in self.base.items() if self.table[name]["server"]}
        flags = to_flags(self.table, {name: self.base[name] for name in self.base.keys() - fields}, self.folder)
        server = self.serve(self.model, *self.engine_flags, *flags)
        body = {"messages": MESSAGES, "token_details": True, **self.tools, **fields}
        server.answer(CHAT, body | {"max_tokens": 1})
        if "prediction" in option:
            option = {"prediction": {"type": "content", "content": option["prediction"]}}
        if option.keys() & set(self.table["max_tokens"]["server"]["names"]):
            del body["max_tokens"]  # which may be the stronger spelling
        reply = server.answer(CHAT, body | option)
        stats = {"drafted": reply["timings"]["draft_n"], "cached_tokens": reply["timings"]["cache_n"]}
        return self.observed({"tokens": [one["id"] for one in reply["choices"][0]["token_details"]], "stats": stats})


@pytest.mark.parametrize("name", OPTION_TYPES)
def test_an_option_has_the_same_effect_everywhere(brinco, serve, roomy, table, tmp_path, name):
    row, (value, needed, field) = table[name], EXAMPLES[name]
    fronts = FrontEnds(brinco, serve, roomy, table, tmp_path, needed)
    expected = fronts.python({name: value})
    assert expected[field] != fronts.python({})[field]
    results = {"prompts file": fronts.prompts_file({name: value})}
    if row["flag"]:
        for spelling in filter(None, [row["flag"]["long"], row["flag"]["short"], *row["flag"]["llama_cpp"].split()]):
            results[spelling] = fronts.flag({name: value}, spelling)
    for spelling in row["server"]["names"] if row["server"] else ():
        results[spelling] = fronts.server({spelling: value})
        if spelling != name:
            results[f"{spelling} in a prompts file"] = fronts.prompts_file({spelling: value})
    for front, found in results.items():
        assert (found["tokens"], found[field]) == (expected["tokens"], expected[field]), front


def test_the_command_that_plan_prints_has_the_sampling_options(tiny, table, tmp_path):
    options = {name: EXAMPLES[name][0] for name, row in table.items() if row["group"] == "sampling"}
    found = plan(tiny, "self", acceptance=0.7, bandwidth=20, compute=100, prompts=["a"], max_tokens=16, **options)
    del options["seed"]  # It is only for plan's own measurements.
    expected = [str(word).removesuffix(".0") for word in to_flags(table, options, tmp_path)]
    assert shlex.split(found["recommended"]["command"])[-len(expected) :] == expected


def bad_values(row):
    """Numbers beyond the range, past the -1 and -2 that llama.cpp's clients send for "default"."""
    if row["type"] in ("int", "float"):
        kind = int if row["type"] == "int" else float
        return [kind(row["least"] - 3), kind(row["most"] + 1)]
    return {"seed": [2**64], "biases": [{1: row["most"] + 1}], "accept": ["all"]}.get(row["type"], [])


def test_a_value_out_of_range_is_refused_by_name_everywhere(brinco, serve, tiny, table, tmp_path):
    server = serve(tiny)
    cases = [(row, value) for row in table.values() for value in bad_values(row)]
    assert len(cases) > 20
    with Engine(tiny, threads=1) as engine:
        for row, value in cases:
            name, option = row["name"], {row["name"]: value}
            with pytest.raises(ValueError, match=f"^{name}: "):
                engine.chat(MESSAGES, **option)
            if row["group"] in ("length", "sampling"):
                with pytest.raises(ValueError, match=f"^{name}: "):
                    plan(tiny, **option)
            # The model does not exist, so these are refused before any is loaded.
            flag, argument = to_flags(table, option, tmp_path)
            error = brinco.error("generate", "-m", "/absent", "-p", "a", flag, argument, status=2)
            assert error.startswith(f"brinco: {flag}: ")
            line = json.dumps({"prompt": "a"} | option)
            assert f"line 1: {name}: " in brinco.error("generate", "-m", "/absent", "--prompts", "-", stdin=line)
            for spelling in row["server"]["names"] if row["server"] else ():
                assert server.post(CHAT, {"messages": MESSAGES, spelling: value}).error(400)["param"] == spelling


def test_ray_takes_its_defaults_by_the_table(table):
    args = runpy.run_path(str(Path(_native.__file__).parent / "ray/args.py"))["Args"]
    for name, row in table.items():
        values = bad_values(row)
        if row["deployment_default"]:
            args.model_validate({"model": "a", "defaults": {name: EXAMPLES[name][0]}})
        else:
            values = [EXAMPLES[name][0]]
        for value in values:
            with pytest.raises(ValueError, match=name):
                args.model_validate({"model": "a", "defaults": {name: value}})


def test_the_help_comes_from_the_table(brinco, table):
    shown = " ".join(brinco.run("generate", "--help").stdout.split())
    for row in table.values():
        assert (row["help"] in shown) == bool(row["flag"]), row["name"]


def test_the_generated_files_are_up_to_date(build_dir):
    done = subprocess.run([sys.executable, GENERATOR, "--check", build_dir], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_new_row_makes_every_generated_file_stale(generator, table):
    rows = list(table.values())
    added = copy.deepcopy(table["min_p"]) | {"name": "new_option"}
    assert generator["stale_files"]([*rows, added]).keys() == generator["generated_files"](rows).keys()
