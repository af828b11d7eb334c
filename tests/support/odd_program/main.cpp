// A program of a user's own, with the backbone `odd`. That has a parameter which takes no part, starts from other
// values in each rank, and has the fault that KEEL_ODD asks for, as in {"fault": "hang", "rank": 1, "pass": 3}.
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "keel/backbone.h"
#include "keel/cli.h"
#include "keel/error.h"

namespace {

nlohmann::json variable(const char* name) {
  const char* text = std::getenv(name);
  return nlohmann::json::parse(text != nullptr ? text : "{}");
}

class Odd final : public keel::Backbone {
 public:
  explicit Odd(const keel::ModelSettings& settings)
      : rank_(variable("KEEL_RANK").value("rank", 0)),
        stem_(register_parameter("stem", at::ones({options_.value("stem", 1)}))),
        unused_(register_parameter("mask_token", at::ones({4}))),
        weight_(register_parameter("head", at::randn({settings.classes.value_or(1), 3}) * (1 + rank_))) {}

  at::Tensor embed(const Input& input) override {
    const at::Tensor colours = input.images.mean({2, 3}) * stem_[0];
    const std::string fault = fault_now();
    if (fault == "throw") throw keel::Error("the odd backbone gives up.", "Ask it again.");
    if (fault == "NCCL") {  // as from LibTorch's watchdog
      std::thread([&] { C10_THROW_ERROR(DistBackendError, options_.at("text")); }).join();
    }
    if (fault == "crash") std::raise(SIGSEGV);
    while (fault == "hang") pause();
    if (fault == "slow") std::this_thread::sleep_for(std::chrono::milliseconds(options_.at("ms")));
    if (fault == "greedy") at::empty({colours.size(0), options_.value("mebibytes", 1), 1 << 20}, at::kByte);
    if (fault.starts_with("short") && colours.size(0) > options_.value("most", 0)) {
      const auto run_out = [](const at::Tensor& /*tensor*/) { C10_THROW_ERROR(OutOfMemoryError, "out of memory"); };
      if (fault == "short in forward") run_out(colours);
      colours.register_hook(run_out);
    }
    return fault == "nan" ? colours * NAN : colours;
  }

  at::Tensor classify(const at::Tensor& embedding) override { return at::linear(embedding, weight_); }
  [[nodiscard]] std::string head_prefix() const override { return "head"; }

 private:
  /// Passes count from 1, in training or else in evaluation.
  std::string fault_now() {
    if (rank_ != options_.value("rank", 0) || is_training() == options_.value("evaluating", false)) return "";
    ++passes_;
    return passes_ >= options_.value("pass", 1) && passes_ <= options_.value("last", passes_)
               ? options_.value("fault", "")
               : "";
  }

  nlohmann::json options_ = variable("KEEL_ODD");
  int rank_;
  int passes_ = 0;
  /// From 1 MiB on, the stem has a bucket to itself, which is sent after that of the head.
  at::Tensor stem_, unused_, weight_;
};

}  // namespace

/// With "twice", it trains and then evaluates, with arguments of its own making.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  keel::register_backbone(
      {.name = "odd", .create = [](const auto& settings) { return std::make_shared<Odd>(settings); }});
  if (argc != 2 || std::string(argv[1]) != "twice") return keel::run_command_line(argc, argv);
  const std::array train{"odd", "train", "small.yaml", "output=run", "model.arch=odd", "launch.ranks=2"};
  const std::array eval{"odd", "eval", "run", "launch.ranks=2", "--json"};
  return keel::run_command_line(train.size(), train.data()) + keel::run_command_line(eval.size(), eval.data());
}
