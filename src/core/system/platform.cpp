#include "core/system/platform.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <cstdlib>
#include <fstream>
#include <regex>

#include "core/text.h"

namespace keel {
namespace {

constexpr int kCudaMajor = 1000;
/// What the older of the scripts' two CUDA builds needs.
constexpr int kOldestDriver = 12 * kCudaMajor, kOldestCard = 70;
constexpr const char* kRebuild =
    "scripts/run.sh or scripts/install.sh on this machine, to build for its cards and its driver";

}  // namespace

std::string Gpu::text() const {
  return fmt::format("{} ({}, sm_{}, {})", device.str(), name, architecture,
                     format_bytes(static_cast<double>(memory_bytes)));
}

Architectures Architectures::parse(std::string_view list) {
  const std::regex entry(R"(code=(sm|compute)_(\d{2,3})|(\d{1,2})\.(\d)[af]?(\+PTX)?)");
  Architectures found;
  for (std::cregex_iterator it(list.data(), list.data() + list.size(), entry), end; it != end; ++it) {
    const std::cmatch& match = *it;
    const int architecture = std::stoi(match.str(2) + match.str(3) + match.str(4));
    if (match[1] != "compute") found.machine_code.push_back(architecture);
    if (match[1] == "compute" || match[5].matched) found.ptx.push_back(architecture);
  }
  return found;
}

// Machine code runs on later cards of its own major version only, and the driver prefers it to PTX.
std::optional<int> Architectures::code_for(int card, bool can_compile_ptx) const {
  if (machine_code.empty() && ptx.empty()) return card;
  std::optional<int> best;
  for (const int code : machine_code) {
    if (code <= card && code / 10 == card / 10 && code > best) best = code;
  }
  if (best || !can_compile_ptx) return best;
  for (const int code : ptx) {
    if (code <= card && code > best) best = code;
  }
  return best;
}

std::string Architectures::text() const {
  std::vector<std::string> names;
  names.reserve(machine_code.size() + ptx.size());
  for (const int code : machine_code) names.push_back(fmt::format("sm_{}", code));
  for (const int code : ptx) names.push_back(fmt::format("PTX {}", code));
  return names.empty() ? "unknown architectures" : fmt::to_string(fmt::join(names, ", "));
}

std::string Platform::driver_text() const {
  if (driver == 0) return driver_release.empty() ? "none" : driver_release;
  return fmt::format("{}, for CUDA up to {}", driver_release.empty() ? "of unknown release" : driver_release,
                     cuda_version_text(driver));
}

Error Platform::why_no_gpu() const {
  if (runtime == 0) {
    return {fmt::format("this build of Keel has no GPU support{}.",
                        has_driver() ? ", though the machine has the NVIDIA driver " + driver_text() : ""),
            "Build it with KEEL_CUDA=1 scripts/run.sh or scripts/install.sh, or as a conda package for CUDA"};
  }
  if (driver == 0) {
    return {"the NVIDIA driver's library, libcuda.so.1, was not found.",
            "Install the driver, or start the container with --gpus all"};
  }
  if (driver / kCudaMajor < runtime / kCudaMajor) {
    return {fmt::format("the NVIDIA driver ({}) is too old for this build, which has CUDA {}.", driver_text(),
                        cuda_version_text(runtime)),
            driver < kOldestDriver
                ? std::string("Update the driver to 525 or later, and run scripts/run.sh or scripts/install.sh")
                : fmt::format("Update the driver, or run {}", kRebuild)};
  }
  if (!failure.empty()) {
    return {fmt::format("the NVIDIA driver ({}) fails: {}.", driver_text(), failure),
            "Check that nvidia-smi works; after an update of the driver, restart the machine"};
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return {"the NVIDIA driver finds no GPU.", "Check that nvidia-smi lists one"};
  return {fmt::format("no GPU is visible, and CUDA_VISIBLE_DEVICES is {}.", excerpt(visible)), "Unset or correct that"};
}

std::optional<Error> Platform::why_unusable(const Gpu& gpu) const {
  if (gpu.architecture < kOldestCard) {
    return Error(fmt::format("{} is too old for Keel, which needs sm_{}.", gpu.text(), kOldestCard),
                 "Use a V100, a GeForce RTX or a later card");
  }
  for (const auto& [name, built] : {std::pair{"LibTorch", &libtorch}, std::pair{"Keel", &keel}}) {
    if (built->code_for(gpu.architecture, driver >= runtime)) continue;
    const std::string lacks =
        fmt::format("{} has no code in this build of {}, which is for {}", gpu.text(), name, built->text());
    if (built->code_for(gpu.architecture, /*can_compile_ptx=*/true)) {
      return Error(fmt::format("{}, and the driver ({}) cannot compile the PTX of CUDA {}.", lacks, driver_text(),
                               cuda_version_text(runtime)),
                   fmt::format("Update the driver, or run {}", kRebuild));
    }
    return Error(
        lacks + ".",
        fmt::format("Run {}{}", kRebuild,
                    built == &keel ? "" : "; failing that, build with CMake against a LibTorch that has this card"));
  }
  return std::nullopt;
}

int Platform::code_for(const Gpu& gpu) const { return keel.code_for(gpu.architecture, driver >= runtime).value_or(0); }

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / kCudaMajor, version % kCudaMajor / 10);
}

bool gpus_are_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && (*visible == '\0' || *visible == '-');
}

std::string read_driver_release() {
  std::ifstream file("/proc/driver/nvidia/version");  // "NVRM version: NVIDIA UNIX ... Module  580.65.06  Sun Jul..."
  for (std::string word; file >> word;) {
    if (word.find('.') != std::string::npos && word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return {};
}

}  // namespace keel
