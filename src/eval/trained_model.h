// Trained weights, ready for `keel eval`, `predict` and `embed`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/source.h"
#include "dist/group.h"
#include "eval/metrics.h"
#include "keel/weights.h"
#include "memory/budget.h"

namespace keel {
class Backbone;
}

namespace keel::train {

/// Ways to judge a backbone without its head.
struct Probes {
  bool knn = false;
  bool linear = false;
};

struct EvalSet;

class TrainedModel {
 public:
  enum class Head : bool { kOptional, kRequired };

  /// Settings come from `overrides`, then from the weights, then for a run folder from its config. All ranks call it,
  /// and rank 0 reads the weights. Throws InputError.
  TrainedModel(const std::filesystem::path& source, WeightsChoice choice, Head head, config::Config overrides,
               const dist::Group& group);

  /// On the validation images of data.root, which the ranks share. Beside probes, the head is scored only if there is
  /// one for these classes; where `head` requires that, there being none is an InputError.
  Score evaluate(Probes probes = {}, Head head = Head::kOptional);

  /// For a head that has no class names: its first outputs are the data's classes in their order, whatever those are
  /// called, and the rest are spare.
  void match_classes_by_order() { by_order_ = true; }

  enum class Output : bool { kLogits, kEmbedding };
  using OnImage = std::function<void(std::int64_t index, const at::Tensor& row)>;

  /// Calls `on_image` with each file's fp32 row on the CPU, in order. Names damaged images as it passes them, and
  /// returns their number. Throws InputError if all are. For a process on its own.
  std::int64_t run(const std::vector<std::string>& files, Output output, const OnImage& on_image);

  /// The class's number where the weights have no name for it.
  [[nodiscard]] std::string class_name(std::int64_t index) const;
  /// Of each of the head's outputs. Weights without names get those of the data on which they have been evaluated.
  [[nodiscard]] std::vector<std::string> class_names() const;

 private:
  /// The validation images, labelled for the head.
  [[nodiscard]] data::Split open_for_head();
  [[nodiscard]] data::Split open_for_nameless_head() const;
  [[nodiscard]] std::shared_ptr<const data::Source> images_that_fit_head(const data::Split& validation, Head head);
  [[nodiscard]] Score probe(Probes probes, Head head);
  [[nodiscard]] Score examine(EvalSet eval_set);
  [[nodiscard]] Score checked(const std::optional<Score>& score) const;

  const dist::Group& group_;
  config::Config config_;
  std::vector<std::string> class_names_;
  std::vector<std::string> names_in_data_;
  std::string trained_on_;
  bool has_head_ = false;
  bool by_order_ = false;
  Compute compute_;
  std::unique_ptr<dist::GpuWatch> gpu_watch_;
  MemoryBudget budget_;
  std::int64_t batch_ = 1;
  std::optional<HeldTo> held_;
  std::shared_ptr<Backbone> model_;
};

/// The failure of a command that has passed over that many damaged images.
Error images_unread(std::int64_t damaged, std::int64_t images);

}  // namespace keel::train
