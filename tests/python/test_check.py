"""`brinco check` on every kind of model and draft. That it notices faults is tested in tests/check."""

import json

import pytest
import test_bridge
import test_t5
import tiny_models as tm
from gguf_files import from_model

SPECULATIVE = ["chain of 4", "lookup", "trees", "rejection rule, greedy", "batched with guesses"]
DISTRIBUTIONS = ["rejection rule, top-k", "rejection rule, top-p"]


def check(brinco, model, *flags, **options):
    (report,) = brinco.lines("check", "-m", model, "-t", 1, *flags, **options)
    return report


def runs_of(report):
    return {run["name"]: run for run in report["runs"]}


def assert_complete(report):
    runs = runs_of(report)
    assert report["passed"] and report["verdict"] == "passed" and report["first_difference"] is None
    assert {run["result"] for run in runs.values()} == {"same"}
    assert all(run["tokens"] > 0 for run in runs.values())
    assert all(runs[name]["drafted"] > 0 for name in SPECULATIVE + DISTRIBUTIONS)
    assert {"cached prompts", "batched", "chunked prompts", "reference backend"} <= set(runs)
    assert ("controller" in runs) == (report["draft"] is not None)


@pytest.fixture(scope="module")
def usual(brinco, tiny):
    return check(brinco, tiny)


def test_a_model_alone_passes_on_every_platform(usual):
    assert_complete(usual)
    assert (usual["replies"], usual["tokens"]) == (3, 48)
    assert "2 threads" in runs_of(usual)
    assert "portable" in usual["backend"] or "portable kernels" in runs_of(usual)


@pytest.mark.parametrize(
    ("flags", "env", "others"),
    [
        (["-d", "self", "-t", 3], {}, ["2 threads", "1 thread"]),
        (["--draft-tokens", 63], {"BRINCO_ISA": "portable"}, ["chain of 63", "reference backend"]),
        (["--device", "reference"], {}, ["portable kernels"]),
    ],
)
def test_the_digest_is_the_same_wherever_it_runs(brinco, tiny, usual, flags, env, others):
    report = check(brinco, tiny, *flags, env=env)
    assert report["passed"] and report["digest"] == usual["digest"]
    assert set(others) <= set(runs_of(report))


@pytest.mark.parametrize("flags", [["--quant", "q8_0"], ["--kv", "f32"], ["--seed", 1], ["-n", 17]])
def test_the_digest_follows_what_decides_the_output(brinco, tiny, usual, flags):
    report = check(brinco, tiny, *flags)
    assert report["digest"] != usual["digest"] and report["prompt_digest"] == usual["prompt_digest"]


def test_t5_passes_with_a_draft(brinco, tmp_path):
    target, draft = test_t5.save(tmp_path / "target", **test_t5.V1_1), test_t5.save(tmp_path / "draft", seed=1)
    assert_complete(check(brinco, target, "-d", draft))


def test_a_gguf_file_passes_with_itself_as_draft(brinco, tmp_path):
    report = check(brinco, from_model(tm.build()).write(tmp_path / "model.gguf"), "-d", "self")
    assert_complete(report)
    assert report["draft"]["format"] == "q4_0" and runs_of(report)["chain of 4"]["accepted"] > 0


def test_a_bridged_draft_passes(brinco, tmp_path):
    target = test_bridge.save(tmp_path / "target", *test_bridge.byte_level())
    draft = test_bridge.save(tmp_path / "draft", *test_bridge.sentencepiece())
    report = check(brinco, target, "-d", draft)
    assert_complete(report)
    assert runs_of(report)["chain of 4"]["accepted"] > 0


def test_given_prompts_go_through_the_template(brinco, tiny):
    prompts = [f"Story number {number}" for number in range(5)]
    ids = brinco.lines("tokenize", "-m", tiny, "--prompts", "-", stdin="\n".join(prompts))
    as_text = check(brinco, tiny, "--prompts", "-", stdin="\r\n\r\n".join(prompts))
    as_ids = check(brinco, tiny, "--prompts", "-", stdin=json.dumps([{"prompt": line["tokens"]} for line in ids]))
    assert as_text["replies"] == 5 and as_text["digest"] == as_ids["digest"]


def test_built_in_prompts_are_cut_to_a_small_context(brinco, tiny):
    report = check(brinco, tiny, "--ctx", 32)
    assert_complete(report)
    assert report["tokens"] == 48


def test_the_table_goes_to_standard_output_and_progress_to_standard_error(brinco, tiny, usual):
    done = brinco.run("check", "-m", tiny, "-t", 1)
    assert f"Digest {usual['digest']}" in done.stdout and done.stdout.splitlines()[-1].startswith("Passed: ")
    for name in runs_of(usual):
        assert f"\n{name} " in done.stdout and f"checking: {name}\n" in done.stderr


def test_a_check_without_guesses_is_incomplete(brinco, tiny):
    crowded = json.dumps({"prompt": tm.random_ids(254)})
    done = brinco.run("check", "-m", tiny, "-t", 1, "--prompts", "-", "--json", stdin=crowded, status=1)
    report = json.loads(done.stdout)
    assert not report["passed"] and report["verdict"] == "incomplete"
    assert {runs_of(report)[name]["result"] for name in SPECULATIVE} == {"no_guesses"}
    assert done.stderr.endswith('brinco: the run "chain of 4" checked no guess, so it shows nothing\n')


def test_wrong_input_is_named(brinco, tiny):
    flags = ["check", "-m", tiny, "-t", 1]
    assert "--max-tokens" in brinco.error(*flags, "-n", 3, status=2)
    assert "--ctx" in brinco.error(*flags, "--ctx", 257, status=2)
    assert "--draft-quant" in brinco.error(*flags, "--draft-quant", "q4_0", status=2)
    assert "--logit-bias" in brinco.error(*flags, "--logit-bias", "9999=1", status=2)
    assert "line 2" in brinco.error(*flags, "--prompts", "-", stdin='{"prompt": "a"}\n{"prompt"\n')
    too_long = "\n".join(json.dumps({"prompt": ids}) for ids in ([5], [5] * 256))
    done = brinco.run(*flags, "--prompts", "-", stdin=too_long, status=1)
    assert done.stdout == "" and "line 2: its 256 tokens leave no room" in done.stderr


@pytest.mark.slow
def test_a_real_pair_passes(brinco):
    assert_complete(check(brinco, test_t5.FLAN_BASE, "-d", "auto", "--quant", "q8_0"))
