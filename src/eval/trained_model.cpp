#include "eval/trained_model.h"

#include <array>

#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "data/dataset/preprocessing.h"
#include "io/run_files.h"
#include "memory/plan.h"
#include "models/registry.h"
#include "runtime/agreement.h"
#include "runtime/model_setup.h"
#include "runtime/rank_log.h"

namespace keel::eval {
namespace {

/// What a run folder's config gives, beside the keys that weights store.
constexpr std::array kKeysOfRun{
    "data.root",         "data.labels",          "data.layout",         "data.class_level",  "data.train_split",
    "data.val_split",    "data.label_column",    "data.max_unlabelled", "data.score_seen",   "data.index_folder",
    "data.holdout",      "train.tf32",           "probe.neighbours",    "probe.temperature", "data.max_damaged",
    "data.image_column", "data.label_separator", "data.empty_cells"};

constexpr std::string_view kLabel = "evaluating";

Error outputs_not_finite(const std::string& images) {
  return Error(fmt::format("the model's outputs for {} are not finite (NaN or infinity).", images),
               "Use weights from before their run diverged, such as --best, and check data.std. In fp16, try "
               "train.precision=fp32.");
}

void agree_on_split(const data::Split& split, const std::string& kind, const dist::Group& group) {
  runtime::agree_on_images(split.images->size(), kind, std::to_string(split.fingerprint), group);
}

/// So that `keel eval RUN` repeats the run's own evaluation. False if that is no run folder.
bool inherit_from_run(config::Config& config, const io::RunFiles& files) {
  if (!files.exist()) return false;
  try {
    const config::Config own(files.config().string(), {"output=" + files.folder().string()});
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

/// The validation images for a head without class names.
data::Split open_without_names(const config::Config& config, const std::string& trained_on, bool by_order) {
  const auto open_in_order = [&] {
    return data::open_for_evaluation(config, {}, trained_on, data::SpareOutputs::kAllow);
  };
  if (by_order) {
    data::Split split = open_in_order();
    log::info("taking the data's {} in their order, as the first of the head's {} outputs",
              count_of(std::ssize(split.class_names), "class", "classes"), config.settings().model.classes.value_or(0));
    return split;
  }
  try {
    return weights::open_for_weights(config, {}, trained_on);
  } catch (const InputError& error) {
    open_in_order();  // which throws where the advice would not help
    throw InputError(error.cause(),
                     error.fix() + " If they were trained on this data with outputs to spare, add --by-order.");
  }
}

}  // namespace

// The stages are those of train_model: read and resolve, take the device, plan the memory, build.
TrainedModel::TrainedModel(const fs::path& source, WeightsChoice choice, Head head, config::Config overrides,
                           const dist::Group& group)
    : group_(group),
      weights_(resolve(source, choice, head, std::move(overrides))),
      compute_(runtime::claim_compute(weights_.config, group.device(), group.cores(), weights_.precision)),
      gpu_watch_(group.watch_gpu(weights_.config.settings().launch.timeout)) {
  if (group.world_size() > 1) runtime::log_ranks(group);
  plan_memory();
  memory_limit_.emplace(budget_, compute_.device);
  model_ = create_backbone(weights_.config.settings().model, weights_.config.settings().train.seed);
  using enum weights::Pretrained::Head;
  if (pretrained_) pretrained_->load_into(*model_, weights_.has_head ? kLoad : kKeepNew);
  pretrained_.reset();
  group.broadcast(models::parameters_of(*model_));
  model_->to(compute_.device);
  runtime::log_model(weights_.config.settings(), *model_, compute_);
}

TrainedModel::Resolved TrainedModel::resolve(const fs::path& source, WeightsChoice choice, Head head,
                                             config::Config config) {
  nlohmann::json facts;
  if (group_.is_main_rank()) {
    const weights::Pretrained& pretrained = pretrained_.emplace(read_weights(source, choice));
    const Weights& weights = pretrained.weights();
    const std::optional<std::int64_t> classes = pretrained.classes();
    if (!classes && head == Head::kRequired) {
      throw InputError(weights.file.string() + " has no classifier head.",
                       "Evaluate it with keel eval --knn or --linear, or train a head: keel train finetune "
                       "model.weights=FILE data.root=FOLDER");
    }
    log::info("weights: {}{}", weights.file.string(), choice.ema ? ", the moving average" : "");
    pretrained.fill_settings(config);
    const bool is_run = inherit_from_run(config, io::RunFiles(source));
    facts = {weights.class_names, weights.trained_on, is_run ? pretrained.precision() : "",
             classes ? config.settings().model.classes.value_or(*classes) : 0};
  }
  facts = group_.broadcast_object(facts);
  const std::int64_t classes = facts.at(3);
  if (classes > 0) config.resolve_classes(classes);
  std::vector<std::string> keys = config::keys_of_weights();
  keys.insert(keys.end(), kKeysOfRun.begin(), kKeysOfRun.end());
  runtime::inherit_from_main_rank(config, keys, group_);
  runtime::agree_on_settings(config.settings(), group_);
  runtime::check_model(config);
  return {std::move(config), facts.at(0), facts.at(1), facts.at(2), classes > 0};
}

void TrainedModel::plan_memory() {
  budget_ = memory::find_budget(weights_.config.settings(), compute_, group_.local_world_size());
  batch_ = memory::plan_inference(weights_.config, compute_, budget_);
}

Settings TrainedModel::settings_for(const data::Split& split, Use use) const {
  config::Config config = weights_.config;
  if (group_.is_main_rank()) {
    const bool is_foreign = use != Use::kPredict && weights_.trained_on.empty();
    if (is_foreign) data::resolve_exif(*split.images, split.class_names, config);
    data::resolve_levels(*split.images, config);
    const bool is_new_task = is_foreign && use == Use::kProbe && config.origin("data.fit") == nullptr;
    if (is_new_task || config.settings().data.fit == "auto") data::resolve_fit(*split.images, config);
  }
  runtime::broadcast_preprocessing(config, group_);
  runtime::relay_warnings(group_);
  return config.settings();
}

Score TrainedModel::evaluate(const EvalOptions& options) {
  if (options.knn || options.linear) return probe(options);
  const data::Split split = open_for_head(options.by_order);
  agree_on_split(split, "validation image", group_);
  const Settings settings = settings_for(split, Use::kScoreHead);
  return checked(Evaluator(split.images, nullptr, {settings, compute_, group_, batch_, options.threshold})
                     .score_head(*model_, kLabel));
}

data::Split TrainedModel::open_for_head(bool by_order) {
  data::Split split = weights_.class_names.empty()
                          ? open_without_names(weights_.config, weights_.trained_on, by_order)
                          : weights::open_for_weights(weights_.config, weights_.class_names, weights_.trained_on);
  if (split.images->is_multi_label() && !weights_.config.settings().model.multi_label) {
    throw InputError(fmt::format("the weights give an image one label, but there are several in {}.", split.origin),
                     "Fine-tune them on such data. To score each output as a yes or no, add model.multi_label=true.");
  }
  names_in_data_ = split.class_names;
  scored_images_ = split.images;
  return split;
}

Score TrainedModel::probe(const EvalOptions& options) {
  const data::DatasetSplits parts =
      data::open_splits(weights_.config, {}, {weights_.trained_on, weights_.class_names, true});
  if (!parts.train.images || !parts.validation.images) {
    throw weights_.config.error(
        {.key = "data.root",
         .cause = fmt::format("has no {} images, and {} needs both splits.",
                              parts.train.images ? "validation" : "training", options.knn ? "--knn" : "--linear"),
         .fix = "Give a folder with train/ and val/, or a data.holdout above 0. Images that the weights were trained "
                "on are held out only with data.score_seen=true."});
  }
  if (parts.train.images->is_multi_label()) {
    throw weights_.config.error(
        {.key = "data.root",
         .cause = fmt::format("has several labels for an image, and {} needs one.", options.knn ? "--knn" : "--linear"),
         .fix = "Train a head instead: keel train finetune model.weights=WEIGHTS train.freeze_backbone=true"});
  }
  const std::shared_ptr<const data::Source> for_head = images_for_head(parts.validation, options);
  agree_on_split(parts.train, "training image", group_);
  agree_on_split(parts.validation, "validation image", group_);
  const Settings settings = settings_for(parts.train, Use::kProbe);
  // No other evaluation sends anything between GPUs, and their connections take memory.
  if (options.linear && memory::connect_ranks(group_, compute_)) plan_memory();
  const InferenceContext context{settings, compute_, group_, batch_, options.threshold};
  Score score = for_head ? checked(Evaluator(for_head, nullptr, context).score_head(*model_, kLabel)) : Score();
  Evaluator evaluator(parts.validation.images, parts.train.images, context);
  if (options.knn) score.merge(checked(evaluator.score_knn(*model_, kLabel)));
  const std::int64_t classes = std::ssize(parts.train.class_names);
  if (options.linear) score.merge(checked({evaluator.score_linear_probe(*model_, classes, budget_)}));
  return score;
}

// Where there is no validation split, the head would take images that the probes hold for training.
std::shared_ptr<const data::Source> TrainedModel::images_for_head(const data::Split& validation,
                                                                  const EvalOptions& options) {
  std::string obstacle = "the weights have no classifier head.";
  if (weights_.has_head) {
    try {
      const data::Split split = open_for_head(options.by_order);
      if (split.images->size() == validation.images->size()) return split.images;
      obstacle = "the probes evaluate on held-out images only.";
    } catch (const InputError& error) {
      obstacle = error.cause();
    }
  }
  if (options.needs_confusion) {
    throw InputError("--out, --per-class and --confusion need the head's predictions, but " + obstacle,
                     "Leave them out, or give weights with a head for these classes, without --knn and --linear.");
  }
  if (weights_.has_head) log::info("leaving out the weights' own head: {}", obstacle);
  return nullptr;
}

Score TrainedModel::checked(const Scores& scores) const {
  if (scores.empty()) throw Error("the evaluation was stopped by a signal.", "Run the command again.");
  if (!scores.front().is_finite()) group_.fail_together([] { return outputs_not_finite("the images of data.root"); });
  return scores.front();
}

std::int64_t TrainedModel::run(const std::shared_ptr<const data::Source>& inputs, Pass pass, const OnImage& on_image) {
  const auto visitor = [&](const at::Tensor& outputs, const data::LoadedBatch& batch) {
    const at::Tensor rows = outputs.cpu().contiguous();
    for (std::int64_t row = 0; row < rows.size(0); ++row) {
      if (!rows[row].isfinite().all().item<bool>()) throw outputs_not_finite(inputs->name(batch.indices[row]));
      on_image(batch.indices[row], rows[row]);
    }
  };
  const data::Split given{.images = inputs};
  const Settings settings = settings_for(given, Use::kPredict);
  InferenceRunner images(given.images, "image", {settings, compute_, group_, batch_});
  const std::int64_t damaged =
      images.visit(*model_, pass, pass == embeddings_pass ? "embedding" : "", visitor).value_or(0);
  if (damaged < images.size()) return damaged;
  const Error error = images_unread(damaged, damaged);
  throw InputError(error.cause(), error.fix());
}

Error images_unread(std::int64_t damaged, std::int64_t images) {
  return {fmt::format("{} of {} could not be read.", with_commas(damaged), count_of(images, "image")),
          "Replace or leave out the files that are named above."};
}

double TrainedModel::threshold(std::optional<double> given) const {
  if (!given || settings().model.multi_label) return given.value_or(kDefaultThreshold);
  throw InputError("--threshold has no effect, since the weights give an image one label.",
                   "Leave it out. If each of their outputs is a yes or no, add model.multi_label=true.");
}

std::vector<std::string> TrainedModel::class_names() const {
  std::vector<std::string> names(weights_.has_head ? weights_.config.settings().model.classes.value_or(0) : 0);
  for (std::int64_t index = 0; index < std::ssize(names); ++index) {
    names[index] = io::name_of_class(weights_.class_names.empty() ? names_in_data_ : weights_.class_names, index);
  }
  return names;
}

}  // namespace keel::eval
