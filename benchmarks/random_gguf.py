"""Writes random GGUF files of published shapes, to measure loading, memory and speed without the real weights.

    python benchmarks/random_gguf.py FOLDER    # FOLDER/8b.gguf (4.9 GB) and FOLDER/1b.gguf (0.8 GB), as Q4_K_M
    python benchmarks/random_gguf.py FOLDER --type IQ3_S    # every matrix of one type
    python benchmarks/random_gguf.py FOLDER --shapes qwen3-30b-a3b gpt-oss-20b

The first two have Llama 3's shapes and one vocabulary, so one can draft for the other, but it is almost never right.
"""

import argparse
import itertools
import math
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from model_shapes import SHAPES, Llama
from numpy.typing import NDArray

SPECIAL = ["<|begin_of_text|>", "<|end_of_text|>", *(f"<|reserved_special_token_{i}|>" for i in range(254))]
POOL_BLOCKS = 131_101  # a prime above any row count, so that no two rows of a matrix are equal
TYPES = ["Q8_0", "Q4_0", "Q5_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "MXFP4"]
SCALE_PLACES = {Type.Q2_K: 80, Type.Q3_K: 108, Type.Q6_K: 208}  # in a block; otherwise at its start
MIDDLE_LEVELS = {Type.Q2_K: 1.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5}  # of the types whose scale a minimum follows
# By the end of a tensor's name. A large bias would send every token to the same experts, and a decay rate that is not
# negative would let a recurrent state grow without bound.
CONSTANTS = {"bias": 0.0, "ssm_a": -0.1}


def set_scales(blocks: NDArray[np.uint8], kind: Type, scale: float) -> None:
    if kind == Type.MXFP4:
        blocks[:, 0] = 128 + round(math.log2(scale))
        return
    halves = [scale, MIDDLE_LEVELS[kind] * scale] if kind in MIDDLE_LEVELS else [scale]
    at = SCALE_PLACES.get(kind, 0)
    blocks[:, at : at + 2 * len(halves)] = np.array(halves, np.float16).view(np.uint8)


def random_matrix(rows: int, columns: int, kind: Type, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Blocks of random bytes, scaled so that a product keeps the size of its input."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = rows * columns // values
    pool = np.frombuffer(rng.bytes(min(count, POOL_BLOCKS) * size), np.uint8).reshape(-1, size).copy()
    set_scales(pool, kind, 1)
    set_scales(pool, kind, 1 / math.sqrt(columns) / float(gguf.dequantize(pool[:256], kind).std()))
    return np.resize(pool, (rows, count * size // rows))


def random_tensor(sizes: tuple[int, ...], kind: Type, rng: np.random.Generator) -> NDArray[np.uint8 | np.float32]:
    if kind != Type.F32:
        return random_matrix(math.prod(sizes[:-1]), sizes[-1], kind, rng)
    if len(sizes) == 1:
        return np.ones(sizes, np.float32)
    return rng.standard_normal(sizes, np.float32) / np.float32(math.sqrt(sizes[-1]))


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Every byte, then pairs and triples of them, and the special tokens last."""
    visible = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
    alphabet = [chr(code) for code in [*visible, *range(256, 512 - len(visible))]]
    words = ("".join(word) for length in (1, 2, 3) for word in itertools.product(alphabet, repeat=length))
    tokens = list(itertools.islice(words, size - len(SPECIAL)))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens + SPECIAL)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * len(SPECIAL))
    writer.add_token_merges([f"{token[:cut]} {token[cut:]}" for token in tokens for cut in range(1, len(token))])
    writer.add_bos_token_id(len(tokens))
    writer.add_eos_token_id(len(tokens) + 1)


def write(path: Path, shape: Llama, only: Type | None) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    listed = list(shape.tensors())
    if only is None:
        writer.add_file_type(shape.file_type)
    else:
        listed = [(name, sizes, kind if kind in (Type.F32, Type.I64) else only) for name, sizes, kind in listed]
    shape.add_keys(writer)
    add_vocabulary(writer, shape.vocab)
    for name, sizes, kind in listed:
        values, size = gguf.GGML_QUANT_SIZES[kind]
        writer.add_tensor_info(name, sizes, np.dtype(np.float32), math.prod(sizes) // values * size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for name, sizes, kind in listed:  # one at a time, so that memory holds only the largest
        if kind == Type.I64:  # a head's token ids
            writer.write_tensor_data(np.arange(sizes[0], dtype=np.int64))
            continue
        constant = CONSTANTS.get(name.rsplit(".", 1)[1])
        data = random_tensor(sizes, kind, rng) if constant is None else np.full(sizes, constant, np.float32)
        writer.write_tensor_data(data)
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["8b", "1b"])
    parser.add_argument("--type", choices=TYPES, help="of every matrix, instead of the mix of Q4_K_M")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.shapes:
        path = arguments.folder / f"{name}.gguf"
        write(path, SHAPES[name], Type[arguments.type] if arguments.type else None)
        print(path)


if __name__ == "__main__":
    main()
