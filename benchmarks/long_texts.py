"""Prints the CPU time that `brinco tokenize` takes on long texts with no spaces, less that of loading the tokenizer."""

import argparse
import resource
import subprocess

UNITS = {"One letter": "a", "CJK": "你好世界", "Digits": "1234567890", "Combining marks": "\u0307\u0323"}
SIZES = (250_000, 500_000, 1_000_000)


def cpu_milliseconds(program: str, model: str, text: str, rounds: int) -> float:
    """The least of several runs."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return 1000 * (usage.ru_utime + usage.ru_stime)

    def once() -> float:
        before = used()
        command = [program, "tokenize", "-m", model, "--raw"]
        subprocess.run(command, input=text.encode(), stdout=subprocess.DEVNULL, check=True)
        return used() - before

    return min(once() for _ in range(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--brinco", default="build/brinco", help="the program (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=2, help="runs of each text (default: %(default)s)")
    options = parser.parse_args()
    print(f"| Tokenizer | Loading | {' | '.join(UNITS)} |\n|{'---|' * (len(UNITS) + 2)}")
    for model in options.models:
        loading = cpu_milliseconds(options.brinco, model, "a", options.rounds + 1)
        cells = [model, f"{loading:.0f}"]
        for unit in UNITS.values():
            texts = [unit * (size // len(unit.encode())) for size in SIZES]
            times = [cpu_milliseconds(options.brinco, model, text, options.rounds) - loading for text in texts]
            cells.append(", ".join(f"{time:.0f}" for time in times))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
