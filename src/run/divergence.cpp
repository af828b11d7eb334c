#include "run/divergence.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

namespace keel::train {

Error divergence(const std::string& cause, const io::RunFiles& run, std::int64_t step) {
  const std::string lower = "Lower optimizer.lr or lengthen schedule.warmup_epochs, and ";
  const std::vector<fs::path> checkpoints = run.list_checkpoints();
  const auto older = std::ranges::find_if(checkpoints, [&](const auto& file) { return file < run.checkpoint(step); });
  if (checkpoints.empty()) return {cause, lower + "start again."};
  if (older == checkpoints.begin()) return {cause, lower + "resume with --allow-changes."};
  // Settings or data may be the cause, and then these weights are sound. So they are not set aside unasked.
  return {cause,
          fmt::format("{}resume with --allow-changes. The newest checkpoint holds these same weights: if that "
                      "fails too, {}.",
                      lower,
                      older == checkpoints.end() ? "start again in another output folder"
                                                 : fmt::format("delete the checkpoints after {}", older->string()))};
}

}  // namespace keel::train
