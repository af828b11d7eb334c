#include "dist/launch/job.h"

#include "core/log.h"
#include "dist/launch/external_launcher.h"
#include "dist/launch/launcher.h"

namespace keel::dist {
namespace {

int start_here(const Job& job, const config::Config& config) {
  const LaunchSettings& launch = config.settings().launch;
  if (const std::int64_t machine = launch.node_rank.value_or(0); machine >= launch.nodes) {
    throw config.error({.key = "launch.node_rank",
                        .cause = fmt::format("is {}, but launch.nodes is {}.", machine, launch.nodes),
                        .fix = "Number the machines from 0, and set launch.nodes to their count."});
  }
  const std::vector<c10::Device> devices = place_ranks(config, platform_for(config), job.demand);
  if (devices.size() > 1 || launch.nodes > 1 || launch.max_restarts > 0 || job.needs_backends) {
    return launch_ranks(config, devices, job.demand.command);
  }
  Group alone(devices.front());
  return job.work(config, alone);
}

}  // namespace

int run_job(const Job& job) {
  const Environment environment = own_environment();
  const std::optional<Assignment> assignment = read_assignment(environment);
  if (!assignment) return start_here(job, job.configure());
  if (assignment->launcher == Launcher::kKeel) run_launched_rank(job, *assignment);

  log::mute(assignment->local_rank != 0);  // the ranks of a machine find the same mistakes
  std::optional<RendezvousEndpoint> endpoint;
  const config::Config config = [&] {
    try {
      config::Config read = job.configure();
      if (!leaves_ranks_to_keel(*assignment, read.settings().launch)) {
        endpoint = rendezvous_endpoint(*assignment, read, environment);
      }
      return read;
    } catch (const InputError&) {
      if (assignment->local_rank != 0) wait_for_another_rank_to_print();
      throw;
    }
  }();
  const auto status = endpoint ? run_under_external_launcher(job, *assignment, config, *endpoint) : std::nullopt;
  if (status) return *status;
  log::mute(false);
  return start_here(job, config);
}

bool is_rank() { return read_assignment(own_environment()).has_value(); }

std::optional<std::vector<std::string>> launchers_arguments() {
  const Environment environment = own_environment();
  const auto assignment = environment.contains(kAssignmentVariable) ? read_assignment(environment) : std::nullopt;
  return assignment && assignment->launcher == Launcher::kKeel ? std::optional(assignment->arguments) : std::nullopt;
}

}  // namespace keel::dist
