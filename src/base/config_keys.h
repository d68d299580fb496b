// Keys of ConfigValues that Brinco adds. A file format uses them to tell a model family what config.json cannot
// express.
#pragma once

namespace brinco {

// Gemma's and Qwen3.5's norms multiply by 1 + weight. A format that stores that sum, as GGUF does, sets this flag.
inline constexpr const char* kNormsIncludeOne = "brinco.norms_include_one";

// Set if value head h of a Gated DeltaNet reads key head h % key_heads, as in a GGUF file of Qwen3.5.
inline constexpr const char* kValueHeadsCycleKeys = "brinco.value_heads_cycle_keys";

// Set for a file that holds a model's trained head without the model's layers.
inline constexpr const char* kHeadOnly = "brinco.head_only";

// Set if a head's d2t holds the target's tokens themselves, as in a GGUF file, and not their offsets.
inline constexpr const char* kAbsoluteDraftTokens = "brinco.absolute_draft_tokens";

}  // namespace brinco
