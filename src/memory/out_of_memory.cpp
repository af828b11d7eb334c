#include "memory/out_of_memory.h"

#include <spdlog/fmt/fmt.h>

#include "core/json.h"
#include "memory/plan.h"

namespace keel::train {

std::string out_of_memory_text(const Workload& work, std::int64_t step) {
  return fmt::format("step {} ran out of memory{}", step, work.compute.device.is_cpu() ? "" : " on the GPU");
}

Error out_of_plans(const Workload& work, const MemoryPlan& plan, std::int64_t step) {
  const TrainSettings& train = work.settings.train;
  std::string fix = train.memory_limit ? "Raise train.memory_limit" : "Free some memory";
  if (!work.compute.device.is_cpu()) fix += " (nvidia-smi shows what else holds it)";
  if (train.recompute && *train.recompute < work.stages.depth()) fix += " or use train.recompute=auto";
  return {fmt::format("{}, even with {}.", out_of_memory_text(work, step), plan_text(work, plan)),
          fix + ", and the same command resumes the run. Failing that, lower model.image_size or model.width."};
}

RelayedError restart_with(const Workload& work, const MemoryPlan& smaller, std::int64_t step) {
  return RelayedError(
      {.cause = out_of_memory_text(work, step) + ", too late to try it again.",
       .fix = fmt::format(
           "Run the same command with train.micro_batch={} train.recompute={}{}, which keeps the batch and "
           "the rate. It resumes from the last checkpoint.",
           smaller.micro_batch, smaller.recomputed_layers,
           work.model.added_by_keeping > 0 ? fmt::format(" train.keep_activations={}", smaller.keeping_layers) : ""),
       .note_for_restart =
           to_line(Json::array({smaller.micro_batch, smaller.recomputed_layers, smaller.keeping_layers}))});
}

std::optional<MemoryPlan> plan_in_note(const std::string& note) {
  if (note.empty()) return std::nullopt;
  const nlohmann::json figures = parse_json(note);
  return MemoryPlan{.micro_batch = figures.at(0), .recomputed_layers = figures.at(1), .keeping_layers = figures.at(2)};
}

}  // namespace keel::train
