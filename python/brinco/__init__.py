"""Language models with speculative decoding that never changes the text."""

from brinco._engine import Engine, Stream
from brinco._native import Error
from brinco._native import version as __version__
from brinco._options import Message, Model, Options, Prompt
from brinco._plan import plan
from brinco._results import Chunk, Logprobs, Result, Stats, Status

__all__ = [
    "Chunk",
    "Engine",
    "Error",
    "Logprobs",
    "Message",
    "Model",
    "Options",
    "Prompt",
    "Result",
    "Stats",
    "Status",
    "Stream",
    "__version__",
    "plan",
]
