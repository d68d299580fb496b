"""The docs' examples run: on a tiny model, and with --slow on a small real one."""

import doc_examples
import pytest

EXAMPLES = doc_examples.all_examples()


@pytest.mark.parametrize("example", [one for one in EXAMPLES if not one.slow], ids=str)
def test_an_example_runs(example, tiny_copy, tmp_path, build_dir):
    import tiny_models

    tiny_models.edit_json(tiny_copy / "config.json", max_position_embeddings=1024)
    assert doc_examples.run(example, tiny_copy, tmp_path, build_dir).strip()


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_an_example_runs_on_a_real_model(example, tmp_path, build_dir):
    assert doc_examples.run(example, doc_examples.SMALL, tmp_path, build_dir).strip()


def test_the_marks_are_read_and_a_wrong_example_fails(tmp_path, build_dir):
    assert {(one.page.name, one.language) for one in EXAMPLES} >= {("library.md", "cpp"), ("python.md", "python")}
    page = tmp_path / "page.md"
    page.write_text(
        "<!-- examples: run -->\n<!-- file: name -->\n```text\nHuggingFaceTB/SmolLM2-1.7B-Instruct -d auto\n```\n"
        "```sh\ncat name\n```\n<!-- not run: it fails -->\n```sh\nfalse\n```\n"
        "```python\nx = 1\n```\nText.\n```python\nassert x == 2, 'one script'\n```\n"
    )
    shell, python = doc_examples.examples(page)
    assert doc_examples.run(shell, "small", tmp_path, build_dir) == "small -d self\n"
    with pytest.raises(AssertionError):
        doc_examples.run(python, "small", tmp_path, build_dir)
