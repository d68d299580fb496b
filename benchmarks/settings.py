"""Each engine's flags, and the search for a peer's fastest ones."""

from collections.abc import Callable
from dataclasses import dataclass

from results import BenchmarkError, Setting

BRINCO = "brinco"
LLAMA = "llama.cpp"
IK = "ik_llama.cpp"
TRANSFORMERS = "transformers"


@dataclass(frozen=True)
class PeerFlags:
    """The flags that select each mode of one peer's llama-server."""

    always: str
    chain: str  # a draft model; the placeholders are the number of draft tokens and the minimum probability
    ngram: str
    second_lookup: tuple[str, str]
    extras: tuple[tuple[str, str], ...] = ()


# The peers' default n-gram sizes suit GPUs: they wait for 12 or 24 matching tokens, then guess 48 or more.
PEER_FLAGS = {
    LLAMA: PeerFlags(
        always="",
        chain="--spec-type draft-simple --spec-draft-n-max {} --spec-draft-p-min {}",
        ngram="--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 3",
        second_lookup=(
            "ngram-mod",
            "--spec-type ngram-mod --spec-ngram-mod-n-match 5 --spec-ngram-mod-n-min 2 --spec-ngram-mod-n-max 7",
        ),
    ),
    IK: PeerFlags(
        always="-rtr",
        chain="--spec-type draft:n_max={},p_min={}",
        ngram="--spec-type ngram-simple:n_max=3,n_min=1,ngram_size_n=3,ngram_size_m=3",
        second_lookup=("suffix", "--spec-type suffix:n_max=7,n_min=2,suffix_min_match_len=5"),
        extras=(("autotune", "--spec-type draft --spec-autotune"),),
    ),
}

# Drafts of 3 and 7 make passes of 4 and 8 rows, which fill the peers' matrix tiles.
CHAINS = ((1, 0.0), (2, 0.0), (3, 0.0), (5, 0.0), (3, 0.4), (7, 0.6))


def peer_setting(engine: str, name: str, *flags: str) -> Setting:
    joined = " ".join(part for part in flags if part)
    return Setting(engine, name, joined, "--spec-type" in joined or "--spec-default" in joined)


def defaults(engine: str) -> list[Setting]:
    """Plain decoding and one speculative setting."""
    if engine == BRINCO:
        return [Setting(engine, "plain", "--spec off", False), Setting(engine, "default", "--draft {draft}", True)]
    if engine == TRANSFORMERS:
        return [Setting(engine, "plain", "", False), Setting(engine, "assisted", "", True)]
    peer = PEER_FLAGS[engine]
    return [
        peer_setting(engine, "plain", peer.always),
        peer_setting(engine, "draft 3", peer.always, "-md {draft}", peer.chain.format(3, 0.0)),
    ]


def parse(text: str) -> Setting:
    """Reads ENGINE:NAME=FLAGS."""
    label, equals, flags = text.partition("=")
    engine, _, name = label.partition(":")
    if not equals or not name or engine not in (BRINCO, *PEER_FLAGS):
        raise BenchmarkError(f"--setting {text}: expected ENGINE:NAME=FLAGS, with {BRINCO}, {LLAMA} or {IK}")
    if engine == BRINCO:
        return Setting(engine, name, flags, "--spec off" not in " ".join(flags.replace("=", " ").split()))
    return peer_setting(engine, name, flags)


def search(engine: str, cost: Callable[[Setting], float]) -> None:
    """Calls `cost` to measure settings in stages. Each stage starts from the fastest setting of the one before."""
    peer = PEER_FLAGS[engine]
    attention = [
        peer_setting(engine, "plain", peer.always, "-fa on"),
        peer_setting(engine, "plain, -fa off", peer.always, "-fa off"),
    ]
    base = min(attention, key=cost).flags
    chains = {
        f"draft {length}" + (f", p_min {p_min}" if p_min else ""): "-md {draft} " + peer.chain.format(length, p_min)
        for length, p_min in CHAINS
    }
    best = min(chains, key=lambda name: cost(peer_setting(engine, name, base, chains[name])))
    cost(peer_setting(engine, "ngram", base, peer.ngram))
    for name, flags in (("ngram", peer.ngram), peer.second_lookup):
        cost(peer_setting(engine, f"{name} + {best}", base, flags, chains[best]))
    for name, flags in peer.extras:
        cost(peer_setting(engine, name, base, "-md {draft}", flags))
