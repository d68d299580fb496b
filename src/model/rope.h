#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/config_values.h"
#include "model/model.h"

namespace brinco {

// The key under which load_model passes on the context that the user asked for.
inline constexpr const char* kAskedContext = "brinco.context";

// Where a config keeps one rope's settings. The first two are prefixes.
struct RopeKeys {
  std::string parameters = "rope_parameters.";
  std::string scaling = "rope_scaling.";  // the older spelling, with `theta` outside it; empty if there is none
  std::string theta = "rope_theta";
  double usual_theta = 10000;
  bool partial = false;  // whether the family honours partial_rotary_factor
};

// Adds `usual`, under rope_parameters, to a config that has neither those nor rope_scaling.
ConfigValues with_default_rope(ConfigValues config, const std::map<std::string, ConfigValues::Value>& usual);

// Rotary position embedding: default, linear, proportional, dynamic, llama3, YaRN or LongRoPE. The frequencies depend
// on the config alone, never on the current length.
class Rope {
 public:
  // `context` is max_position_embeddings.
  Rope(const ConfigValues& config, int head_dim, int context, const RopeKeys& keys = {});

  // YaRN stretches the model's context. LongRoPE keeps to the original one, unless kAskedContext exceeds that.
  // Dynamic scaling always keeps to the original one.
  int context() const { return context_; }

  // How many columns it rotates, from the start of each head.
  int width() const { return 2 * static_cast<int>(frequencies_.size()); }

  // Ministral 3's rope for queries. It also multiplies them by 1 + beta * ln(1 + floor(position / period)).
  Rope growing_with_position(float beta, int period) const;

  // Writes the cosines and then the sines for one position, as Backend::rotate takes them.
  void fill(int position, std::span<float> turns) const;

  bool operator==(const Rope&) const = default;

 private:
  void scale_proportional(const ConfigValues& config, const std::string& prefix, const std::string& share_key);
  void scale_llama3(const ConfigValues& config, const std::string& prefix);
  void scale_yarn(const ConfigValues& config, const std::string& prefix, double theta);
  void scale_long(const ConfigValues& config, const std::string& prefix);

  std::vector<float> frequencies_;
  float magnitude_ = 1;
  int context_;
  float growth_ = 0;
  int growth_period_ = 1;
};

// Where one rope's cosines and sines lie in Workspace::rope.
struct RopeColumns {
  int first = 0;
  int width = 0;
};

// A model's ropes. Layers share them, so each is computed once in a pass.
class RopeSet {
 public:
  // An equal rope that was added before keeps its columns.
  RopeColumns add(const Rope& rope);

  int width() const { return width_; }

  // Fills Workspace::rope for the positions of the batch.
  void write_turns(const ForwardPass& pass) const;

 private:
  std::vector<Rope> ropes_;
  int width_ = 0;
};

}  // namespace brinco
