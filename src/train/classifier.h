// Trained weights, ready for `keel eval` and `keel predict`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "dist/group.h"
#include "keel/weights.h"
#include "train/room.h"
#include "train/score.h"

namespace keel {
class Backbone;
}

namespace keel::train {

class Evaluator;

class Classifier {
 public:
  /// Settings come from `overrides`, then from the weights, then for a run folder from its config. All ranks call it,
  /// and rank 0 reads the weights. Throws InputError.
  Classifier(const std::filesystem::path& source, WeightsChoice choice, config::Config overrides,
             const dist::Group& group);
  ~Classifier();
  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;

  /// On the validation images of data.root, which the ranks share.
  Score evaluate();

  /// Calls `on_image` with each image's path and its fp32 logits on the CPU, in order. Names damaged images as it
  /// passes them, and throws after the last image if there were any. For a process on its own.
  void predict(const std::vector<std::string>& files_and_folders,
               const std::function<void(const std::string&, const at::Tensor&)>& on_image);

  /// The class's number where the weights have no name for it.
  [[nodiscard]] std::string class_name(std::int64_t index) const;

 private:
  const dist::Group& group_;
  config::Config config_;
  std::vector<std::string> class_names_;
  std::string trained_on_;
  std::optional<HeldTo> held_;
  std::shared_ptr<Backbone> model_;
  std::unique_ptr<Evaluator> evaluator_;
};

}  // namespace keel::train
