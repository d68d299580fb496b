#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flags.h"
#include "cli/interrupts.h"
#include "cli/prompts.h"
#include "cli/reply_printer.h"
#include "cli/run.h"
#include "cli/text_input.h"

namespace brinco::cli {
namespace {

// The lines of standard input, without their ends.
class LineReader {
 public:
  explicit LineReader(const Interrupts& interrupts) : interrupts_(interrupts) {}

  bool interactive() const { return interactive_; }

  // Empty at the end of the input.
  std::optional<std::string> next() {
    if (interactive_ && !ended_) print_aside("> ");
    std::size_t searched = 0;
    while (!ended_ && buffer_.find('\n', searched) == std::string::npos) {
      searched = buffer_.size();
      if (interrupts_.wait_for_input()) {
        ended_ = !read_more_input(buffer_);
        if (ended_ && interactive_) print_aside("\n");
      } else if (interactive_) {
        buffer_.clear();
        searched = 0;
        print_aside("\nCtrl-D ends the chat.\n> ");
      } else {
        fail("interrupted");
      }
    }
    if (buffer_.empty()) return std::nullopt;
    std::string line = buffer_.substr(0, buffer_.find('\n'));
    buffer_.erase(0, line.size() + 1);
    if (interactive_ && line.size() == kTerminalLineBytes) note("The terminal cut that line at 4,095 bytes.");
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }

 private:
  static constexpr std::size_t kTerminalLineBytes = 4095;  // Linux drops the rest without a word

  const Interrupts& interrupts_;
  const bool interactive_ = ::isatty(STDIN_FILENO) == 1;
  std::string buffer_;
  bool ended_ = false;
};

// If `chat` leaves no room for a reply, drops the oldest turns until it takes half the context, and says how many
// went. Every drop makes the models read the rest again, so it is better done seldom and by a lot.
int make_room(Chat& chat, const Engine& engine, std::optional<int> max_tokens) {
  std::vector<Message>& messages = chat.messages;
  const int context = engine.context();
  const int room = max_tokens ? std::min(*max_tokens, context / 2) : std::min(1024, context / 4);
  const auto length = [&] { return std::ssize(engine.tokenize(chat)); };
  if (length() + room <= context) return 0;
  const int first = messages.front().role == "system" ? 1 : 0;
  int dropped = 0;
  for (; std::ssize(messages) > first + 1 && length() > context / 2; ++dropped) {
    messages.erase(messages.begin() + first, messages.begin() + first + 2);
  }
  return dropped;
}

class Conversation {
 public:
  Conversation(const ChatFlags& flags, Chat opening, Request request, Engine& engine)
      : engine_(engine),
        request_(std::move(request)),
        printer_(flags.run, flags.show_drafts, engine.context()),
        history_(std::move(opening)) {
    Chat first = history_;
    first.messages.push_back({"user", "Hello"});
    note_unread(first, std::bind_front(&Engine::tokenize, &engine));
  }

  // Starts the reply to `text`. If that throws, the conversation is as it was.
  Stream ask(const std::string& text, const std::string& origin) {
    Chat chat = history_;
    chat.messages.push_back({"user", text});
    const int dropped = make_room(chat, engine_, request_.max_tokens);
    request_.prompt = chat;
    Stream stream = submit(engine_, request_, origin);
    history_ = std::move(chat);
    if (dropped > 0) {
      note(cat("The context of ", engine_.context(), " tokens is full: dropped the oldest ",
               dropped == 1 ? "turn" : cat(dropped, " turns"), "."));
    }
    return stream;
  }

  // A stopped reply stays in the conversation as far as it got.
  void answer(Stream& stream, const Interrupts& interrupts) {
    {
      const Interrupts::Canceller canceller(interrupts, stream);
      history_.messages.push_back({"assistant", printer_.show(stream).text});
    }
    printer_.summarise();
  }

 private:
  Engine& engine_;
  Request request_;
  ReplyPrinter printer_;
  Chat history_;
};

void chat(const ChatFlags& flags) {
  Request request = make_request(flags.run);
  Chat opening = read_opening(flags.chat);
  Engine engine = load_engine(flags.run.engine);
  if (!engine.has_chat_template()) {
    fail(flags.run.engine.model, ": the model has no chat template; `brinco generate` can continue a text with it");
  }
  suggest_draft(flags.run, engine);
  Conversation conversation(flags, std::move(opening), std::move(request), engine);
  const Interrupts interrupts;
  LineReader lines(interrupts);
  if (lines.interactive()) note("Ctrl-C stops a reply. Ctrl-D ends the chat.");

  for (int number = 1; const std::optional<std::string> line = lines.next(); ++number) {
    const std::string origin = lines.interactive() ? "message" : cat("standard input, line ", number);
    std::optional<Stream> stream;
    try {
      require_utf8(*line, origin);
      const std::string text = decode_text(*line, origin);
      if (!trim(text).empty()) stream = conversation.ask(text, origin);
    } catch (const InvalidArgument&) {
      throw;  // about a flag, so no other message would do better
    } catch (const Error& error) {
      if (!lines.interactive()) throw;
      note(cat("brinco: ", error.what()));
    }
    if (stream) conversation.answer(*stream, interrupts);
  }
}

}  // namespace

Command chat_command() {
  return make_command("chat", "Hold a conversation", chat, [](Parser& command, ChatFlags& flags) {
    add_template_flags(command, flags.chat);
    add_run_flags(command, flags.run);
    add_reply_flags(command, flags.run.request, flags.show_drafts);
  });
}

}  // namespace brinco::cli
