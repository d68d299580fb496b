"""GGUF models by their hub names, against the mock hub."""

import json

import pytest
from mock_hub import NAME
from test_hub import driver, hub, oracle_download  # noqa: F401

# ruff: noqa: F811

PARTS = [f"Q6_K/big-Q6_K-0000{part}-of-00003.gguf" for part in (1, 2, 3)]
NAMES = ["m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "m.q4_0.gguf", "m-Q4_0_4_4.gguf", "m-F16.gguf", "m-BF16.gguf"]
NAMES += ["m-Q8_0.gguf", "n-Q8_0.gguf", "m-IQ4_XS-imatrix.gguf", "mmproj-m-F16.gguf", "m.imatrix.gguf", *PARTS]
NAMES += ["m-q5_0.gguf", "m-q5_0-00001-of-00002.gguf", "m-q5_0-00002-of-00002.gguf", "README.md"]
FILES = {name: name.encode() for name in NAMES}
OFFLINE = {"HF_HUB_OFFLINE": "1"}


@pytest.fixture(autouse=True)
def published(hub):
    hub.publish(FILES)


def stored(hub):
    return [request.file for request in hub.requests if request.server == "storage"]


@pytest.mark.parametrize(
    ("tag", "file"),
    [
        ("Q4_K_M", "m-Q4_K_M.gguf"),
        ("q4_k_s", "m-Q4_K_S.gguf"),
        ("Q4_0", "m.q4_0.gguf"),
        ("F16", "m-F16.gguf"),
        ("IQ4_XS", "m-IQ4_XS-imatrix.gguf"),
        ("Q5_0", "m-q5_0.gguf"),
        ("n-Q8_0.gguf", "n-Q8_0.gguf"),
    ],
)
def test_tag_fetches_one_file_once(hub, driver, tag, file):
    path = driver.get("all", f"{NAME}:{tag}")
    assert (path, path.read_bytes(), stored(hub)) == (driver.repo / "snapshots" / hub.main / file, FILES[file], [file])
    hub.requests.clear()
    assert driver.get("all", f"{NAME}:{tag}") == driver.get("pull", f"{NAME}:{file}", **OFFLINE) == path
    assert not hub.requests


@pytest.mark.parametrize("tag", ["Q6_K", PARTS[0], PARTS[1].split("/")[1]])
def test_parts_in_a_folder(hub, driver, tag):
    first = driver.get("text", f"{NAME}:{tag}")
    assert stored(hub) == PARTS[:1]
    assert f"the cache lacks {PARTS[1]}" in driver.error("all", f"{NAME}:{tag}", **OFFLINE)
    hub.publish(FILES | dict.fromkeys(PARTS, b"newer"))
    assert driver.get("all", f"{NAME}:{tag}") == first
    assert [path.read_bytes() for path in sorted(first.parent.iterdir())] == [FILES[part] for part in PARTS]


def test_missing_part_is_named_before_any_download(hub, driver):
    hub.publish({name: FILES[name] for name in PARTS[:2]})
    assert f"the hub's copy lacks {PARTS[2]}" in driver.error("all", f"{NAME}:Q6_K")
    assert not stored(hub)


def test_absent_and_ambiguous_tags_list_the_choices(hub, driver):
    for tag, reason in [("Q4_K", "no GGUF file matches Q4_K; there are: "), ("", "several GGUF models")]:
        error = driver.error("all", f"{NAME}:{tag}")
        assert reason in error and "m-Q4_K_S.gguf" in error and PARTS[0] in error
        assert not any(other in error for other in ["mmproj", "m.imatrix", PARTS[1], "README"])
    assert "Q8_0 matches several files; name one of: m-Q8_0.gguf, n-Q8_0.gguf\n" in driver.error("all", f"{NAME}:Q8_0")
    assert f"has no config.json; if it holds GGUF files, name one, as in {NAME}:Q4_K_M" in driver.error()
    assert "no such model" in driver.error("all", "other/model:Q8_0")
    assert not stored(hub)


def test_offline_lists_what_the_cache_has(driver):
    assert "has none of its GGUF files" in driver.error("all", f"{NAME}:F16", **OFFLINE)
    driver.get("all", f"{NAME}:BF16")
    error = driver.error("all", f"{NAME}:F16", **OFFLINE)
    assert "HF_HUB_OFFLINE is set" in error and error.endswith("there are: m-BF16.gguf\n")


def test_cache_is_shared_with_huggingface_hub(hub, driver):
    driver.get("text", f"{NAME}:Q6_K")
    oracle_download(hub, driver.cache, PARTS)
    assert stored(hub) == PARTS
    assert driver.get("all", f"{NAME}:Q6_K", **OFFLINE).read_bytes() == FILES[PARTS[0]]


def test_only_a_pull_moves_to_a_newer_revision(hub, driver):
    old, other = (driver.get("all", f"{NAME}:{tag}") for tag in ["F16", "BF16"])
    hub.publish(FILES | {"m-F16.gguf": b"newer"})
    assert driver.get("all", f"{NAME}:Q4_0").parent.name == hub.main
    assert driver.get("all", f"{NAME}:F16") == old
    new = driver.get("pull", f"{NAME}:F16")
    assert (new.read_bytes(), driver.get("all", f"{NAME}:F16")) == (b"newer", new)
    assert driver.get("all", f"{NAME}:BF16", **OFFLINE) == other
    new.resolve().write_bytes(b"wrong")
    assert driver.get("pull", f"{NAME}:F16").read_bytes() == b"newer"


def test_renamed_model_and_busy_hub(hub, driver):
    faults = [(503, {})]
    hub.intercept = lambda request: faults and faults.pop()
    assert driver.get("all", "old/name:F16").read_bytes() == FILES["m-F16.gguf"]


@pytest.mark.parametrize(
    ("listing", "reason"),
    [
        ({"sha": "../escape", "siblings": [{"rfilename": "m-F16.gguf"}]}, "lacks a valid sha"),
        (
            {"sha": "a" * 40, "siblings": [{"rfilename": "../m-F16.gguf"}, {"rfilename": "/F16.gguf"}, 7]},
            "no GGUF model",
        ),
        ([], "lacks a valid sha"),
    ],
)
def test_listing_is_not_trusted(hub, driver, tmp_path, listing, reason):
    hub.intercept = lambda request: (200, {}, json.dumps(listing).encode())
    assert reason in driver.error("all", f"{NAME}:F16")
    assert not list(tmp_path.iterdir())
