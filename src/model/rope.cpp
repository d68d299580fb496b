#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "base/math.h"

namespace brinco {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double positive(const ConfigValues& config, const std::string& key, std::optional<double> fallback = {}) {
  const double value = config.number(key, fallback);
  if (!(value > 1e-6 && value < 1e18)) config.refuse(key, cat("must be a positive number, not ", value));
  return value;
}

}  // namespace

ConfigValues with_default_rope(ConfigValues config, const std::map<std::string, ConfigValues::Value>& usual) {
  const RopeKeys keys;
  if (has_prefix(config, keys.parameters) || has_prefix(config, keys.scaling)) return config;
  for (const auto& [key, value] : usual) config.values[keys.parameters + key] = value;
  return config;
}

Rope::Rope(const ConfigValues& config, int head_dim, int context, const RopeKeys& keys) : context_(context) {
  const std::string prefix = !keys.scaling.empty() && has_prefix(config, keys.scaling) ? keys.scaling : keys.parameters;
  const auto inner_or = [&](const std::string& inner, const std::string& outer) {
    return config.has(prefix + inner) ? prefix + inner : outer;
  };
  const std::string share_key = inner_or("partial_rotary_factor", "partial_rotary_factor");
  const std::string type_key = prefix + (config.has(prefix + "rope_type") ? "rope_type" : "type");
  const std::string type = config.text(type_key, "default");
  const double share = type == "proportional" ? 1 : positive(config, share_key, 1);
  if (share != 1 && !keys.partial) config.refuse(share_key, "other than 1 is not supported");
  const int turned = share <= 1 ? static_cast<int>(head_dim * share) : 0;
  if (turned == 0 || turned % 2 != 0) {
    config.refuse(share_key, cat("must select an even number of a head's ", head_dim, " columns"));
  }
  if (config.flag("rope_interleaved", false)) config.refuse("rope_interleaved", "is not supported");
  if (has_prefix(config, prefix + "full_attention."))
    config.refuse("rope_parameters", "by layer type is not supported");
  const std::string theta_key = inner_or("rope_theta", keys.theta);
  const double theta = positive(config, theta_key, keys.usual_theta);
  if (theta <= 1) config.refuse(theta_key, "must be above 1");
  // Rounded to float at the same points as transformers, whose angles the models were trained with.
  for (int i = 0; i < turned; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(turned);
    frequencies_.push_back(1.0F / static_cast<float>(exp_f64(exponent * log_f64(theta))));
  }
  // A GGUF file holds Llama 3's scaling as a divisor for each frequency.
  for (std::size_t i = 0; config.has("brinco.rope_divisors.0") && i < frequencies_.size(); ++i) {
    frequencies_[i] /= static_cast<float>(positive(config, cat("brinco.rope_divisors.", i)));
  }

  if (type == "linear") {
    const auto factor = static_cast<float>(positive(config, prefix + "factor"));
    for (float& frequency : frequencies_) frequency /= factor;
  } else if (type == "proportional") {
    scale_proportional(config, prefix, share_key);
  } else if (type == "llama3") {
    scale_llama3(config, prefix);
  } else if (type == "longrope" || type == "su" || (type == "yarn" && has_prefix(config, prefix + "short_factor."))) {
    scale_long(config, prefix);  // the first Phi-3 configs have the other two names for it
  } else if (type == "yarn") {
    scale_yarn(config, prefix, theta);
  } else if (type == "dynamic") {
    // Dynamic scaling starts only past the original context, where it makes a logit depend on the text's length.
    context_ = std::min(context_, config.count(prefix + "original_max_position_embeddings", context_));
  } else if (type != "default") {
    config.refuse(
        type_key,
        cat("\"", type, "\" is not supported; default, linear, proportional, dynamic, llama3, yarn and longrope are"));
  }
}

// The frequencies are those of the whole head, but only the fastest share of them turn.
void Rope::scale_proportional(const ConfigValues& config, const std::string& prefix, const std::string& share_key) {
  const double share = config.number(share_key, 1);
  if (!(share >= 0 && share <= 1)) config.refuse(share_key, cat("must be from 0 to 1, not ", share));
  const auto factor = static_cast<float>(positive(config, prefix + "factor", 1));
  const auto turning = static_cast<std::size_t>(share * static_cast<double>(frequencies_.size()));
  for (std::size_t i = 0; i < frequencies_.size(); ++i) frequencies_[i] = i < turning ? frequencies_[i] / factor : 0;
}

