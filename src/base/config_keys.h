// Keys of ConfigValues that Brinco adds. A file format uses them to tell a model family what config.json cannot
// express.
#pragma once

namespace brinco {

// Gemma's norms multiply by 1 + weight. A format that stores that sum, as GGUF does, sets this flag.
inline constexpr const char* kNormsIncludeOne = "brinco.norms_include_one";

}  // namespace brinco
