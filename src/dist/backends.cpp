#include "dist/backends.h"

#include <c10/util/Logging.h>
#include <c10/util/ScopeExit.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "core/device.h"
#include "core/text.h"
#include "dist/watchdog/waiting.h"
#include "keel/error.h"

namespace keel::dist {
namespace {

std::shared_ptr<gloo::transport::Device> gloo_device(const BackendRequest& request) {
  const char* interfaces = std::getenv("GLOO_SOCKET_IFNAME");
  if (interfaces == nullptr || *interfaces == '\0' || request.on_one_machine) {
    return c10d::ProcessGroupGloo::createDeviceForHostname(request.address);
  }
  try {
    return c10d::ProcessGroupGloo::createDeviceForInterface(split(interfaces, ',').front());
  } catch (const std::exception&) {
    throw InputError("GLOO_SOCKET_IFNAME is " + excerpt(interfaces) + ", but no such interface has an address here.",
                     "Name one of those that `ip address` lists, or unset it to take the route to the master.");
  }
}

}  // namespace

BackendPointer connect_gloo(const BackendRequest& request) {
  const auto options = c10d::ProcessGroupGloo::Options::create(kNoTimeLimit);
  options->devices.push_back(gloo_device(request));
  std::cout.setstate(std::ios::failbit);  // Gloo announces its connections there, among the results
  const auto restore = c10::make_scope_exit([] { std::cout.clear(); });
  return c10::make_intrusive<c10d::ProcessGroupGloo>(c10::make_intrusive<c10d::PrefixStore>("gloo", request.store),
                                                     request.rank, request.world_size, options);
}

#if !KEEL_WITH_NCCL
BackendPointer connect_nccl(const BackendRequest& /*request*/) {
  throw InputError(
      "this build of Keel has no NCCL.",
      "Build it with KEEL_CUDA=1 scripts/run.sh or scripts/install.sh, or use one GPU with launch.ranks=1.");
}
#endif

BackendPointer (*connect_gpus)(const BackendRequest&) = connect_nccl;

void prepare_libraries(bool on_one_machine) {
  std::signal(SIGPIPE, SIG_IGN);
  // LibTorch would log a stack trace wherever a connection ends.
  if (std::getenv("TORCH_CPP_LOG_LEVEL") == nullptr) FLAGS_caffe2_log_level = c10::GLOG_FATAL;
  // Its monitor would abort a suspended job, and a failure would be held back for a minute, for a dump of its records.
  setenv("TORCH_NCCL_ENABLE_MONITORING", "0", /*replace=*/0);
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*replace=*/0);
  setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "0", /*replace=*/0);
  // Throw, but abort nothing. An aborted collective would let the update behind it run, and be saved, with partial
  // sums.
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "3", /*replace=*/1);
  setenv("NCCL_RAS_ENABLE", "0", /*replace=*/0);  // a service on a fixed port
  // Or each algorithm would take its buffers at its first use, after the memory plan has been made.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  if (on_one_machine) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
}

void communicate(Activity& activity, const std::function<void()>& exchange) {
  try {
    exchange();
  } catch (const std::exception& error) {
    const bool is_own =
        dynamic_cast<const Error*>(&error) != nullptr || is_out_of_memory(error) || gpu_fault_behind(error);
    if (!is_own) activity.note_broken_link(link_problem(error));
    throw;
  }
}

std::string link_problem(const std::exception& error) {
  constexpr std::string_view kLastError = "Last error:\n";  // NCCL has the cause after this
  std::string problem = first_line_of(error);
  if (problem.starts_with('[')) problem = trim(problem.substr(problem.find(']') + 1));  // a place in Gloo's source
  const std::string_view all = error.what();
  if (const std::size_t found = all.find(kLastError); found != std::string_view::npos) {
    problem += " " + split(all.substr(found + kLastError.size()), '\n').front();
  }
  return problem;
}

std::optional<Failure> gpu_fault_behind(const std::exception& error) {
  const std::string problem = link_problem(error);
  if (problem.find("'out of memory'") != std::string::npos) return explain(std::runtime_error("CUDA out of memory"));
  const std::size_t start = problem.find("CUDA error:");
  return start == std::string::npos ? std::nullopt : std::optional(explain(std::runtime_error(problem.substr(start))));
}

}  // namespace keel::dist
