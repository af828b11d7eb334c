#include "train/tasks/task.h"

#include "core/log.h"
#include "core/text.h"
#include "data/subsets.h"
#include "train/tasks/classification.h"
#include "train/tasks/distillation.h"
#include "weights/families/imagenet.h"

namespace keel::train {
namespace {

Task classification_task(config::Config& config, const data::History& history) {
  if (config.settings().data.ignore_labels) {
    throw config.error({.key = "data.ignore_labels",
                        .cause = "is true, and there is no teacher, so there is nothing to learn from.",
                        .fix = "Leave it out, or use keel distill with distill.teacher=WEIGHTS."});
  }
  data::TrainingData data = data::open_for_training(config, history);
  if (const std::int64_t classes = config.settings().model.classes.value_or(data.classes); classes < data.classes) {
    throw config.error({.key = "model.classes",
                        .cause = fmt::format("is {}, but the data has {} classes.", classes, data.classes),
                        .fix = "Use model.classes=null, which takes the number from the data."});
  }
  config.resolve_classes(data.classes);
  const EvalSet eval_set{.images = data.validation};
  return {.data = std::move(data), .eval_set = eval_set};
}

std::int64_t take_classes_of(const Teacher& teacher, config::Config& config) {
  const std::int64_t classes = teacher.shape().classes.value_or(0);
  config.resolve_classes(classes);
  if (config.settings().model.classes == classes) return classes;
  throw config.error({.key = "model.classes",
                      .cause = fmt::format("is {}, but the teacher has {}.",
                                           config.settings().model.classes.value_or(0), count_of(classes, "logit")),
                      .fix = "Use model.classes=null, which takes the number from the teacher."});
}

/// In the way that the data names its classes.
const std::vector<std::string>& names_to_match(const Teacher& teacher, const data::TrainingData& data) {
  const std::vector<std::string>& ids = weights::imagenet_ids();
  const bool by_id = weights::could_be_imagenet(teacher.class_names(), teacher.shape().classes.value_or(0)) &&
                     std::ranges::find_first_of(data.class_names, ids) != data.class_names.end();
  return by_id ? ids : teacher.class_names();
}

/// Renumbers the labels as the teacher's logits are. Returns why that cannot be done, if so.
std::optional<std::string> label_as(const Teacher& teacher, data::TrainingData& data) {
  if (data.classes == 0) return "the images have no labels.";
  try {
    data::label_for_teacher(data, names_to_match(teacher, data), teacher.shape().classes.value_or(0));
    return std::nullopt;
  } catch (const InputError& error) {
    return error.cause();
  }
}

void check_feature_student(const config::Config& config) {
  const Settings& settings = config.settings();
  if (settings.model.classes) {
    throw config.error({.key = "model.classes",
                        .cause = "is set, but a student of distill.method=features has no head.",
                        .fix = "Use model.classes=null. Fine-tuning the student later gives it one."});
  }
  if (settings.distill.token_weight + settings.distill.feature_weight == 0 && Masker(settings).masked_images() == 0) {
    throw config.error({.key = "distill.feature_weight",
                        .cause = "is 0, as is distill.token_weight, and no patch is masked, so there is no loss.",
                        .fix = "Raise one of them."});
  }
}

Task distillation_task(config::Config& config, const Teacher& teacher, const data::History& history) {
  const Settings& settings = config.settings();
  if (config::matches_features(settings)) check_feature_student(config);
  const std::int64_t classes = config::matches_features(settings) ? 0 : take_classes_of(teacher, config);
  data::TrainingData data = data::open_for_training(config, history);
  std::vector<std::string> names;
  bool classifies = false;
  if (classes > 0) {
    names = teacher.class_names();
    const std::optional<std::string> obstacle = label_as(teacher, data);
    if (obstacle && settings.distill.label_weight > 0) {
      throw config.error(
          {.key = "distill.label_weight",
           .cause = fmt::format("is {:g}, but {}", settings.distill.label_weight, *obstacle),
           .fix = "Use distill.label_weight=0, or images that are labelled with the teacher's classes."});
    }
    if (obstacle && data.validation) log::warn("the student is evaluated by kNN alone, since {}", *obstacle);
    classifies = !obstacle;
    if (classifies && names.empty()) names = data.class_names;
  }
  data.classes = classes;
  data.class_names = std::move(names);
  const EvalSet eval_set{
      .images = data.validation,
      .classifies = classifies,
      .neighbours = data::thin_out(data.train, settings.probe.images_in_run.value_or(data.train->size()))};
  return {.data = std::move(data), .eval_set = eval_set};
}

}  // namespace

Task open_task(config::Config& config, const Teacher* teacher, const data::History& history) {
  return teacher != nullptr ? distillation_task(config, *teacher, history) : classification_task(config, history);
}

std::unique_ptr<Objective> make_objective(const Settings& settings, Backbone& model, const Teacher* teacher,
                                          c10::Device device) {
  if (teacher == nullptr) {
    return std::make_unique<LabelObjective>(settings.train.label_smoothing, settings.train.freeze_backbone);
  }
  if (config::matches_features(settings)) return std::make_unique<FeatureObjective>(settings, model, *teacher, device);
  return std::make_unique<LogitObjective>(settings, *teacher);
}

}  // namespace keel::train
