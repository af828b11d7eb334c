#include "train/tasks/distillation.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "distill/feature_loss.h"
#include "distill/grids.h"
#include "models/stages.h"
#include "train/tasks/classification.h"
#include "weights/families/imagenet.h"

namespace keel::train {
namespace {

std::string method_text(const Settings& settings, const distill::Teacher& teacher) {
  const DistillSettings& given = settings.distill;
  if (config::matches_features(settings)) {
    const Grid grid = distill::common_grid(settings.model, teacher.shape());
    const std::int64_t masked = teacher.masker(settings).masked_images();
    return fmt::format(
        "features on a grid of {} x {}, {}", grid.rows, grid.columns,
        masked > 0 ? fmt::format("with {} of each batch also masked", count_of(masked, "image")) : "without masking");
  }
  return fmt::format(
      "logits, {}{}",
      given.temperature ? fmt::format("at temperature {:g}", *given.temperature) : "by mean squared error",
      given.label_weight > 0 ? fmt::format(", and labels with weight {:g}", given.label_weight) : "");
}

/// For a student that only kNN could score.
void drop_multi_label_validation(data::TrainingData& data) {
  if (!data.validation || !data.train->is_multi_label()) return;
  log::warn("the student is not evaluated, since kNN needs one label for each image. Fine-tune it to score it");
  data.validation = nullptr;
}

class Distillation : public Task {
 public:
  Distillation(const Settings& settings, std::unique_ptr<distill::Teacher> teacher)
      : teacher_(std::move(teacher)), most_neighbours_(settings.probe.images_in_run) {}

  [[nodiscard]] distill::Teacher* teacher() const final { return teacher_.get(); }
  [[nodiscard]] std::shared_ptr<const data::Source> neighbours() const final {
    if (data().train->is_multi_label()) return nullptr;
    return data::even_subset(data().train, most_neighbours_.value_or(data().train->size()));
  }

  void log_setup(const Settings& settings) const final {
    const ModelSettings& shape = teacher_->shape();
    const models::Stages stages(shape);
    log::info("teacher: {}, {}, patch size {}; it sees {} x {} pixels", shape.arch, stages.text(),
              stages.all.front().stride, shape.image_size.height, shape.image_size.width);
    log::info("distilling: {}{}", method_text(settings, *teacher_),
              data().validation && neighbours()
                  ? fmt::format("; after each epoch, kNN among {}, unless data.ignore_labels=true",
                                count_of(neighbours()->size(), "image"))
                  : "");
  }

 private:
  std::unique_ptr<distill::Teacher> teacher_;
  std::optional<std::int64_t> most_neighbours_;
};

class FeatureObjective final : public Objective {
 public:
  FeatureObjective(const Settings& settings, Backbone& student, const distill::Teacher& teacher, c10::Device device)
      : settings_(settings.distill),
        teacher_(teacher),
        masker_(teacher.masker(settings)),
        loss_(student, settings.model, teacher.shape(),
              masker_.masked_images() > 0 ? distill::FeatureLoss::Masking::kOn : distill::FeatureLoss::Masking::kOff,
              device) {}

  at::Tensor loss(Backbone& model, const Batch& batch) override {
    const distill::Masks masks = masker_.on(loss_.grid_for(batch.images))(batch);
    const auto [token, feature, patch] = loss_(model, batch, teacher_.tokens(batch.images), masks);
    return (token * settings_.token_weight) + (feature * settings_.feature_weight) + (patch * settings_.patch_weight);
  }
  [[nodiscard]] NamedTensors parameters() const override { return loss_.parameters(); }
  [[nodiscard]] bool uses_head() const override { return false; }

 private:
  DistillSettings settings_;
  const distill::Teacher& teacher_;
  distill::Masker masker_;
  distill::FeatureLoss loss_;
};

/// The targets are the teacher's tokens, and the student has no head. Its metric is kNN accuracy.
class FeatureDistillation final : public Distillation {
 public:
  using Distillation::Distillation;

  [[nodiscard]] std::unique_ptr<Objective> make_objective(const Settings& settings, Backbone& model,
                                                          c10::Device device) const override {
    return std::make_unique<FeatureObjective>(settings, model, *teacher(), device);
  }
  [[nodiscard]] eval::Scores score(eval::Evaluator& evaluator, Backbone& model, std::string_view label) const override {
    return evaluator.score_knn(model, label);
  }

 private:
  data::TrainingData open_data(config::Config& config, const data::Provenance& history) override {
    const Settings& settings = config.settings();
    if (settings.model.classes) {
      throw config.error({.key = "model.classes",
                          .cause = "is set, but a student of distill.method=features has no head.",
                          .fix = "Use model.classes=null. Fine-tuning the student later gives it one."});
    }
    if (settings.distill.token_weight + settings.distill.feature_weight == 0 &&
        teacher()->masker(settings).masked_images() == 0) {
      throw config.error({.key = "distill.feature_weight",
                          .cause = "is 0, as is distill.token_weight, and no patch is masked, so there is no loss.",
                          .fix = "Raise one of them."});
    }

    data::TrainingData data = data::open_for_training(config, history);
    data.classes = 0;
    data.class_names.clear();
    drop_multi_label_validation(data);
    config.replace({}, {"model.multi_label"});
    return data;
  }
};

class LogitObjective final : public Objective {
 public:
  LogitObjective(const Settings& settings, const distill::Teacher& teacher)
      : settings_(settings.distill), train_(settings.train), label_loss_(settings), teacher_(teacher) {}

