"""A safetensors header that lies about sizes is refused by name, within 100 MB of memory."""

import json
import os
import struct
import subprocess

import pytest

LIMIT = 8 << 20


def tensor(shape, end):
    return json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}).encode()


def many_tensors():
    entry = b'"%d":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}'
    return b"{" + b",".join(entry % number for number in range(42_000)) + b"}"


# The header, the length that the file claims for it if that is false, and the reason.
LIES = {
    "length beyond the file": (lambda: b"{}", 2**62, "over the limit"),
    "length within a large file": (lambda: b"{}", 99_999_999, "over the limit"),
    "longest length": (lambda: b'{"a":', LIMIT, "not valid JSON"),
    "shape": (lambda: tensor([2**20, 2**20], 4), None, "needs 4398046511104 bytes"),
    "shape and offsets": (lambda: tensor([2**20, 2**20], 2**42), None, "cut short"),
    "endless string": (lambda: b'{"' + b"a" * (LIMIT - 2), None, "not valid JSON"),
    "endless list": (lambda: b"[" + b"{}," * (LIMIT // 4), None, "300000 values"),
    "most keys": (lambda: b"{" + b",".join(b'"%020d":""' % n for n in range(299_000)) + b"}", None, "has no dtype"),
    "many tensors": (many_tensors, None, "overlaps"),
}


@pytest.mark.parametrize("name", LIES)
def test_false_header(brinco, tmp_path, name):
    make, claimed, reason = LIES[name]
    header, path = make(), tmp_path / "model.safetensors"
    path.write_bytes(struct.pack("<Q", claimed or len(header)) + header)
    os.truncate(path, 200_000_000)  # sparse
    command = ["prlimit", "--data=100000000", *brinco.command("inspect", tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"brinco: {path}: ")
    assert reason in done.stderr.removeprefix(f"brinco: {path}")
