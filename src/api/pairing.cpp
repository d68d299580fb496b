#include "api/pairing.h"

#include "base/fail.h"
#include "draft/bridge_drafter.h"

namespace brinco {
namespace {

// Mapping token by token needs the draft to have this share of the target's tokens, or it cannot follow the text.
constexpr int kLeastPercent = 90;

// A tokenizer that cannot encode and decode this text unchanged would damage most texts.
constexpr std::string_view kOrdinaryText = "Pack my box with 12 jugs (or so),\nand  quiz: \"Who fled over it?\"";

using SharedCheckpoint = std::shared_ptr<const Checkpoint>;

SharedCheckpoint borrow(const Checkpoint& checkpoint) { return {SharedCheckpoint(), &checkpoint}; }

SharedCheckpoint open_draft(const std::string& name, const Checkpoint& target, const EngineOptions& options) {
  if (name == "self") return borrow(target);
  if (name == "auto") throw InvalidArgument("draft", cat("no small model is known for ", options.model, "; name one"));
  if (name != options.draft && options.on_notice) options.on_notice("drafting with " + name);
  return std::make_shared<Checkpoint>(name, Checkpoint::Need::kWeights, hub_callbacks(options));
}

Description describe_draft(const Checkpoint& draft, const EngineOptions& options) {
  std::string quant = options.draft_quant;
  if (quant.empty() && options.draft == "self") quant = "q4_0";
  if (quant.empty()) {
    Description stored = describe(draft, "", options.kv, options.context);
    if (stored.stored_quantised) return stored;
  }
  return describe(draft, quant.empty() ? "q8_0" : quant, options.kv, options.context);
}

// The codec keeps the checkpoint open.
TextCodec make_codec(const SharedCheckpoint& checkpoint, int width) {
  return {checkpoint->vocabulary(), width, [checkpoint](std::string_view text, std::vector<Token>& out) {
            const std::vector<Token> tokens = checkpoint->encode_fragment(std::string(text));
            out.insert(out.end(), tokens.begin(), tokens.end());
          }};
}

// The special tokens that a tokenizer puts before a text.
std::vector<Token> opening_of(const Checkpoint& checkpoint, const TextCodec& codec) {
  std::vector<Token> tokens = checkpoint.encode(std::string("a"));
  tokens.erase(std::find_if(tokens.begin(), tokens.end(), [&](Token token) { return !codec.is_special(token); }),
               tokens.end());
  return tokens;
}

bool keeps_ordinary_text(TextCodec& codec) {
  std::vector<Token> tokens;
  codec.encode(kOrdinaryText, tokens);
  std::string text;
  for (const Token token : tokens) text += codec.text(token);
  return text == kOrdinaryText;
}

void try_bridge(const Checkpoint& target, const ModelShape& shape, Pairing& pairing) {
  pairing.reason += cat(", under the ", kLeastPercent, "% that mapping needs, ");
  if (shape.has_encoder() || pairing.description.shape.has_encoder()) {
    pairing.reason += "and a model with an encoder cannot be bridged through text";
    return;
  }
  Bridge bridge{make_codec(borrow(target), shape.vocab),
                make_codec(pairing.checkpoint, pairing.description.shape.vocab)};
  for (TextCodec* codec : {&bridge.draft, &bridge.target}) {
    if (keeps_ordinary_text(*codec)) continue;
    pairing.reason += cat("and the ", codec == &bridge.draft ? "draft" : "target",
                          "'s tokenizer changes or drops letters, digits or spacing, so text cannot bridge them");
    return;
  }
  bridge.opening = opening_of(*pairing.checkpoint, bridge.draft);
  pairing.fit = Fit::kBridged;
  pairing.reason += "so its guesses go through text";
  pairing.make_drafter = [bridge = std::move(bridge)](Runner& runner) {
    return std::make_unique<BridgeDrafter>(runner, bridge);
  };
}

}  // namespace

const char* fit_name(Fit fit) {
  constexpr const char* kNames[] = {"same_ids", "mapped", "bridged", "unusable"};
  return kNames[static_cast<int>(fit)];
}

std::string draft_name(const std::string& draft, const ConfigValues& target) {
  const std::string known = draft == "auto" ? known_draft(target) : "";
  return known.empty() ? draft : known;
}

Pairing pair_with_draft(const Checkpoint& target, const ModelShape& shape, const EngineOptions& options) {
  Pairing pairing{.name = draft_name(options.draft, target.config())};
  pairing.checkpoint = open_draft(pairing.name, target, options);
  pairing.description = describe_draft(*pairing.checkpoint, options);
  TokenMap map(target.vocabulary(), shape.vocab, pairing.checkpoint->vocabulary(), pairing.description.shape.vocab);
  const Overlap& overlap = pairing.overlap = map.overlap();
  pairing.reason =
      cat("the draft's tokenizer has ", overlap.shared, " of the target's ", overlap.target_tokens, " tokens");
  if (overlap.shared * 100 < overlap.target_tokens * kLeastPercent) {
    try_bridge(target, shape, pairing);
    return pairing;
  }
  pairing.fit = overlap.same_id == overlap.target_tokens ? Fit::kSameIds : Fit::kMapped;
  pairing.reason += pairing.fit == Fit::kSameIds
                        ? ", all under the same ids"
                        : cat(", ", overlap.same_id, " under the same id, so they are mapped by their spelling");
  pairing.make_drafter = [map = std::move(map)](Runner& runner) { return std::make_unique<ModelDrafter>(runner, map); };
  return pairing;
}

}  // namespace brinco
