// What the tests for a GPU share. They run on the last GPU that is visible, so on the second where there are two.
#pragma once

#include "ops/accelerator.h"
#include "support/images.h"
#include "support/workspace.h"

#ifndef KEEL_GPU_PROGRAM
#define KEEL_GPU_PROGRAM KEEL_PROGRAM
#endif

namespace keel::test {

template <class Base = testing::Test>
class OnGpu : public Base {
 protected:
  void SetUp() override {
    if (gpus().empty()) GTEST_SKIP() << "there is no GPU: " << ops::accelerator().platform.why_no_gpu().cause();
  }

  static const std::vector<Gpu>& gpus() { return ops::accelerator().platform.gpus; }
  static c10::Device device() { return gpus().back().device; }

  static std::vector<c10::ScalarType> precisions() {
    if (gpus().back().has_bf16()) return {c10::kFloat, c10::kHalf, c10::kBFloat16};
    return {c10::kFloat, c10::kHalf};
  }
};

/// idx/ has 12 training and 5 validation images of 8 x 8 pixels, dark or light. small.yaml trains a VRWKV7 on that GPU,
/// with augmentation and drop path, for two epochs of three updates, and logs each.
class GpuWorkspace : public OnGpu<Workbench> {
 protected:
  GpuWorkspace() {
    surroundings.program = KEEL_GPU_PROGRAM;
    // One cache for all tests, so that each kernel is checked once per build.
    surroundings.environment = {{"XDG_CACHE_HOME", fs::path(KEEL_GPU_PROGRAM).replace_filename("../test_cache")}};
    write_split("train", 12, 0);
    write_split("t10k", 5, 1);
    folder.write("small.yaml",
                 "model: {image_size: 8, patch_size: 4, width: 32, depth: 2, drop_path: 0.3}\n"
                 "data: {root: idx}\n"
                 "augment: {pad: 1}\n"
                 "optimizer: {lr: 2e-3, lr_reference_batch: null}\n"
                 "schedule: {warmup_epochs: 0.3}\n"
                 "train: {epochs: 2, batch_size: 4, log_every: 1}\n"
                 "launch: {threads: 1, devices: " +
                     std::to_string(std::ssize(gpus()) - 1) + "}\n");
  }

  [[nodiscard]] std::vector<double> figures(const std::string& output, const std::string& event,
                                            const std::string& key) const {
    std::vector<double> found;
    for (const nlohmann::json& row : rows(output, event)) found.push_back(row.at(key));
    return found;
  }

 private:
  void write_split(const std::string& part, std::uint32_t images, int black) const {
    std::string pixels, labels;
    for (std::uint32_t i = 0; i < images; ++i) labels += static_cast<char>(i % 2);
    for (std::uint32_t i = 0; i < images * 64; ++i) {
      pixels += static_cast<char>(black + (labels[i / 64] * 150) + (i * i % 97));
    }
    folder.write("idx/" + part + "-images-idx3-ubyte", idx_bytes({images, 8, 8}, pixels));
    folder.write("idx/" + part + "-labels-idx1-ubyte", idx_bytes({images}, labels));
  }
};

}  // namespace keel::test
