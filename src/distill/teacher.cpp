#include "distill/teacher.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/tensor.h>

#include <bit>
#include <span>

#include "config/stored.h"
#include "core/log.h"
#include "core/random.h"
#include "distill/grids.h"
#include "models/registry.h"

namespace keel::distill {
namespace {

std::string fingerprint_of(const NamedTensors& tensors, const Settings& own) {
  // Only settings that differ from the defaults count, so that a later key leaves it as it is.
  std::vector<std::string> keys = config::keys_of_architecture();
  keys.insert(keys.end(), {"data.mean", "data.std"});
  std::uint64_t key = 0;
  for (const std::string& name : keys) {
    if (!config::has_default(own, name)) key = hash_text(key, config::to_stored(own, {name}));
  }
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor values = tensor.to(at::kFloat).contiguous();
    key = hash_text(key, name);
    for (const float value : std::span(values.const_data_ptr<float>(), values.numel())) {
      key = (std::rotl(key, 23) ^ std::bit_cast<std::uint32_t>(value)) * 0x9e3779b97f4a7c15ULL;
    }
  }
  return fmt::format("{:016x}", scramble(key));
}

Weights read_teacher(const config::Config& config) {
  const DistillSettings& given = config.settings().distill;
  const fs::path source = given.teacher.value_or(""), output = config.settings().output.value_or("");
  if (std::error_code ignored; fs::equivalent(source, output, ignored)) {
    throw config.error({.key = "distill.teacher",
                        .cause = "is this run's own folder, whose weights change as it goes on.",
                        .fix = "Choose another folder with output=FOLDER."});
  }
  try {
    Weights weights = read_weights(source, {.best = given.from_best, .ema = given.from_ema});
    log::info("teacher's weights: {}{}", (config::is_hub_name(source.native()) ? source : weights.file).string(),
              given.from_ema ? ", the moving average" : "");
    return weights;
  } catch (const InputError& error) {
    throw InputError(error.cause(), error.fix() + " The key is distill.teacher, on a resume too.");
  }
}

Settings settings_of_teacher(const weights::Pretrained& pretrained, const config::Config& config) {
  pretrained.log_assumptions("`keel export` writes other values into a copy of the teacher");
  Settings own = pretrained.settings();
  const auto check = [&] {
    if (const auto problem = models::check(own.model)) {
      throw config.error({.key = "distill.teacher",
                          .cause = fmt::format("cannot be built: its {} {}", problem->key, problem->cause),
                          .fix = "Choose another teacher, or raise the student's model.patch_size."});
    }
  };
  check();
  if (config::matches_features(config.settings())) {
    own.model.image_size = size_for_teacher(config.settings().model, own.model);
    check();
  } else if (!own.model.classes) {
    throw config.error(
        {.key = "distill.method",
         .cause = fmt::format("is logits, but {} has no classifier head.", pretrained.weights().file.string()),
         .fix = "Use distill.method=features, or a teacher that classifies."});
  }
  return own;
}

}  // namespace

Teacher::Teacher(const config::Config& config, const dist::Group& group, const std::string& taught_by)
    : student_(config.settings()) {
  nlohmann::json facts;
  if (group.is_main_rank()) {
    const weights::Pretrained& read = pretrained_.emplace(read_teacher(config));
    const Settings own = settings_of_teacher(read, config);
    facts = {config::to_stored(own, config::keys_of_weights()), read.weights().class_names,
             fingerprint_of(read.weights().tensors, own)};
    if (facts.at(2) != taught_by) {
      read.require_known_settings(
          config::Config(), "Teach with a copy from `keel export WEIGHTS --out FILE.safetensors`, to which you add");
    }
  }
  facts = group.broadcast_object(facts);
  own_ = config::from_stored(facts.at(0).get<std::string>(), "the teacher");
  facts.at(1).get_to(class_names_);
  facts.at(2).get_to(fingerprint_);
}

ModelSettings Teacher::shape_for(ImageSize images) const {
  return config::matches_features(student_) ? teacher_beside(images, student_.model, own_.model) : own_.model;
}

Masker Teacher::masker(const Settings& student) const { return {student, common_grid(student.model, own_.model)}; }

void Teacher::load(const dist::Group& group) {
  model_ = create_backbone(own_.model);
  try {
    using enum weights::Pretrained::Head;
    if (pretrained_) pretrained_->load_into(*model_, own_.model.classes ? kLoad : kKeepNew);
  } catch (const InputError& error) {  // whose fix speaks of model.*, which here are the student's
    throw InputError(error.cause(), "Choose another distill.teacher: this is a variant that Keel does not have.");
  }
  pretrained_.reset();
  model_->eval();
  model_->to(group.device());
  for (const at::Tensor& parameter : model_->parameters()) parameter.requires_grad_(false);
  group.broadcast(models::parameters_of(*model_));

  if (student_.data.mean == own_.data.mean && student_.data.std == own_.data.std) return;
  const auto colours = [](const std::array<double, 3>& values) {
    return at::tensor(at::ArrayRef(values), at::kDouble);
  };
  const auto over_deviation = [&](const at::Tensor& values) {
    return values.div(colours(own_.data.std)).view({3, 1, 1}).to(at::kFloat).to(group.device());
  };
  scale_ = over_deviation(colours(student_.data.std));
  shift_ = over_deviation(colours(student_.data.mean) - colours(own_.data.mean));
}

at::Tensor Teacher::preprocess(const at::Tensor& images) const {
  at::Tensor view = scale_.defined() ? at::addcmul(shift_, images, scale_) : images;
  const auto [height, width] = shape_for({.height = view.size(2), .width = view.size(3)}).image_size;
  if (view.size(2) == height && view.size(3) == width) return view;
  return at::_upsample_bicubic2d_aa(view, {height, width}, /*align_corners=*/false);
}

Backbone::Tokens Teacher::tokens(const at::Tensor& images) const {
  const c10::NoGradGuard no_grad;
  return last_tokens(*model_, {.images = preprocess(images)}, "teacher");
}

at::Tensor Teacher::logits(const at::Tensor& images) const {
  const c10::NoGradGuard no_grad;
  return model_->forward({.images = preprocess(images)}).to(at::kFloat);
}

Backbone::Tokens last_tokens(Backbone& model, const Backbone::Input& input, std::string_view role) {
  std::vector<Backbone::Tokens> layers = model.tokens(input, 1);
  if (!layers.empty()) return std::move(layers.back());
  throw InputError(fmt::format("the {}'s backbone gives no tokens, which distill.method=features compares.", role),
                   "Use distill.method=logits, or override Backbone::tokens in it.");
}

}  // namespace keel::distill
