#include "train/classifier.h"

#include <array>
#include <cmath>

#include "config/stored.h"
#include "core/log.h"

#include "core/text.h"
#include "data/data_set.h"
#include "data/folders.h"
#include "io/run_files.h"
#include "models/registry.h"
#include "train/agreement.h"
#include "train/evaluation.h"
#include "train/memory_plan.h"
#include "train/model_setup.h"
#include "train/pretrained.h"

namespace keel::train {
namespace {

constexpr std::array kKeysOfRun{"data.root", "data.labels", "data.index_folder", "train.tf32"};

Error outputs_not_finite(const std::string& images) {
  return Error(fmt::format("the model's outputs for {} are not finite (NaN or infinity).", images),
               "Use weights from before their run diverged, such as --best, and check data.std. In fp16, try "
               "train.precision=fp32.");
}

/// So that `keel eval RUN` repeats the run's own evaluation. False if that is no run folder.
bool inherit_from_run(config::Config& config, const io::RunFiles& run) {
  if (!path_exists(run.config()) || !is_folder(run.checkpoints())) return false;
  try {
    const config::Config own(run.config().string(), {"output=" + run.folder().string()});
    std::vector<std::string> keys(kKeysOfRun.begin(), kKeysOfRun.end());
    if (config.origin("data.root") != nullptr) std::erase(keys, "data.labels");  // they are of the run's images
    config.inherit(own.settings(), keys);
    return true;
  } catch (const InputError& error) {
    log::warn("ignoring the run's settings: {}", error.cause());
    return false;
  }
}

/// Lets them fill in the settings that are open.
Pretrained read_classifier(const fs::path& source, WeightsChoice choice, config::Config& config) {
  Pretrained pretrained(read_weights(source, choice));
  const fs::path& file = pretrained.weights().file;
  const std::optional<std::int64_t> classes = pretrained.classes();
  if (!classes) {
    throw InputError(file.string() + " has no classifier head.",
                     "Train one: keel train model.weights=FILE data.root=FOLDER");
  }
  log::info("weights: {}{}", file.string(), choice.ema ? ", the moving average" : "");
  pretrained.pass_settings_to(config);
  config.resolve_classes(*classes);
  return pretrained;
}

}  // namespace

Classifier::Classifier(const fs::path& source, WeightsChoice choice, config::Config overrides, const dist::Group& group)
    : group_(group), config_(std::move(overrides)) {
  std::optional<Pretrained> pretrained;
  nlohmann::json facts;
  if (group.leads()) {
    const Weights& weights = pretrained.emplace(read_classifier(source, choice, config_)).weights();
    const bool is_run = inherit_from_run(config_, io::RunFiles(source));
    facts = {weights.class_names, weights.trained_on, is_run ? pretrained->precision() : "",
             config_.settings().model.classes.value_or(0)};
  }
  facts = group.from_leader(facts);
  facts.at(0).get_to(class_names_);
  facts.at(1).get_to(trained_on_);
  std::vector<std::string> keys = config::keys_of_weights();
  keys.insert(keys.end(), kKeysOfRun.begin(), kKeysOfRun.end());
  inherit_from_leader(config_, keys, group);
  config_.resolve_classes(facts.at(3));
  agree_on_settings(config_.settings(), group);

  check_model(config_);
  const Compute compute = claim_compute(config_, group.device(), group.cores(), facts.at(2).get<std::string>());
  if (group.size() > 1) log_ranks(group);
  const Room room = find_room(config_.settings(), compute, group.ranks_on_machine());
  const std::int64_t batch = plan_inference(config_, compute, room);
  held_.emplace(room, compute.device);
  model_ = build_model(config_);
  if (pretrained) pretrained->load_into(*model_, Pretrained::Head::kLoad);
  group.broadcast(models::parameters_of(*model_));
  model_->to(compute.device);
  log_model(config_.settings(), *model_, compute);
  evaluator_ = std::make_unique<Evaluator>(config_.settings(), compute, group, batch);
}

Classifier::~Classifier() = default;

Score Classifier::evaluate() {
  const data::Split split = open_for_weights(config_, class_names_, trained_on_);
  agree_on({images_found(split.images->size(), "validation image", std::to_string(split.fingerprint))}, group_);
  relay_warnings(group_);
  const auto score = evaluator_->score(*model_, split.images, "evaluating");
  if (!score) throw Error("the evaluation was stopped by a signal.", "Run the command again.");
  if (!std::isfinite(score->loss)) group_.fail_together([] { return outputs_not_finite("the validation images"); });
  return *score;
}

void Classifier::predict(const std::vector<std::string>& files_and_folders,
                         const std::function<void(const std::string&, const at::Tensor&)>& on_image) {
  const std::vector<std::string> files = data::find_images(files_and_folders);
  const auto visitor = [&](const at::Tensor& logits, const data::LoadedBatch& batch) {
    const at::Tensor rows = logits.cpu();
    for (std::int64_t row = 0; row < rows.size(0); ++row) {
      const std::string& file = files[batch.indices[row]];
      if (!rows[row].isfinite().all().item<bool>()) throw outputs_not_finite(file);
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
