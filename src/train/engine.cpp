#include "train/engine.h"

#include <ATen/ops/ones_like.h>
#include <ATen/ops/zeros.h>

#include <utility>

#include "core/log.h"
#include "models/registry.h"
#include "models/stages.h"
#include "optim/schedule.h"
#include "profile/scopes.h"
#include "weights/tensor_sets.h"

namespace keel::train {
namespace {

constexpr const char* kEmaUpdates = "ema_updates";

/// Moves the model to the device, and freezes the parameters that are not trained.
NamedTensors weights_on(c10::Device device, Backbone& model, const Objective& objective, const TrainSettings& train) {
  model.to(device);
  NamedTensors weights;
  for (const auto& [name, value] : models::parameters_of(model)) {
    const bool is_head = name.starts_with(model.head_prefix());
    if (is_head ? !objective.uses_head() : train.freeze_backbone) value.requires_grad_(false);
    if (!is_head || objective.uses_head()) weights.emplace(name, value);
  }
  return weights;
}

std::vector<optim::Parameter> trained_parameters(const Backbone& model, const NamedTensors& all,
                                                 const Settings& settings) {
  const double peak = optim::peak_rate(settings), head_scale = settings.optimizer.head_lr.value_or(peak) / peak;
  std::vector<optim::Parameter> parameters;
  for (const auto& [name, value] : all) {
    if (!value.requires_grad()) continue;
    const double own_scale = name.starts_with(model.head_prefix()) ? head_scale : 1;
    parameters.push_back({.name = name,
                          .value = value,
                          .is_weight_matrix = !name.ends_with("mask_token") && model.is_weight_matrix(name, value),
                          .rate_scale = own_scale * models::rate_scale_of(name, settings)});
  }
  return parameters;
}

std::vector<at::Tensor> in_order_of_forward(const Backbone& model, const Objective& objective) {
  std::vector<at::Tensor> parameters = model.parameters();
  for (const auto& [name, value] : objective.parameters()) parameters.push_back(value);
  std::erase_if(parameters, [](const at::Tensor& value) { return !value.requires_grad(); });
  return parameters;
}

optim::Ranks ranks_of_optimizer(const dist::Group* group) {
  if (group == nullptr) return {};
  return {.rank = group->rank(), .count = group->world_size(), .all_reduce = [group](const at::Tensor& tensor) {
            group->all_reduce(tensor);
            group->enter(dist::Phase::kUpdating);
          }};
}

}  // namespace

Engine::Engine(std::shared_ptr<Backbone> model, std::unique_ptr<Objective> objective, const Settings& settings,
               const Compute& compute, const dist::Group* group)
    : group_(group),
      model_(std::move(model)),
      objective_(std::move(objective)),
      compute_(compute),
      weights_(weights_on(compute.device, *model_, *objective_, settings.train)),
      optimizer_(trained_parameters(*model_, all_parameters(), settings), settings.optimizer,
                 ranks_of_optimizer(group)) {
  if (settings.train.ema_decay) ema_.emplace(all_parameters(), *settings.train.ema_decay);
  c10::ScalarType wire = at::kFloat;
  if (group != nullptr && group->is_distributed()) {
    if (const auto& type = settings.launch.compression) wire = *type == "fp16" ? at::kHalf : at::kBFloat16;
    reducer_ = std::make_unique<dist::Reducer>(*group, in_order_of_forward(*model_, *objective_), wire);
  }
  if (compute.precision == at::kHalf || wire == at::kHalf) loss_scale_.emplace(compute.device);
}

NamedTensors Engine::all_parameters() const {
  NamedTensors all = weights_;
  weights::add_with_prefix(all, io::kObjectivePrefix, objective_->parameters());
  return all;
}

NamedTensors Engine::averaged_weights() const {
  NamedTensors averages = ema_ ? ema_->averages() : NamedTensors();
  std::erase_if(averages, [&](const auto& item) { return !weights_.contains(item.first); });
  return averages;
}

void Engine::enter(dist::Phase phase) const {
  if (group_ != nullptr) group_->enter(phase);
}

at::Tensor Engine::forward(const Batch& batch) {
  enter(dist::Phase::kForward);
  RECORD_USER_SCOPE(profile::kForward);
  model_->train();
  if (!casts_) casts_.emplace().prepare(expected_casts_);
  const at::Tensor loss = [&] {
    const Autocast autocast(compute_);
    return objective_->loss(*model_, batch);
  }();
  loss_ = loss_.defined() ? loss_ + loss.detach() : loss.detach();
  return loss_scale_ ? loss.mul(loss_scale_->value()) : loss;
}

void Engine::backward(const at::Tensor& loss) {
  enter(dist::Phase::kBackward);
  RECORD_USER_SCOPE(profile::kBackward);
  loss.backward();
}

DeviceTimestamp Engine::backward_and_reduce(const at::Tensor& loss) {
  enter(dist::Phase::kBackward);
  RECORD_USER_SCOPE(profile::kBackward);
  if (reducer_) return reducer_->backward(loss);
  loss.backward();
  return DeviceTimestamp(compute_.device);
}

bool Engine::discard() {
  if (reducer_ && !reducer_->abandon()) return false;
  // A backward pass that has failed leaves tasks in this thread's queue, which hold its graph until the next one.
  at::zeros({}).requires_grad_().neg().backward();
  optimizer_.clear_gradients();
  casts_.reset();
  loss_.reset();
  return true;
}

UpdateReport Engine::update(double rate) {
  enter(dist::Phase::kUpdating);
  if (casts_) expected_casts_ = casts_->requests();
  casts_.reset();
  RECORD_USER_SCOPE(profile::kUpdate);
  const at::Tensor scale = loss_scale_ ? loss_scale_->value().clone() : at::Tensor();
  const optim::Update update = optimizer_.update(rate, scale, ema());
  if (loss_scale_) loss_scale_->update(update.skipped);
  return {.loss = std::exchange(loss_, {}),
          .update = update,
          .loss_scale = loss_scale_ ? scale : at::ones_like(update.skipped)};
}

NamedTensors Engine::state() const {
  NamedTensors state;
  weights::add_with_prefix(state, io::kModelPrefix, weights_);
  weights::add_with_prefix(state, io::kObjectivePrefix, objective_->parameters());
  weights::add_with_prefix(state, io::kOptimizerPrefix, optimizer_.state());
  if (loss_scale_) weights::add_with_prefix(state, io::kLossScalePrefix, loss_scale_->state());
  if (ema_) {
    weights::add_with_prefix(state, io::kEmaPrefix, averaged_weights());
    state[kEmaUpdates] = ema_->updates();
  }
  return state;
}

void Engine::restore(const io::KeelFile& checkpoint) {
  casts_.reset();
  if (const auto difference = weights::copy_tensors(checkpoint, io::kModelPrefix, weights_)) {
    throw InputError(fmt::format("{} does not fit the model: {}.", checkpoint.path().string(), *difference),
                     "A run cannot change its model's shape. Choose a new output, and set model.weights to this run.");
  }
  if (weights::copy_tensors(checkpoint, io::kObjectivePrefix, objective_->parameters())) {
    log::warn("the checkpoint's heads do not fit this teacher, so they start afresh");
  }
  if (weights::copy_tensors(checkpoint, io::kOptimizerPrefix, optimizer_.state())) {
    log::warn("the checkpoint has no state for this optimiser, which starts afresh");
  }
  if (loss_scale_ && weights::copy_tensors(checkpoint, io::kLossScalePrefix, loss_scale_->state())) {
    log::info("the checkpoint has no loss scale, which starts afresh");
  }
  if (!ema_) return;
  if (checkpoint.meta_tensors().contains(kEmaUpdates) &&
      !weights::copy_tensors(checkpoint, io::kEmaPrefix, averaged_weights())) {
    ema_->updates().copy_(checkpoint.read_one(kEmaUpdates));
  } else {
    log::warn("the checkpoint has no moving average, which starts from its weights");
    ema_->reset();
  }
}

void Engine::restore(const run::ImportedCheckpoint& imported) {
  casts_.reset();
  const std::string file = imported.weights.file.string();
  if (const auto difference = weights::copy_tensors(imported.weights.tensors, weights_)) {
    throw InputError(fmt::format("{} does not fit the model: {}.", file, *difference),
                     "Give the config that it was trained with, or none. To start from its weights alone, use "
                     "model.weights.");
  }
  if (const auto difference = weights::copy_tensors(imported.optimizer, optimizer_.state())) {
    throw InputError(fmt::format("the optimiser's state in {} does not fit this run: {}.", file, *difference),
                     "Use the optimiser that it was trained with. To start from its weights alone, use model.weights.");
  }
  if (loss_scale_ && weights::copy_tensors(imported.loss_scale, loss_scale_->state())) {
    log::info("{} has no loss scale, which starts afresh", file);
  }
  if (!ema_) return;
  if (weights::copy_tensors(imported.averages, averaged_weights())) {
    log::warn("{} has no moving average, which starts from its weights", file);
    ema_->reset();
  } else {
    ema_->updates().fill_(imported.updates);
  }
}

}  // namespace keel::train
