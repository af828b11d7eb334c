// What a run learns: the target of each image, the loss, and the metrics. The trainer knows no more of it than this.
// To add a task, derive from Task and add a line to `make_task`. A new metric also gets a line in eval/metrics.cpp.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "config/config.h"
#include "data/dataset/dataset.h"
#include "distill/teacher.h"
#include "eval/evaluator.h"
#include "keel/objective.h"
#include "memory/estimate.h"

namespace keel::train {

class Task {
 public:
  virtual ~Task() = default;

  /// Opens data.root, and gives model.classes its value. Throws InputError.
  void open(config::Config& config, const data::Provenance& history = {}) { data_ = open_data(config, history); }
  /// The opened data, whose classes are those of the model's head.
  [[nodiscard]] const data::TrainingData& data() const { return data_; }

  /// Moves a micro-batch to the device, where the transform normalises, erases and mixes it, and adds its targets.
  /// By default a target is the image's label, and for a mixed image also its partner's label and share.
  [[nodiscard]] virtual Batch make_batch(const data::LoadedBatch& loaded, const data::DeviceTransform& transform,
                                         std::int64_t update_size) const;
  /// The loss. The task outlives the result, and its teacher has been loaded.
  [[nodiscard]] virtual std::unique_ptr<Objective> make_objective(const Settings& settings, Backbone& model,
                                                                  c10::Device device) const = 0;
  /// The metrics on the validation images, or nothing if a stop signal came first. All ranks call it.
  [[nodiscard]] virtual eval::Scores score(eval::Evaluator& evaluator, Backbone& model,
                                           std::string_view label) const = 0;

  /// The training images that `score` searches by kNN, if it does.
  [[nodiscard]] virtual std::shared_ptr<const data::Source> neighbours() const { return nullptr; }
  /// The frozen model that gives the targets, if there is one.
  [[nodiscard]] virtual distill::Teacher* teacher() const { return nullptr; }
  /// May improve on the initial values of a new head on trained weights. Only rank 0 calls it.
  virtual void init_new_head(Backbone& /*model*/, const memory::MemoryEstimate& /*estimate*/,
                             std::int64_t /*updates*/) const {}
  /// Adds its lines to the start of the log.
  virtual void log_setup(const Settings& /*settings*/) const {}

 protected:
  /// Sets model.multi_label, as `owner` has decided. Throws InputError if the command line says otherwise.
  static void resolve_multi_label(config::Config& config, bool multi_label, std::string_view owner);

 private:
  [[nodiscard]] virtual data::TrainingData open_data(config::Config& config, const data::Provenance& history) = 0;

  data::TrainingData data_;
};

/// The task that the settings ask for, not yet opened. All ranks call it, and rank 0 reads any teacher. `taught_by` is
/// the fingerprint of a resumed run's teacher. Throws InputError.
std::unique_ptr<Task> make_task(const config::Config& config, const dist::Group& group,
                                const std::string& taught_by = "");

}  // namespace keel::train
