// A checkpoint of another program, in Keel's terms.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "keel/weights.h"

namespace keel::train {

struct ImportedCheckpoint {
  Weights weights;
  /// Named as in Optimizer::state.
  NamedTensors optimizer;
  /// Empty if the checkpoint has none.
  NamedTensors averages, loss_scale;
  /// Those that are finished.
  std::int64_t epochs = 0, updates = 0;
  /// After any scaling by the batch.
  std::optional<double> peak_rate;
  /// As optimizer.decay_embeddings.
  bool decays_embeddings = false;
};

/// Reads train.resume_from. Throws InputError.
using CheckpointImporter = std::function<ImportedCheckpoint(const std::filesystem::path& file)>;

}  // namespace keel::train
