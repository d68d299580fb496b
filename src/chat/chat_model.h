// The one set of rules for reasoning, tool calls and schemas. It works on plain values and knows no wire format: every
// front end reaches it through Engine::prepare and Engine::submit.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/vocabulary.h"
#include "brinco/reply.h"
#include "chat/reply_parser.h"

namespace brinco::chat {

// A model's tokenizer and chat template. They must be thread-safe, and outlive the ChatModel.
struct ModelText {
  const Vocabulary& vocabulary;
  std::function<std::vector<Token>(const Prompt&)> encode;
  std::function<std::string(const Chat&)> render;
};

// Thread-safe.
class ChatModel {
 public:
  explicit ChatModel(ModelText text);

  // As Engine::prepare. Preparing a prepared request changes nothing in it. Throws InvalidArgument for a tool choice
  // that cannot be met, and whatever the template and the tokenizer throw.
  PreparedRequest prepare(Request request) const;

 private:
  bool template_prints_tools() const;
  bool ends_with(std::span<const Token> prompt, std::string_view marker) const;

  ModelText text_;
  const Dialect& dialect_ = default_dialect();
  std::map<Token, std::string_view> hidden_markers_;  // as in ReplyReader::State
  bool has_reasoning_token_ = false;                  // the closing marker is one token, so the model was trained on it

  // Found on first use, so that loading a model never runs its template.
  mutable std::once_flag probed_;
  mutable bool prints_tools_ = false;
};

}  // namespace brinco::chat
