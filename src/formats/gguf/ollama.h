// Ollama's converter writes Gemma 3 in a layout of its own.
#pragma once

#include "formats/gguf/header.h"

namespace brinco::gguf {

// Set in the metadata if the file gives SentencePiece's user-defined pieces the type of normal ones.
inline constexpr char kUserDefinedAsNormal[] = "brinco.user_defined_as_normal";

// If the header is that of Ollama's Gemma 3, rewrites it as llama.cpp's converter would have written it: it renames
// keys, adds those that Ollama takes for granted, and drops the vision tensors. Any other header is left alone.
void adapt_ollama_layout(Header& header);

}  // namespace brinco::gguf
