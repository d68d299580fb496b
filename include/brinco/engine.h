// Brinco's public API: load, submit, stream, cancel. Failures throw brinco::Error.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "brinco/download.h"
#include "brinco/error.h"
#include "brinco/request.h"

namespace brinco {

class CustomDrafter;  // in brinco/drafter.h

// The library's release, such as "1.2.3".
const char* version();

struct EngineOptions {
  std::string model;           // a Hugging Face folder, a GGUF file or a hub name
  std::string draft;           // the same, "self" for a 4-bit copy of the target, "auto", or empty for none
  std::string quant;           // "f32", "q8_0" or "q4_0"; empty runs the weights as stored
  std::string draft_quant;     // the same; empty turns a float draft into q8_0
  std::string kv;              // "f16" or "f32"; empty is f16, and f32 for T5
  std::string device = "cpu";  // or "reference"
  int context = 0;             // 0 is the model's own, cut to what fits in memory
  int threads = 0;             // 0 is what affinity and cgroup limits allow
  DownloadProgress on_download;
  std::function<void(const std::string& line)> on_notice;  // things a user should know, such as a context cut short
  std::uint64_t memory = 0;    // bytes for weights, caches and work; 0 is what the system has available
  int cache_tokens = 0;        // of all requests together; 0 is what `memory` leaves, or up to eight contexts
  bool keep_prefixes = false;  // unless those two size the cache, idle prefixes may take the weights' size, not 5%
  std::vector<std::shared_ptr<CustomDrafter>> drafters{};  // at most four, which work beside the built-in ones
  std::function<void()> on_loading{};  // called between tensors; like on_download, it may throw to end the load
};

// One reply in the making. Destroying it cancels the request. It may outlive its engine, which cancels it too.
class Stream {
 public:
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  // Blocks for the next token; empty once the reply has ended. The chunks' texts add up to Result::text, unless the
  // request was cancelled. One thread at a time.
  std::optional<Chunk> next();

  // Whether next() would return at once.
  bool ready() const;

  // Whether result() would return at once.
  bool done() const;

  // Blocks until the reply has ended, whether or not its chunks were read.
  Result result();

  // Work stops within a step. Any thread may call this, also while another waits in next() or result().
  void cancel();

 private:
  friend class Engine;
  struct State;
  explicit Stream(std::shared_ptr<State> state);
  std::shared_ptr<State> state_;
};

// A target model, its drafters and the thread that runs them. Every method is thread-safe, and requests that overlap
// share passes without changing each other's output.
class Engine {
 public:
  static Engine load(const EngineOptions& options);

  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  // Throws InvalidArgument at once for a request that cannot run.
  Stream submit(const Request& request);

  // For event loops. `on_ready` is called on the engine's thread after each step that gave the stream chunks or its
  // end, possibly before this returns and after the stream is gone. It must not block or throw.
  Stream submit(const Request& request, std::function<void()> on_ready);

  // The tokens that submit() would give the model.
  std::vector<Token> tokenize(const Prompt& prompt) const;

  // The text that these tokens make in a reply. Special tokens make none, and broken characters become U+FFFD.
  std::string detokenize(const std::vector<Token>& tokens) const;

  // Token ids run from 0 to one less than this.
  int vocabulary_size() const;

  bool has_chat_template() const;

  // The most tokens that a prompt and its reply may hold together.
  int context() const;

  // Drops cached prefixes and remembered replies, so that the next request starts cold.
  void forget();

 private:
  friend struct EngineInternals;
  class Impl;
  explicit Engine(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace brinco
