"""Language models with speculative decoding that never changes the text."""

from brinco._engine import Engine, Stream
from brinco._native import Error
from brinco._native import version as __version__
from brinco._option_table import Options
from brinco._options import Message, Model, Prompt
from brinco._plan import plan
from brinco._results import Chunk, Logprobs, Reply, Result, Stats, Status, ToolCall

__all__ = [
    "Chunk",
    "Engine",
    "Error",
    "Logprobs",
    "Message",
    "Model",
    "Options",
    "Prompt",
    "Reply",
    "Result",
    "Stats",
    "Status",
    "Stream",
    "ToolCall",
    "__version__",
    "plan",
]
