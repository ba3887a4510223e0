// The settings of pretrain() and adapt(). docs/pretraining.md says what each does.
#pragma once

#include <cstddef>

namespace capsule {

struct Mixing {
  std::size_t hidden = 256;
  std::size_t pairs = 10;    ///< Across domains, and as many within them.
  std::size_t epochs = 500;  ///< With zero, the encoder stays untrained.
  std::size_t patience = 50;
  float learning_rate = 1e-4F;
  float weight_decay = 1e-4F;
};

struct Prompting {
  std::size_t shots = 5;  ///< Nodes of each class, drawn from all that have a label, whatever their split.
  std::size_t draws = 1;  ///< More than one only shows how the scores vary.
  std::size_t steps = 400;
  std::size_t patience = 50;
  float learning_rate = 1e-3F;
};

}  // namespace capsule
