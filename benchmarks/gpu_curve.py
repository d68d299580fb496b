#!/usr/bin/env python3
"""Times one pass by its number of tokens on a GPU, on random weights of a Llama's shape, beside PyTorch if it is there.

Both compute logits for every token up to 16, and for the last of 128. A figure is the median of whole passes, each
waited for. PyTorch runs BF16 activations on tensor cores, replays a CUDA graph, and keeps no cache, all in its favour.
"""

import argparse
import importlib.util
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOKENS = (1, 2, 4, 6, 8, 16, 128)
FORMATS = ("bf16", "q8_0", "q4_0")
GOAL_BANDWIDTH_SHARE = 0.75  # of peak bandwidth, at one token in BF16
GOAL_TIME_RATIO = 1.15  # of a 16-token pass to a one-token pass


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int


# As in shape/shape_curve.cpp.
SHAPES = {"tiny": Shape(2, 256, 512, 4, 2, 64, 1024), "8b": Shape(32, 4096, 14336, 32, 8, 128, 128256)}


@dataclass(frozen=True)
class Curve:
    name: str
    megabytes: float  # that a pass must read
    times: dict[int, float]  # milliseconds by tokens

    def bandwidth(self) -> float:
        """At one token, in GB/s."""
        return self.megabytes / self.times[1]

    def ratio(self) -> float:
        return self.times[16] / self.times[1]


@dataclass(frozen=True)
class Measured:
    device: str
    peak: float  # GB/s, or 0 if unknown
    curves: list[Curve]  # with no context first


def parse(output: str) -> Measured:
    """Reads what shape_curve prints."""
    sizes = re.search(r"^(.*), (\d+) MB of weights, (\d+) MB of keys and values$", output, re.MULTILINE)
    if sizes is None:
        sys.exit(f"gpu_curve: cannot read shape_curve's output: {output!r}")
    curves: list[Curve] = []
    for weights, depth, pairs in re.findall(r"^(\w+) at depth (\d+), tokens:ms(.*)$", output, re.MULTILINE):
        times = {int(tokens): float(ms) for tokens, ms in re.findall(r"(\d+):(\S+)", pairs)}
        if depth == "0":
            curves.insert(0, Curve(f"Brinco {weights}", float(sizes[2]), times))
        else:
            curves.append(Curve(f"Brinco {weights} after {depth} tokens", float(sizes[2]) + float(sizes[3]), times))
    peak = re.search(r"^peak bandwidth (\d+) GB/s$", output, re.MULTILINE)
    return Measured(sizes[1], float(peak[1]) if peak else 0, curves)


def run_brinco(options: argparse.Namespace, weights: str) -> Measured:
    device = ["--cuda"] if options.device == "cuda" else []
    depth = options.depth if weights == "bf16" else 0
    command = [str(options.program), *device, options.shape, weights, str(depth), str(options.rounds)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"gpu_curve: {' '.join(command)} ended with status {done.returncode}")
    return parse(done.stdout)


