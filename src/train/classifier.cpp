#include "train/classifier.h"

#include <cmath>

#include "config/stored.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/text.h"
#include "data/data_set.h"
#include "data/folders.h"
#include "io/run_files.h"
#include "train/evaluation.h"
#include "train/model_setup.h"
#include "train/pretrained.h"

namespace keel::train {
namespace {

[[noreturn]] void refuse_outputs(const std::string& images) {
  throw Error(fmt::format("the model's outputs for {} are not finite (NaN or infinity).", images),
              "Use weights from before their run diverged, such as --best, and check data.std. In fp16, try "
              "train.precision=fp32.");
}

/// So that `keel eval RUN` repeats the run's own evaluation. False if that is no run folder.
bool inherit_from_run(config::Config& config, const io::RunFiles& run) {
  if (!path_exists(run.config()) || !is_folder(run.checkpoints())) return false;
  try {
    const config::Config own(run.config().string(), {"output=" + run.folder().string()});
    config.inherit(own.settings(), {"data.root", "train.tf32"});
    return true;
  } catch (const InputError& error) {
    log::warn("ignoring the run's settings: {}", error.cause());
    return false;
  }
}

}  // namespace

Classifier::Classifier(const fs::path& source, WeightsChoice choice, const std::vector<std::string>& overrides)
    : config_({}, overrides) {
  const Pretrained pretrained(read_weights(source, choice));
  const Weights& weights = pretrained.weights();
  const std::optional<std::int64_t> classes = pretrained.classes();
  if (!classes) {
    throw InputError(weights.file.string() + " has no classifier head.",
                     "Train one: keel train model.weights=FILE data.root=FOLDER");
  }
  log::info("weights: {}{}", weights.file.string(), choice.ema ? ", the moving average" : "");
  const bool is_run = inherit_from_run(config_, io::RunFiles(source));
  pretrained.pass_settings_to(config_);
  config_.resolve_classes(*classes);
  class_names_ = weights.class_names;
  trained_on_ = weights.trained_on;

  check_model(config_);
  const Compute compute = claim_compute(config_, usable_cores(), is_run ? pretrained.precision() : "");
  model_ = build_model(config_, compute, Task::kInference, images_per_pass(config_.settings(), compute));
  pretrained.load_into(*model_, Pretrained::Head::kLoad);
  model_->to(compute.device);
  log_model(config_.settings(), *model_, compute);
  evaluator_ = std::make_unique<Evaluator>(config_.settings(), compute);
}

Classifier::~Classifier() = default;

Score Classifier::evaluate() {
  const auto score =
      evaluator_->score(*model_, data::open_for_evaluation(config_, class_names_, trained_on_), "evaluating");
  if (!score) throw Error("the evaluation was stopped by a signal.", "Run the command again.");
  if (!std::isfinite(score->loss)) refuse_outputs("the validation images");
  return *score;
}

void Classifier::predict(const std::vector<std::string>& files_and_folders,
                         const std::function<void(const std::string&, const at::Tensor&)>& on_image) {
  const std::vector<std::string> files = data::find_images(files_and_folders);
  const auto visitor = [&](const at::Tensor& logits, const data::LoadedBatch& batch) {
    const at::Tensor rows = logits.cpu();
    for (std::int64_t row = 0; row < rows.size(0); ++row) {
      const std::string& file = files[batch.indices[row]];
      if (!rows[row].isfinite().all().item<bool>()) refuse_outputs(file);
      on_image(file, rows[row]);
    }
  };
  const auto images = data::open_files(files, data::exif_of(config_.settings().data));
  const std::int64_t damaged = evaluator_->visit(*model_, images, "", visitor).value_or(0);
  if (damaged == 0) return;
  const std::string cause =
      fmt::format("{} of {} could not be read.", with_commas(damaged), count_of(images->size(), "image"));
  const std::string fix = "Replace or leave out the files that are named above.";
  if (damaged == images->size()) throw InputError(cause, fix);
  throw Error(cause, fix);
}

std::string Classifier::class_name(std::int64_t index) const {
  return index < std::ssize(class_names_) ? class_names_[index] : std::to_string(index);
}

}  // namespace keel::train
