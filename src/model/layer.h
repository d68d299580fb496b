// The two kinds of part that a layer is made of. A part gets normalised rows and gives an update to the residual. It
// knows its own sizes, and nothing of the residual or of other layers.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "model/model.h"

namespace brinco {

// One part's share of ModelWork.
struct PartWork {
  double row_parameters = 0;        // multiplied for each row
  double output_parameters = 0;     // of a mixer's row_parameters, those in project()
  double source_parameters = 0;     // multiplied for each token in read_source()
  double attention_operations = 0;  // for each position of its own sequence that a row attends to
  double source_operations = 0;     // for each token of the source that a row attends to
  double expert_parameters = 0;     // of row_parameters, those in the experts that the row chooses
  double unchosen_parameters = 0;   // in the experts that a row does not choose
  double state_operations = 0;      // multiplies and adds on a recurrent state, for each row

  PartWork& operator+=(const PartWork& other);
};

// Collects what the parts of a model need into its shape.
class PartNeeds {
 public:
  PartNeeds(ModelShape& shape, DType cache_format) : shape_(shape), cache_format_(cache_format) {}

  // Asks for scratch buffers 0, 1, ... with at least these widths.
  void scratch(std::initializer_list<int> widths);

  // Says that a product has this many rows for each row of the pass.
  void product_rows(int rows);

  // A layer in the cache group that matches `like`, in the family's format. A temporary layer shares its memory with
  // the group's first layer, so it may be used only before that one is written.
  CacheLayer cache_layer(CacheGroup like);
  CacheLayer temporary_cache_layer(CacheGroup like);

  // Reports sizes for ModelShape::largest.
  void report(const LayerSizes& sizes);

 private:
  ModelShape& shape_;
  DType cache_format_;
};

class LayerPart {
 public:
  virtual ~LayerPart() = default;

  // Called once, before any pass.
  virtual void declare(PartNeeds& needs) = 0;

  virtual PartWork work() const = 0;
};

// Moves information between positions. A pass calls store(), mix() and project() in that order, with no other part in
// between. At the last mixer that stores, it may stop after store(), or go on with only the rows that need logits.
class Mixer : public LayerPart {
 public:
  // False if it only reads what other mixers have stored. Its batch may then lack the rows that need no logits.
  virtual bool stores() const { return true; }

  // Writes to the cache what these rows and later ones will read of them.
  virtual void store(const ForwardPass& pass, Rows in) const = 0;

  // Returns a row for each row of the batch, in scratch space.
  virtual Rows mix(const ForwardPass& pass, Rows in) const = 0;

  // Brings rows that mix() returned to the residual's width. Each row depends on its own input alone.
  virtual void project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const = 0;

  // For a mixer that attends to a source: writes to the cache what it needs of these states of the source's tokens.
  virtual void read_source(const ForwardPass& /*pass*/, Rows /*states*/) const {}
};

// Transforms each row by itself. It may get fewer rows than the batch has.
class FeedForward : public LayerPart {
 public:
  virtual void apply(const ForwardPass& pass, Rows in, Rows out, Write write) const = 0;
};

// A part with the norms around it: residual += output_scale * output_norm(part(input_norm(residual))).
template <typename Part>
struct Sublayer {
  std::optional<Norm> input_norm;  // without it the part reads the residual itself
  std::unique_ptr<Part> part;
  std::optional<Norm> output_norm;
  float output_scale = 1;

  // Whether the part's last product can add straight to the residual.
  bool adds_directly() const { return input_norm && !output_norm && output_scale == 1; }
};

struct Layer {
  Layer(Sublayer<Mixer> mixer, Sublayer<FeedForward> feed_forward) {
    mixers.push_back(std::move(mixer));
    feed_forwards.push_back(std::move(feed_forward));
  }

  std::vector<Sublayer<Mixer>> mixers;               // run in order; T5's decoder adds a second
  std::vector<Sublayer<FeedForward>> feed_forwards;  // then these; per-layer embeddings add a second
  float residual_scale = 1;                          // multiplies the whole residual at the end
};

}  // namespace brinco