  at::Tensor loss(Backbone& model, const Batch& batch) override {
    const at::Tensor taught = teacher_.logits(batch.images);
    const at::Tensor logits = logits_to_train(model, batch, train_.freeze_backbone);
    at::Tensor error = logit_error(logits, taught, settings_.temperature) / batch.update_size;
    if (settings_.label_weight == 0) return error;
    return error.lerp(label_loss_(logits, batch), settings_.label_weight);
  }

 private:
  DistillSettings settings_;
  TrainSettings train_;
  LabelLoss label_loss_;
  const distill::Teacher& teacher_;
};

/// Renumbers the labels as the teacher's logits are. Returns why that cannot be done, if so.
std::optional<std::string> label_as(const distill::Teacher& teacher, data::TrainingData& data) {
  if (data.classes == 0) return "the images have no labels.";
  if (data.train->is_multi_label() && !teacher.shape().multi_label) {
    return "the images have several labels, and the teacher gives one.";
  }
  const std::int64_t classes = teacher.shape().classes.value_or(0);
  const std::vector<std::string>& ids = weights::imagenet_ids();
  const bool by_id = weights::could_be_imagenet(teacher.class_names(), classes) &&
                     std::ranges::find_first_of(data.class_names, ids) != data.class_names.end();
  try {
    data::label_for_teacher(data, by_id ? ids : teacher.class_names(), classes);
    return std::nullopt;
  } catch (const InputError& error) {
    return error.cause();
  }
}

/// The targets are the teacher's logits, and under distill.label_weight the labels too. The student is scored by kNN,
/// and before that by its head if the images are labelled with the teacher's classes.
class LogitDistillation final : public Distillation {
 public:
  using Distillation::Distillation;

  [[nodiscard]] std::unique_ptr<Objective> make_objective(const Settings& settings, Backbone& /*model*/,
                                                          c10::Device /*device*/) const override {
    return std::make_unique<LogitObjective>(settings, *teacher());
  }
  [[nodiscard]] eval::Scores score(eval::Evaluator& evaluator, Backbone& model, std::string_view label) const override {
    if (!has_teachers_labels_) return evaluator.score_knn(model, label);
    eval::Scores scores = evaluator.score_head(model, label);
    if (scores.empty() || data().train->is_multi_label()) return scores;
    const eval::Scores by_knn = evaluator.score_knn(model, label);
    if (by_knn.empty()) return {};
    for (std::size_t set = 0; set < scores.size(); ++set) scores[set].merge(by_knn[set]);
    return scores;
  }

 private:
  data::TrainingData open_data(config::Config& config, const data::Provenance& history) override {
    const std::int64_t classes = teacher()->shape().classes.value_or(0);
    config.resolve_classes(classes);
    if (const std::int64_t given = config.settings().model.classes.value_or(0); given != classes) {
      throw config.error({.key = "model.classes",
                          .cause = fmt::format("is {}, but the teacher has {}.", given, count_of(classes, "logit")),
                          .fix = "Use model.classes=null, which takes the number from the teacher."});
    }
    resolve_multi_label(config, teacher()->shape().multi_label, "the teacher");
    if (teacher()->shape().multi_label && config.settings().distill.temperature) {
      throw config.error({.key = "distill.temperature",
                          .cause = "softens a softmax, but the teacher gives several labels for an image.",
                          .fix = "Leave it out, which matches the logits by mean squared error."});
    }
    data::TrainingData data = data::open_for_training(config, history);
    const std::optional<std::string> obstacle = label_as(*teacher(), data);
    if (const double weight = config.settings().distill.label_weight; obstacle && weight > 0) {
      throw config.error(
          {.key = "distill.label_weight",
           .cause = fmt::format("is {:g}, but {}", weight, *obstacle),
           .fix = "Use distill.label_weight=0, or images that are labelled with the teacher's classes."});
    }
    if (obstacle) drop_multi_label_validation(data);
    if (obstacle && data.validation) log::warn("the student is evaluated by kNN alone, since {}", *obstacle);
    has_teachers_labels_ = !obstacle;
    data.classes = classes;
    if (obstacle || !teacher()->class_names().empty()) data.class_names = teacher()->class_names();
    return data;
  }

  bool has_teachers_labels_ = false;
};

}  // namespace

std::unique_ptr<Task> make_distillation(const Settings& settings, std::unique_ptr<distill::Teacher> teacher) {
  if (config::matches_features(settings)) return std::make_unique<FeatureDistillation>(settings, std::move(teacher));
  return std::make_unique<LogitDistillation>(settings, std::move(teacher));
}

at::Tensor logit_error(const at::Tensor& logits, const at::Tensor& taught, std::optional<double> temperature) {
  if (!temperature) return (logits - taught).square().sum() / logits.size(1);
  const at::Tensor log_p = (taught / *temperature).log_softmax(1), log_q = (logits / *temperature).log_softmax(1);
  return (log_p.exp() * (log_p - log_q)).sum() * (*temperature * *temperature);
}

}  // namespace keel::train
