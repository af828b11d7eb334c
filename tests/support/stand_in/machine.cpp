// The stand-in as Keel's accelerator: the facts of its cards, and its kernels with the faults that a test asks for.
#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>

#include "core/json.h"
#include "ops/accelerator.h"
#include "ops/fused.h"
#include "support/emulator/emulator.h"
#include "support/stand_in/stand_in.h"

namespace keel::stand_in {
namespace {

/// Options such as "chunked": "crash" give a fault to the WKV kernels of a method, to the "fused" operators or to the
/// "update", after "sound_launches" good ones. Acts on those that come before a launch.
std::string begin_launch(std::string_view kind) {
  static std::atomic<int> launches;
  if (!options().contains(kind) || ++launches <= options().value("sound_launches", 0)) return "";
  std::string fault = options().value(kind, "");
  if (fault == "crash") std::raise(SIGSEGV);
  if (fault == "interrupted") std::raise(SIGINT);
  if (fault == "hang") std::ofstream("hanging") << getpid() << "\n";
  while (fault == "hang") pause();
  if (fault == "refused") throw std::runtime_error("too many resources requested for launch");
  if (fault == "illegal access") has_faulted = true;
  TORCH_CHECK_WITH(OutOfMemoryError, fault != "out of memory", "CUDA out of memory.");
  return fault;
}

void run_pass(const kernels::WkvKernel& kernel, bool is_forward, const kernels::WkvCall& call) {
  const std::string fault = begin_launch(kernel.method);
  (is_forward ? kernel.forward : kernel.backward)(call);
  counts.microseconds += fault == "slow" ? 5000 : (kernel.method == "chunked" ? 1000 : 2000);
  if (fault == "wrong" && is_forward) std::memset(call.y, 0, 1024);
  if (fault == "NaN in segments" && !is_forward && call.plan.segments > 1) std::memset(call.grads[2], 0xff, 4);
}

void run_fused(const kernels::fused::Call& call) {
  const std::string fault = begin_launch("fused");
  kernels::emulated::run_fused(call);
  const bool is_gelu = call.number == static_cast<int>(ops::Fused::kGelu);
  if (fault == "NaN in a gradient of gelu" && is_gelu && call.is_backward) std::memset(call.grads[0].data, 0xff, 4);
}

void run_update(const kernels::UpdateCall& call, void* stream) {
  const std::string fault = begin_launch("update");
  kernels::emulated::update(call, stream);
  if (fault == "wrong") *call.pieces[call.count - 1].value += 0.01F;
}

template <std::size_t kIndex>
kernels::WkvKernel with_faults() {
  static const kernels::WkvKernel& sound = kernels::emulated::wkv_kernels()[kIndex];
  kernels::WkvKernel kernel = sound;
  kernel.forward = [](const kernels::WkvCall& call) { run_pass(sound, true, call); };
  kernel.backward = [](const kernels::WkvCall& call) { run_pass(sound, false, call); };
  return kernel;
}

std::span<const kernels::WkvKernel> wkv_kernels() {
  static const std::array kAll{with_faults<0>(), with_faults<1>(), with_faults<2>(), with_faults<3>()};
  TORCH_CHECK(kAll.size() == kernels::emulated::wkv_kernels().size());
  return kAll;
}

Platform platform() {
  Platform platform{.runtime = options().value("runtime", 13000),
                    .driver = options().value("driver", 13000),
                    .failure = options().value("failure", ""),
                    .keel = Architectures::parse(options().value("keel", "7.0 8.0 9.0+PTX")),
                    .libtorch = Architectures::parse(options().value("libtorch", "7.0 8.0 9.0 12.0"))};
  for (int index = 0; index < options().value("gpus", kDevices); ++index) {
    platform.gpus.push_back({.device = {kType, static_cast<c10::DeviceIndex>(index)},
                             .name = "Stand-in",
                             .uuid = std::to_string(index),
                             .architecture = options().value("architecture", 90),
                             .multiprocessors = 2,
                             .memory_bytes = memory_bytes()});
  }
  return platform;
}

void report() {
  fmt::print(stderr, "{}\n",
             to_line({{"waits", counts.waits.load()},
                      {"side_copies", counts.side_copies.load()},
                      {"stream_waits", counts.stream_waits.load()},
                      {"recorded_blocks", counts.recorded_blocks.load()},
                      {"reduced_bytes", counts.reduced_bytes.load()},
                      {"contexts", counts.contexts.load()}}));
}

const bool kIsAccelerator = [] {
  ops::set_accelerator({.platform = platform(),
                        .wkv_kernels = wkv_kernels,
                        .native_stream = [](c10::Stream stream) { return emulator::stream_of(stream.device_index()); },
                        .fused = run_fused,
                        .update = run_update,
                        .limit_memory = [](c10::Device /*device*/, double share) { allowed_share = share; }});
  return options().contains("report") && std::atexit(report) == 0;
}();

}  // namespace

const nlohmann::json& options() {
  static const char* const kText = std::getenv("KEEL_STAND_IN");
  static const auto kOptions = nlohmann::json::parse(kText != nullptr ? kText : "{}");
  return kOptions;
}

}  // namespace keel::stand_in
