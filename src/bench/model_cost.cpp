#include "bench/model_cost.h"

#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>

#include "config/stored.h"
#include "core/log.h"
#include "memory/plan.h"
#include "models/registry.h"
#include "models/stages.h"
#include "profile/flops.h"

namespace keel::bench {

ModelCost cost_of(const ModelSettings& model) {
  config::Config config;
  config.replace({.model = model}, config::key_names());
  if (const auto problem = models::check(model)) throw config.error(*problem);
  const Compute compute;
  memory::plan_inference(config, compute, memory::find_budget(config.settings(), compute, /*local_world_size=*/1));

  const auto backbone = create_backbone(model);
  ModelCost cost{.stages = models::Stages(model).text()};
  for (const auto& [name, value] : models::parameters_of(*backbone)) {
    if (model.classes || !name.starts_with(backbone->head_prefix())) cost.parameters += value.numel();
  }

  log::mute(true);  // the speed of this pass is nothing to warn of
  const auto unmute = c10::make_scope_exit([] { log::mute(false); });
  const c10::NoGradGuard no_grad;
  backbone->eval();
  const Backbone::Input input{.images = at::zeros({1, 3, model.image_size.height, model.image_size.width})};
  cost.multiply_adds =
      profile::count_multiply_adds([&] { model.classes ? backbone->forward(input) : backbone->embed(input); });
  return cost;
}

}  // namespace keel::bench