class TorchLlama:
    """The same work as Brinco's model, with stacked projections and tied embeddings."""

    def __init__(self, shape: Shape, device: str) -> None:
        import torch

        def matrix(outputs: int, inputs: int) -> Any:
            return torch.empty(outputs, inputs, dtype=torch.bfloat16, device=device).normal_(0, inputs**-0.5)

        self.shape = shape
        self.embedding = matrix(shape.vocab, shape.width)
        self.norm = matrix(1, shape.width)[0]
        self.rope_table = matrix(max(TOKENS), shape.head_dim)
        self.layers = [
            (
                matrix((shape.heads + 2 * shape.kv_heads) * shape.head_dim, shape.width),
                matrix(shape.width, shape.heads * shape.head_dim),
                matrix(2 * shape.feed_forward, shape.width),
                matrix(shape.width, shape.feed_forward),
            )
            for _ in range(shape.layers)
        ]

    def megabytes(self) -> float:
        return float(self.embedding.nbytes + sum(matrix.nbytes for layer in self.layers for matrix in layer)) / 1e6

    def forward(self, tokens: Any) -> Any:
        import torch
        from torch.nn import functional

        shape, rows = self.shape, len(tokens)
        cos, sin = self.rope_table[:rows].chunk(2, dim=-1)
        x = self.embedding[tokens]
        for projections, attention_out, up, down in self.layers:
            heads = functional.linear(functional.rms_norm(x, (shape.width,), self.norm), projections)
            heads = heads.view(1, rows, -1, shape.head_dim).transpose(1, 2)
            unrotated, values = heads.split([shape.heads + shape.kv_heads, shape.kv_heads], dim=1)
            first, second = unrotated.chunk(2, dim=-1)
            rotated = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
            queries, keys = rotated.split([shape.heads, shape.kv_heads], dim=1)
            attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
            x = torch.addmm(x, attended.transpose(1, 2).reshape(rows, -1), attention_out.T)
            gate, factor = functional.linear(functional.rms_norm(x, (shape.width,), self.norm), up).chunk(2, dim=-1)
            x = torch.addmm(x, functional.silu(gate) * factor, down.T)
        return functional.linear(
            functional.rms_norm(x if rows <= 16 else x[-1:], (shape.width,), self.norm), self.embedding
        )


def torch_pass(model: TorchLlama, count: int, device: str) -> Callable[[], object]:
    """A whole pass, ready to be timed."""
    import torch

    tokens = torch.arange(count, device=device)
    model.forward(tokens)  # The first call initialises the libraries, which a graph cannot record.
    if device != "cuda":
        return lambda: model.forward(tokens)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model.forward(tokens)

    def replay() -> object:
        graph.replay()
        torch.cuda.synchronize()
        return tokens  # This keeps alive the tensor that the graph reads.

    return replay


def run_torch(options: argparse.Namespace) -> Curve | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    if options.device == "cuda" and not torch.cuda.is_available():
        return None
    model = TorchLlama(SHAPES[options.shape], options.device)
    times = {}
    for count in TOKENS:
        run = torch_pass(model, count, options.device)
        samples = []
        for _ in range(options.rounds + 1):
            start = time.perf_counter()
            run()
            samples.append(1e3 * (time.perf_counter() - start))
        times[count] = statistics.median(samples[1:])
    return Curve(f"PyTorch {torch.__version__} bf16", model.megabytes(), times)


def table_row(curve: Curve, peak: float) -> str:
    times = " | ".join(f"{curve.times[tokens]:.2f}" for tokens in TOKENS)
    share = f"{curve.bandwidth() / peak:.0%}" if peak else "unknown"
    return f"| {curve.name} | {times} | {curve.ratio():.2f} | {curve.bandwidth():.0f} | {share} |"


def verdict(curve: Curve, peak: float) -> str:
    def word(met: bool) -> str:
        return "met" if met else "NOT met"

    share = word(curve.bandwidth() >= GOAL_BANDWIDTH_SHARE * peak) if peak else "unknown"
    ratio = word(curve.ratio() <= GOAL_TIME_RATIO)
    return (
        f"One token at {GOAL_BANDWIDTH_SHARE:.0%} of peak: {share}. "
        f"16 tokens within {GOAL_TIME_RATIO}x of one: {ratio}."
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built shape_curve")
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--depth", type=int, default=4096, help="tokens of context for a second curve in BF16")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args(arguments)

    first = run_brinco(options, FORMATS[0])
    print(
        f"Milliseconds of a pass on {first.device}" + (f", whose peak is {first.peak:.0f} GB/s" if first.peak else "")
    )
    print(f"\n| Tokens | {' | '.join(map(str, TOKENS))} | 16 over 1 | GB/s at 1 | Of peak |")
    print("|---|" + "--:|" * (len(TOKENS) + 3))
    for weights in FORMATS:
        for curve in (first if weights == FORMATS[0] else run_brinco(options, weights)).curves:
            print(table_row(curve, first.peak))
    peer = run_torch(options)
    print(table_row(peer, first.peak) if peer else "\nThere is no PyTorch for this device.")
    print("\n" + verdict(first.curves[0], first.peak))


if __name__ == "__main__":
    main(sys.argv[1:])
