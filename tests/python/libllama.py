"""llama.cpp's logprobs for given tokens, through its shared library."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int8, c_int32, c_void_p

import numpy as np


class Settings(ctypes.Structure):
    """Room for either of llama.cpp's structs of settings, which are only passed on as it gives them."""

    _fields_ = [("opaque", ctypes.c_uint64 * 128)]


class Batch(ctypes.Structure):
    _fields_ = [
        ("count", c_int32),
        ("tokens", POINTER(c_int32)),
        *((name, c_void_p) for name in ["embeddings", "positions", "sequence_counts", "sequences"]),
        ("outputs", POINTER(c_int8)),
    ]


LOG = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
SIGNATURES = {
    "llama_log_set": (None, LOG, c_void_p),
    "llama_model_default_params": (Settings,),
    "llama_context_default_params": (Settings,),
    "llama_model_load_from_file": (c_void_p, c_char_p, Settings),
    "llama_init_from_model": (c_void_p, c_void_p, Settings),
    "llama_set_n_threads": (None, c_void_p, c_int32, c_int32),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    "llama_encode": (c_int32, c_void_p, Batch),
    "llama_decode": (c_int32, c_void_p, Batch),
    "llama_get_logits": (POINTER(c_float), c_void_p),
    "llama_free": (None, c_void_p),
    "llama_model_free": (None, c_void_p),
}


def batch_of(ids):
    return Batch(len(ids), (c_int32 * len(ids))(*ids), outputs=(c_int8 * len(ids))(*[1] * len(ids)))


class Library:
    def __init__(self, folder):
        self.api = ctypes.CDLL(str(next(folder.glob("libllama.[sd]*"))))
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(self.api, name)
            function.restype, function.argtypes = result, arguments
        self.silence = LOG(lambda *_: None)
        self.api.llama_log_set(self.silence, None)
        self.api.llama_backend_init()

    def logits(self, path, ids, source=None):
        """Row i is for the token after ids[i], with default settings. `source` is the input of an encoder."""
        api = self.api
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        assert model
        context = api.llama_init_from_model(model, api.llama_context_default_params())
        assert context
        api.llama_set_n_threads(context, 1, 1)
        assert source is None or api.llama_encode(context, batch_of(source)) == 0
        assert api.llama_decode(context, batch_of(ids)) == 0
        vocab = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        logits = np.ctypeslib.as_array(api.llama_get_logits(context), (len(ids), vocab)).copy()
        api.llama_free(context)
        api.llama_model_free(model)
        return logits
