// Keys of ConfigValues that are Brinco's own, by which a file format tells a family what config.json has no word for.
#pragma once

namespace brinco {

// Gemma's norms multiply by 1 + weight. A format that stores that sum, as GGUF does, sets this flag.
inline constexpr const char* kNormsIncludeOne = "brinco.norms_include_one";

}  // namespace brinco