// Slow frequencies are divided by the factor, fast ones kept, and those between blended.
void Rope::scale_llama3(const ConfigValues& config, const std::string& prefix) {
  const double factor = positive(config, prefix + "factor");
  const double low = positive(config, prefix + "low_freq_factor");
  const double high = positive(config, prefix + "high_freq_factor");
  if (high <= low) config.refuse(prefix + "high_freq_factor", "must be above low_freq_factor");
  const int original = config.count(prefix + "original_max_position_embeddings", context_);
  for (float& frequency : frequencies_) {
    const double kept = std::clamp((original * double{frequency} / kTurn - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

void Rope::scale_yarn(const ConfigValues& config, const std::string& prefix, double theta) {
  const int original = config.count(prefix + "original_max_position_embeddings", context_);
  const double factor = positive(config, prefix + "factor", static_cast<double>(context_) / original);
  context_ = static_cast<int>(std::clamp<double>(original * factor, context_, 1 << 24));

  const auto gain = [&](double weight) { return factor <= 1 ? 1.0 : 0.1 * weight * log_f64(factor) + 1; };
  const double mscale = config.number(prefix + "mscale", 0);
  const double mscale_all = config.number(prefix + "mscale_all_dim", 0);
  const double usual = mscale != 0 && mscale_all != 0 ? gain(mscale) / gain(mscale_all) : gain(1);
  magnitude_ = static_cast<float>(positive(config, prefix + "attention_factor", usual));

  // The frequency that makes this many turns over the original context.
  const auto pairs = static_cast<double>(frequencies_.size());
  const auto pair_at = [&](double turns) { return pairs * log_f64(original / (turns * kTurn)) / log_f64(theta); };
  double low = pair_at(positive(config, prefix + "beta_fast", 32));
  double high = pair_at(positive(config, prefix + "beta_slow", 1));
  if (config.flag(prefix + "truncate", true)) low = std::floor(low), high = std::ceil(high);
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  if (high == low) high += 0.001;
  for (std::size_t i = 0; i < frequencies_.size(); ++i) {
    const double divided = std::clamp((static_cast<double>(i) - low) / (high - low), 0.0, 1.0);
    frequencies_[i] = static_cast<float>(frequencies_[i] * (1 - divided + divided / factor));
  }
}

// transformers changes factors when a text outgrows the original context. Here one set serves every position, so that a
// logit does not depend on how much was read at once.
void Rope::scale_long(const ConfigValues& config, const std::string& prefix) {
  const std::string name = "original_max_position_embeddings";
  const std::string original_key = config.has(prefix + name) && !config.has(name) ? prefix + name : name;
  const int original = config.count(original_key, 4096);
  if (original == 1) config.refuse(original_key, "must be above 1");
  const double factor = positive(config, prefix + "factor", static_cast<double>(context_) / original);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + log_f64(factor) / log_f64(original));
  magnitude_ = static_cast<float>(positive(config, prefix + "attention_factor", usual));

  const bool stretched = config.number(kAskedContext, 0) > original;
  if (!stretched) context_ = std::min(context_, original);
  const std::string list = prefix + (stretched ? "long_factor" : "short_factor");
  const std::size_t pairs = frequencies_.size();
  if (!config.has(cat(list, ".", pairs - 1)) || config.has(cat(list, ".", pairs))) {
    config.refuse(list, cat("must be a list of ", pairs, " numbers"));
  }
  for (std::size_t i = 0; i < pairs; ++i) frequencies_[i] /= static_cast<float>(positive(config, cat(list, ".", i)));
}

Rope Rope::growing_with_position(float beta, int period) const {
  Rope rope = *this;
  rope.growth_ = beta;
  rope.growth_period_ = period;
  return rope;
}

void Rope::fill(int position, std::span<float> turns) const {
  const int periods = position / growth_period_;
  const float magnitude =
      growth_ == 0 ? magnitude_ : magnitude_ * (1 + growth_ * static_cast<float>(log_f64(1 + periods)));
  for (std::size_t i = 0; i < frequencies_.size(); ++i) {
    const SinCos turn = sin_cos(static_cast<float>(position) * frequencies_[i]);
    turns[i] = static_cast<float>(turn.cos) * magnitude;
    turns[frequencies_.size() + i] = static_cast<float>(turn.sin) * magnitude;
  }
}

RopeColumns RopeSet::add(const Rope& rope) {
  RopeColumns columns{0, rope.width()};
  for (const Rope& earlier : ropes_) {
    if (earlier == rope) return columns;
    columns.first += earlier.width();
  }
  ropes_.push_back(rope);
  width_ += rope.width();
  return columns;
}

void RopeSet::write_turns(const ForwardPass& pass) const {
  if (ropes_.empty()) return;
  const Rows turns = pass.workspace.rope(pass.batch.size());
  const std::span<float> on_host = pass.workspace.rope_on_host(turns.count);
  for (int row = 0; row < turns.count; ++row) {
    int first = row * turns.stride;
    for (const Rope& rope : ropes_) {
      rope.fill(pass.batch.positions[row], on_host.subspan(first));
      first += rope.width();
    }
  }
  pass.backend.write(on_host, *turns.buffer);
}

}  // namespace brinco
