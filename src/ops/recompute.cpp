#include "ops/recompute.h"

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "core/log.h"
#include "keel/error.h"
#include "ops/copies.h"
#include "ops/linear/weight_casts.h"

namespace keel::ops {
namespace {

using torch::autograd::SavedVariableHooks;

Tensors detach_each(const Tensors& tensors) { return map_tensors(tensors, std::mem_fn(&at::Tensor::detach)); }

/// One call of a layer. In its first run, each tensor that autograd saves is replaced by an empty slot. The second run
/// saves the same tensors in the same order, and they fill the slots.
class Rerun : public std::enable_shared_from_this<Rerun> {
 public:
  Rerun(Keep keep, Tensors inputs, Layer layer) : keep_(keep), inputs_(std::move(inputs)), layer_(std::move(layer)) {}

  /// The layer that is running in this thread, if any.
  static inline thread_local Rerun* current = nullptr;

  Tensors run() {
    const auto leave = c10::make_scope_exit([outer = std::exchange(current, this)] { current = outer; });
    next_slot_ = next_result_ = 0;
    return layer_(inputs_);
  }

  Tensors costly(c10::function_ref<Tensors()> compute) {
    if (keep_ == Keep::kNothing) return compute();
    if (is_second_run_) return detach_each(results_.at(next_result_++));
    Tensors results = compute();
    results_.push_back(detach_each(results));
    return results;
  }

  std::unique_ptr<SavedVariableHooks> hooks_for_next_saved() {
    if (is_second_run_) return std::make_unique<Filler>(slots_.at(next_slot_++));
    const auto slot = std::make_shared<Slot>();
    slots_.push_back(slot);
    return std::make_unique<Placeholder>(shared_from_this(), slot);
  }

 private:
  struct Slot {
    /// The tensor's version in the first run. Autograd leaves that check to hooks.
    std::int64_t version = 0;
    at::Tensor tensor;
  };

  /// It alone owns its slot, so a tensor is freed as soon as backward has passed the operator that saved it.
  struct Placeholder final : SavedVariableHooks {
    Placeholder(std::shared_ptr<Rerun> rerun, std::shared_ptr<Slot> slot)
        : rerun(std::move(rerun)), slot(std::move(slot)) {}
    void call_pack_hook(const at::Tensor& tensor) override { slot->version = tensor._version(); }
    at::Tensor call_unpack_hook() override {
      if (!slot->tensor.defined()) rerun->fill_slots();
      return slot->tensor;
    }

    std::shared_ptr<Rerun> rerun;
    std::shared_ptr<Slot> slot;
  };

  struct Filler final : SavedVariableHooks {
    explicit Filler(std::weak_ptr<Slot> slot) : slot(std::move(slot)) {}
    void call_pack_hook(const at::Tensor& tensor) override {
      const auto wanted = slot.lock();
      if (!wanted) return;
      if (tensor._version() != wanted->version) {
        throw Error("a weight or an input was changed in place between a forward pass and its backward pass.",
                    "Call backward before the weights are updated.");
      }
      wanted->tensor = tensor.detach();
    }
    at::Tensor call_unpack_hook() override { throw std::logic_error("a layer's second run has no backward pass"); }

    std::weak_ptr<Slot> slot;
  };

  void fill_slots() {
    RECORD_USER_SCOPE("recompute");
    {
      const at::ThreadLocalStateGuard as_before(state_);
      const WeightCasts casts(casts_.lock());  // on a GPU, this is not the thread of the first run
      is_second_run_ = true;
      run();
    }
    if (next_slot_ != slots_.size()) throw std::logic_error("a layer has saved other tensors in its second run");
    inputs_.clear();
    results_.clear();
    layer_ = nullptr;
  }

  Keep keep_;
  Tensors inputs_;
  Layer layer_;
  at::ThreadLocalState state_;
  std::weak_ptr<WeightCasts::Cache> casts_ = WeightCasts::current();
  bool is_second_run_ = false;
  std::vector<Tensors> results_;
  std::vector<std::weak_ptr<Slot>> slots_;
  std::size_t next_result_ = 0, next_slot_ = 0;
};

/// LibTorch's own way to intercept saved tensors takes Python functions. Without Python, only the engine can.
/// This file alone leans on the engine's internals, which tests/ops/libtorch_internals_test.cpp watches.
struct RerunEngine final : torch::autograd::Engine {
  /// LibTorch starts the GPUs' backward threads for one engine only, and the stock one may have run already.
  Tensors execute(const torch::autograd::edge_list& roots, const Tensors& inputs, bool keep_graph, bool create_graph,
                  bool accumulate_grad, const torch::autograd::edge_list& outputs) override {
    return get_base_engine().execute(roots, inputs, keep_graph, create_graph, accumulate_grad, outputs);
  }
  std::unique_ptr<SavedVariableHooks> get_default_saved_variable_hooks() override {
    return Rerun::current != nullptr ? Rerun::current->hooks_for_next_saved() : nullptr;
  }
};

/// Installs that engine when a layer first needs it, and only in place of LibTorch's stock engine, from which it
/// differs in nothing outside a layer. A host's own engine, such as Python's, stays. Returns whether Keel's is in use.
bool use_rerun_engine() {
  using torch::autograd::Engine;
  static std::once_flag decided;
  std::call_once(decided, [] {
    if (&Engine::get_default_engine() != &Engine::get_base_engine()) {
      log::info("this process has an autograd engine of its own, so layers keep all their activations");
      return;
    }
    torch::autograd::set_default_engine_stub([]() -> Engine& {
      static RerunEngine engine;
      return engine;
    });
  });
  return dynamic_cast<RerunEngine*>(&Engine::get_default_engine()) != nullptr;
}

}  // namespace

Tensors run_layer(Keep keep, const Tensors& inputs, const Layer& layer) {
  const LateCopies::Layer copies;
  if (keep == Keep::kEverything || !c10::GradMode::is_enabled() || !use_rerun_engine()) return layer(inputs);
  return std::make_shared<Rerun>(keep, inputs, layer)->run();
}

Tensors costly(c10::function_ref<Tensors()> compute) {
  return Rerun::current != nullptr ? Rerun::current->costly(compute) : compute();
}

}  // namespace keel::ops
