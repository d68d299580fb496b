// The one set of rules for reasoning, tool calls and schemas. It works on plain values and knows no wire format: every
// front end reaches it through Engine::prepare and Engine::submit.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/vocabulary.h"
#include "brinco/reply.h"
#include "chat/history.h"
#include "chat/reply_parser.h"
#include "chat/special_tokens.h"
#include "schema/reply_rules.h"

namespace brinco {

struct Request::Prepared {
  schema::ReplyRules calls;  // without `schema` and `after`, which stay in the request
  // Stop strings do not apply between these markers. Unset if they apply everywhere.
  std::optional<chat::ReasoningMarkers> reasoning;
  bool reasoning_opened = false;            // by the prompt
  std::vector<Token> markers{};             // the special tokens that the reader turns into text
  std::vector<std::string> answer_opens{};  // if there are any, one must come before a value of the request's schema
};

namespace chat {

// A model's tokenizer and chat template. They must be thread-safe, and outlive the ChatModel.
struct ModelText {
  const Vocabulary& vocabulary;
  std::function<std::vector<Token>(const Prompt&)> encode;  // gets only text and tokens
  std::function<std::string(const Chat&)> render;
  // Encodes what `render` made. The second argument is as in Tokenizer::encode.
  std::function<std::vector<Token>(const std::string& text, std::string_view separator)> encode_rendered;
};

// Whether the reply to a prepared request is constrained by a schema, its own or a tool's.
bool has_json_rules(const Request& request);

// The constraint on the reply to a prepared request, if it has one. Throws InvalidArgument.
std::optional<schema::ReplyRules> reply_rules(const Request& request);

// Thread-safe.
class ChatModel {
 public:
  explicit ChatModel(ModelText text, bool escape_special_tokens = false);

  // As Engine::prepare. Preparing a prepared request changes nothing in it. Throws InvalidArgument for a tool choice
  // that cannot be met, and whatever the template and the tokenizer throw.
  PreparedRequest prepare(Request request) const;

  // The tokens that prepare() gives for a request with only this prompt.
  std::vector<Token> encode(const Prompt& prompt) const;

  // The text that encode() tokenises, apart from the escaping of special tokens.
  std::string render(const Chat& chat) const { return render_chat(chat, {}, ""); }

  const Dialect& dialect() const { return profile().dialect; }

 private:
  struct Profile {
    TemplateTraits traits;
    Dialect dialect;
    std::map<Token, std::string> hidden_markers;  // as in ReplyReader::State
    bool has_reasoning_token = false;             // the closing marker is one token, so the model was trained on it
  };

  const Profile& profile() const;
  std::vector<Token> encode_chat(Chat chat, const std::optional<ToolChoice>& choice) const;
  std::string render_chat(Chat chat, const std::optional<ToolChoice>& choice, const std::string& separator) const;
  std::string render_fitted(Chat chat) const;
  std::string render_continued(Chat chat) const;
  void place_constraint(Request& request, Request::Prepared& prepared, std::span<const Token> prompt) const;
  bool ends_with(std::span<const Token> prompt, std::string_view marker) const;

  ModelText text_;
  std::optional<SpecialSpellings> escaped_;

  // Found on first use, so that loading a model never runs its template.
  mutable std::once_flag probed_;
  mutable Profile profile_;
};

}  // namespace chat
}  // namespace brinco
