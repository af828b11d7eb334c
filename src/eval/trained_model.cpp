#include "eval/trained_model.h"

#include <array>

#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "data/data_set.h"
#include "data/image_files.h"
#include "eval/evaluator.h"
#include "eval/linear_probe.h"
#include "io/run_files.h"
#include "memory/plan.h"
#include "models/registry.h"
#include "runtime/agreement.h"
#include "runtime/model_setup.h"
#include "runtime/rank_log.h"
#include "train/conventions.h"
#include "weights/pretrained.h"

namespace keel::train {
namespace {

constexpr std::array kKeysOfRun{"data.root",        "data.labels",       "data.layout",       "data.class_level",
                                "data.train_split", "data.val_split",    "data.label_column", "data.max_unlabelled",
                                "data.score_seen",  "data.index_folder", "data.holdout",      "train.tf32",
                                "probe.neighbours", "probe.temperature", "data.max_damaged"};

Error outputs_not_finite(const std::string& images) {
  return Error(fmt::format("the model's outputs for {} are not finite (NaN or infinity).", images),
               "Use weights from before their run diverged, such as --best, and check data.std. In fp16, try "
               "train.precision=fp32.");
}

Finding images_of(const data::Split& split, const std::string& kind) {
  return images_found(split.images->size(), kind, std::to_string(split.fingerprint));
}

/// So that `keel eval RUN` repeats the run's own evaluation. False if that is no run folder.
bool inherit_from_run(config::Config& config, const io::RunFiles& run) {
  if (!run.exist()) return false;
  try {
    const config::Config own(run.config().string(), {"output=" + run.folder().string()});
    std::vector<std::string> keys(kKeysOfRun.begin(), kKeysOfRun.end());
    if (config.origin("data.root") != nullptr) {  // these are of the run's images
      std::erase_if(keys, [](const std::string& key) {
        return key.starts_with("data.") && key != "data.index_folder" && key != "data.max_damaged";
      });
    }
    config.inherit(own.settings(), keys);
    return true;
  } catch (const InputError& error) {
    log::warn("ignoring the run's settings: {}", error.cause());
    return false;
  }
}

/// Lets them fill in the settings that are open.
weights::Pretrained read_trained(const fs::path& source, WeightsChoice choice, TrainedModel::Head head,
                                 config::Config& config) {
  weights::Pretrained pretrained(read_weights(source, choice));
  const fs::path& file = pretrained.weights().file;
  const std::optional<std::int64_t> classes = pretrained.classes();
  if (!classes && head == TrainedModel::Head::kRequired) {
    throw InputError(file.string() + " has no classifier head.",
                     "Judge it with keel eval --knn or --linear, or train a head: keel train finetune "
                     "model.weights=FILE data.root=FOLDER");
  }
  log::info("weights: {}{}", file.string(), choice.ema ? ", the moving average" : "");
  pretrained.fill_settings(config);
  if (classes) config.resolve_classes(*classes);
  return pretrained;
}

}  // namespace

TrainedModel::TrainedModel(const fs::path& source, WeightsChoice choice, Head head, config::Config overrides,
                           const dist::Group& group)
    : group_(group), config_(std::move(overrides)) {
  std::optional<weights::Pretrained> pretrained;
  nlohmann::json facts;
  if (group.leads()) {
    const Weights& weights = pretrained.emplace(read_trained(source, choice, head, config_)).weights();
    const bool is_run = inherit_from_run(config_, io::RunFiles(source));
    facts = {weights.class_names, weights.trained_on, is_run ? pretrained->precision() : "",
             pretrained->classes() ? config_.settings().model.classes.value_or(0) : 0};
  }
  facts = group.from_leader(facts);
  facts.at(0).get_to(class_names_);
  facts.at(1).get_to(trained_on_);
  std::vector<std::string> keys = config::keys_of_weights();
  keys.insert(keys.end(), kKeysOfRun.begin(), kKeysOfRun.end());
  inherit_from_leader(config_, keys, group);
  has_head_ = facts.at(3) > 0;
  if (has_head_) config_.resolve_classes(facts.at(3));
  agree_on_settings(config_.settings(), group);

  check_model(config_);
  compute_ = claim_compute(config_, group.device(), group.cores(), facts.at(2).get<std::string>());
  gpu_watch_ = group.watch_gpu(config_.settings().launch.timeout);
  if (group.size() > 1) log_ranks(group);
  budget_ = find_budget(config_.settings(), compute_, group.ranks_on_machine());
  batch_ = plan_inference(config_, compute_, budget_);
  held_.emplace(budget_, compute_.device);
  model_ = build_model(config_);
  using enum weights::Pretrained::Head;
  if (pretrained) pretrained->load_into(*model_, has_head_ ? kLoad : kKeepNew);
  group.broadcast(models::parameters_of(*model_));
  model_->to(compute_.device);
  log_model(config_.settings(), *model_, compute_);
}

Score TrainedModel::evaluate(Probes probes, Head head) {
  if (probes.knn || probes.linear) return probe(probes, head);
  const data::Split split = open_for_head();
  agree_on({images_of(split, "validation image")}, group_);
  settle_conventions(split, {.are_foreign = trained_on_.empty()}, config_, group_);
  relay_warnings(group_);
  return examine({.images = split.images});
}

data::Split TrainedModel::open_for_head() {
  data::Split split =
      class_names_.empty() ? open_for_nameless_head() : weights::open_for_weights(config_, class_names_, trained_on_);
  names_in_data_ = split.class_names;
  return split;
}

data::Split TrainedModel::open_for_nameless_head() const {
  const auto open_in_order = [&] {
    return data::open_for_evaluation(config_, {}, trained_on_, data::SpareOutputs::kAllow);
  };
  if (by_order_) {
    data::Split split = open_in_order();
    log::info("taking the data's {} in their order, as the first of the head's {} outputs",
              count_of(std::ssize(split.class_names), "class", "classes"),
              config_.settings().model.classes.value_or(0));
    return split;
  }
  try {
    return weights::open_for_weights(config_, {}, trained_on_);
  } catch (const InputError& error) {
    open_in_order();  // which throws where the advice would not help
    throw InputError(error.cause(),
                     error.fix() + " If they were trained on this data with outputs to spare, add --by-order.");
  }
}

Score TrainedModel::probe(Probes probes, Head head) {
  const data::Parts parts = data::open_parts(config_, {}, {trained_on_, class_names_, true});
  if (!parts.train.images || !parts.validation.images) {
    throw config_.error(
        {.key = "data.root",
         .cause = fmt::format("has no {} images, and {} needs both splits.",
                              parts.train.images ? "validation" : "training", probes.knn ? "--knn" : "--linear"),
         .fix = "Give a folder with train/ and val/, or a data.holdout above 0. Images that the weights were trained "
                "on are held out only with data.score_seen=true."});
  }
  const std::shared_ptr<const data::Source> for_head = images_that_fit_head(parts.validation, head);
  agree_on({images_of(parts.train, "training image"), images_of(parts.validation, "validation image")}, group_);
  settle_conventions(parts.train, {.are_foreign = trained_on_.empty(), .probes = true}, config_, group_);
  relay_warnings(group_);
  if (probes.linear && connect_ranks(group_, compute_)) {  // no other evaluation sends anything between GPUs
    budget_ = find_budget(config_.settings(), compute_, group_.ranks_on_machine());
    batch_ = plan_inference(config_, compute_, budget_);
  }
  Score score = for_head ? examine({.images = for_head}) : Score{.classifies = false};
  const auto take_counts = [&](const Score& probed) {
    score.images = probed.images;
    score.damaged = probed.damaged;
    return probed;
  };
  if (probes.knn) {
    const EvalSet eval_set{.images = parts.validation.images, .classifies = false, .neighbours = parts.train.images};
    score.knn_top1 = take_counts(examine(eval_set)).knn_top1;
  }
  if (probes.linear) {
    const ProbeData data{parts.train.images, parts.validation.images, std::ssize(parts.train.class_names)};
    const Score probed = score_by_linear_probe(*model_, data, config_.settings(), compute_, group_, budget_, batch_);
    score.linear_top1 = take_counts(checked(probed)).linear_top1;
  }
  return score;
}

// Where there is no validation split, the head would take images that the probes hold for training.
std::shared_ptr<const data::Source> TrainedModel::images_that_fit_head(const data::Split& validation, Head head) {
  std::string obstacle = "the weights have no classifier head.";
  if (has_head_) {
    try {
      const data::Split split = open_for_head();
      if (split.images->size() == validation.images->size()) return split.images;
      obstacle = "the probes evaluate on held-out images only.";
    } catch (const InputError& error) {
      obstacle = error.cause();
    }
  }
  if (head == Head::kRequired) {
    throw InputError("--per-class and --confusion need the head's predictions, but " + obstacle,
                     "Leave them out, or give weights with a head for these classes, without --knn and --linear.");
  }
  if (has_head_) log::info("leaving out the weights' own head: {}", obstacle);
  return nullptr;
}

Score TrainedModel::examine(EvalSet eval_set) {
  return checked(
      Evaluator(std::move(eval_set), config_.settings(), compute_, group_, batch_).score(*model_, "evaluating"));
}

Score TrainedModel::checked(const std::optional<Score>& score) const {
  if (!score) throw Error("the evaluation was stopped by a signal.", "Run the command again.");
  if (!score->is_finite()) group_.fail_together([] { return outputs_not_finite("the images of data.root"); });
  return *score;
}

std::int64_t TrainedModel::run(const std::vector<std::string>& files, Output output, const OnImage& on_image) {
  const auto visitor = [&](const at::Tensor& outputs, const data::LoadedBatch& batch) {
    const at::Tensor rows = outputs.cpu().contiguous();
    for (std::int64_t row = 0; row < rows.size(0); ++row) {
      if (!rows[row].isfinite().all().item<bool>()) throw outputs_not_finite(files[batch.indices[row]]);
      on_image(batch.indices[row], rows[row]);
    }
  };
  const data::Split given{.images = data::open_files(files)};
  settle_conventions(given, {}, config_, group_);
  InferenceRunner images(given.images, "image", config_.settings(), compute_, group_, batch_);
  const bool embeds = output == Output::kEmbedding;
  const std::int64_t damaged =
      images.visit(*model_, embeds ? embeddings_pass : logits_pass, embeds ? "embedding" : "", visitor).value_or(0);
  if (damaged < images.size()) return damaged;
  const Error error = images_unread(damaged, damaged);
  throw InputError(error.cause(), error.fix());
}

Error images_unread(std::int64_t damaged, std::int64_t images) {
  return {fmt::format("{} of {} could not be read.", with_commas(damaged), count_of(images, "image")),
          "Replace or leave out the files that are named above."};
}

std::string TrainedModel::class_name(std::int64_t index) const { return io::name_of_class(class_names_, index); }

std::vector<std::string> TrainedModel::class_names() const {
  std::vector<std::string> names(has_head_ ? config_.settings().model.classes.value_or(0) : 0);
  for (std::int64_t index = 0; index < std::ssize(names); ++index) {
    names[index] = io::name_of_class(class_names_.empty() ? names_in_data_ : class_names_, index);
  }
  return names;
}

}  // namespace keel::train
