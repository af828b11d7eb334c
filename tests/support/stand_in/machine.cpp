// The stand-in as Keel's accelerator: the facts of its cards, and its kernels with the faults that a test asks for.
#include <c10/util/ScopeExit.h>
#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "core/json.h"
#include "kernels/copies/copies.h"
#include "ops/accelerator.h"
#include "ops/fused/fused.h"
#include "support/emulator/emulator.h"
#include "support/stand_in/streams.h"

namespace keel::kernels::emulated {
void copy_matrices(std::span<const MatrixCopy> copies, void* stream);
}

namespace keel::stand_in {
namespace {

/// Options such as "chunked": "crash" give a fault to the WKV kernels of a method, to the "fused" operators or to the
/// "update", after "sound_launches" good ones, and on any GPU or only on the "faulty_gpu". Acts on the faults that a
/// host meets when it launches.
std::string begin_launch(std::string_view kind, int gpu) {
  static std::atomic<int> launches;
  if (!options().contains(kind) || options().value("faulty_gpu", gpu) != gpu) return "";
  if (++launches <= options().value("sound_launches", 0)) return "";
  std::string fault = options().value(kind, "");
  if (fault == "crash") std::raise(SIGSEGV);
  if (fault == "interrupted") std::raise(SIGINT);
  if (fault == "refused") throw std::runtime_error("too many resources requested for launch");
  TORCH_CHECK_WITH(OutOfMemoryError, fault != "out of memory", "CUDA out of memory.");
  return fault;
}

/// Acts on those that come when the kernel runs.
void begin_kernel(const std::string& fault) {
  const bool takes_a_second = fault == "takes a second";
  if (fault == "hang" || takes_a_second) std::ofstream("hanging") << getpid() << "\n";
  while (fault == "hang") pause();
  // In parts, so that it stands still while the process is suspended.
  for (int i = 0; takes_a_second && i < 20; ++i) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  if (fault == "illegal access") has_faulted = true;
}

/// What stands for a cudaStream_t points to its stream.
void* native_stream(c10::Stream stream) {
  static std::vector<c10::Stream> streams = [] {
    std::vector<c10::Stream> all;
    for (c10::DeviceIndex index = 0; index < kDevices; ++index) {
      for (int id = 0; id < kStreams; ++id) all.emplace_back(c10::Stream::UNSAFE, c10::Device(kType, index), id);
    }
    return all;
  }();
  return &*std::ranges::find(streams, stream);
}

/// Queues a kernel, which gets the emulator's stream and its fault.
void launch(std::string_view kind, void* native, std::function<void(void*, const std::string&)> kernel) {
  const c10::Stream stream = *static_cast<const c10::Stream*>(native);
  const int gpu = emulator::current_device();
  enqueue(stream, [stream, gpu, fault = begin_launch(kind, gpu), kernel = std::move(kernel)] {
    const auto restore = c10::make_scope_exit([was = emulator::current_device()] { emulator::set_device(was); });
    emulator::set_device(gpu);
    begin_kernel(fault);
    const std::int64_t before = emulator::usage().traffic_bytes;
    kernel(emulator::stream_of(stream.device_index()), fault);
    counts.kernel_bytes += emulator::usage().traffic_bytes - before;
  });
}

void run_pass(const kernels::ScanKernel& kernel, bool is_forward, const kernels::ScanCall& given) {
  launch(kernel.method, given.stream, [&kernel, is_forward, call = given](void* stream, const auto& fault) mutable {
    call.stream = stream;
    (is_forward ? kernel.forward : kernel.backward)(call);
    counts.microseconds += fault == "slow" ? 5000 : (kernel.method == "chunked" ? 1000 : 2000);
    if (fault == "wrong" && is_forward) std::memset(call.y, 0, 1024);
    if (fault == "NaN in segments" && !is_forward && call.plan.segments > 1) std::memset(call.grads[2], 0xff, 4);
  });
}

void run_fused(const kernels::fused::Call& given) {
  launch("fused", given.stream, [call = given](void* stream, const std::string& fault) mutable {
    call.stream = stream;
    kernels::emulated::run_fused(call);
    ++counts.microseconds;
    const bool is_gelu = call.number == static_cast<int>(ops::Fused::kGelu);
    if (fault == "NaN in a gradient of gelu" && is_gelu && call.is_backward) std::memset(call.grads[0].data, 0xff, 4);
  });
}

/// Their bytes follow the parameters and not the tokens, so they are left out of the count.
void run_copies(std::span<const kernels::MatrixCopy> given, void* native) {
  launch("fused", native, [copies = std::vector(given.begin(), given.end())](void* stream, const std::string& fault) {
    const std::int64_t before = emulator::usage().traffic_bytes;
    kernels::emulated::copy_matrices(copies, stream);
    emulator::usage().traffic_bytes = before;
    ++counts.microseconds;
    for (const kernels::MatrixCopy& copy : copies) {
      if (fault == "NaN in a transposed copy" && copy.is_transposed) std::memset(copy.to, 0xff, 4);
    }
  });
}

void run_update(const kernels::UpdateCall& call, void* native) {
  launch("update", native, [call](void* stream, const std::string& fault) {
    kernels::emulated::update(call, stream);
    if (fault == "wrong") *call.pieces[call.count - 1].value += 0.01F;
  });
}

template <std::size_t kIndex, bool kIsForward>
void run_listed(const kernels::ScanCall& call) {
  run_pass(kernels::emulated::scan_kernels()[kIndex], kIsForward, call);
}

/// The emulator's table, with each pass sent through `run_pass`. "scans_need" names a later architecture for all.
std::span<const kernels::ScanKernel> scan_kernels() {
  static const auto kAll = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    const std::array passes{std::pair{&run_listed<kIndex, true>, &run_listed<kIndex, false>}...};
    std::vector<kernels::ScanKernel> all;
    for (kernels::ScanKernel kernel : kernels::emulated::scan_kernels()) {
      std::tie(kernel.forward, kernel.backward) = passes.at(all.size());
      kernel.oldest_architecture = options().value("scans_need", kernel.oldest_architecture);
      all.push_back(kernel);
    }
    return all;
  }(std::make_index_sequence<16>());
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
                      {"run_at_once", counts.run_at_once.load()},
                      {"peak_bytes", counts.peak_bytes.load()},
                      {"side_copies", counts.side_copies.load()},
                      {"stream_waits", counts.stream_waits.load()},
                      {"recorded_blocks", counts.recorded_blocks.load()},
                      {"reduced_bytes", counts.reduced_bytes.load()},
                      {"contexts", counts.contexts.load()}}));
}

const bool kIsAccelerator = [] {
  ops::set_accelerator({.platform = platform(),
                        .scan_kernels = scan_kernels,
                        .native_stream = native_stream,
                        .fused = run_fused,
                        .copies = run_copies,
                        .update = run_update,
                        .limit_memory = [](c10::Device /*device*/, double share) { allowed_share = share; }});
  return options().contains("report") && std::atexit(report) == 0;
}();

}  // namespace

const nlohmann::json& options() {
  static const char* const kText = std::getenv("KEEL_STAND_IN");
  static const auto& kOptions = *new nlohmann::json(nlohmann::json::parse(kText != nullptr ? kText : "{}"));
  return kOptions;
}

bool drops(std::string_view safeguard) { return options().value("drops", "") == safeguard; }

}  // namespace keel::stand_in
