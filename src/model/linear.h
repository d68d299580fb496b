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

// A Linear for each expert.
struct ExpertLinear {
  struct Piece {
    std::vector<std::unique_ptr<Matrix>> weights;  // one matrix for each expert
    std::unique_ptr<Buffer> biases;                // [experts][outputs]; may be null
  };

  int inputs = 0;
  int outputs = 0;  // of all pieces of one expert
  std::vector<Piece> pieces;

  double parameters_per_expert() const { return static_cast<double>(inputs) * outputs; }

  void apply(Backend& backend, const Routes& routes, Rows in, Rows out) const {
    int first = 0;
    for (const Piece& piece : pieces) {
      const int columns = piece.weights[0]->outputs;
      backend.multiply_experts(piece.weights, piece.biases.get(), routes, in, out.columns(first, columns));
      first += columns;
    }
  }
};

}  // namespace brinco
