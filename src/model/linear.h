#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace brinco {

// A matrix and its bias. Tensors that share an input are stacked, and stay apart only where their types differ.
struct Linear {
  struct Piece {
    std::unique_ptr<Matrix> weights;
    std::unique_ptr<Buffer> bias;  // may be null
  };

  int inputs = 0;
  int outputs = 0;  // of all pieces
  std::vector<Piece> pieces;

  double parameters() const { return static_cast<double>(inputs) * outputs; }

  // Writes as many columns of `out` as there are outputs.
  void apply(Backend& backend, Rows in, Rows out, Write write) const {
    int first = 0;
    for (const Piece& piece : pieces) {
      backend.multiply(*piece.weights, piece.bias.get(), in, out.columns(first, piece.weights->outputs), write);
      first += piece.weights->outputs;
    }
  }
};

// A Linear for each expert, without biases.
struct ExpertLinear {
  using Piece = std::vector<std::unique_ptr<Matrix>>;  // one matrix for each expert

  int inputs = 0;
  int outputs = 0;  // of all pieces of one expert
  std::vector<Piece> pieces;

  double parameters_per_expert() const { return static_cast<double>(inputs) * outputs; }

  void apply(Backend& backend, const Routes& routes, Rows in, Rows out) const {
    int first = 0;
    for (const Piece& piece : pieces) {
      backend.multiply_experts(piece, routes, in, out.columns(first, piece[0]->outputs));
      first += piece[0]->outputs;
    }
  }
};

}  // namespace brinco
