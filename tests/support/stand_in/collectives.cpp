// What stands for NCCL: Gloo on the stand-in's memory. Like NCCL, it takes only dense tensors on its rank's own GPU.
#include <ATen/ops/from_blob.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "dist/backends.h"
#include "support/stand_in/stand_in.h"

namespace keel::stand_in {
namespace {

using Tensors = std::vector<at::Tensor>;

class Finished final : public c10d::Work {
 public:
  explicit Finished(const Tensors& tensors)
      : future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                         std::vector{tensors.front().device()})) {
    future_->markCompleted(tensors);
    finish();
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

 private:
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

class Collectives final : public c10d::Backend {
 public:
  explicit Collectives(dist::BackendRequest request) : Backend(request.rank, request.size), device_(request.device) {
    request.store = c10::make_intrusive<c10d::PrefixStore>("stand-in", request.store);
    gloo_ = dist::connect_gloo(request);
  }

  const std::string getBackendName() const override { return "nccl"; }

  c10::intrusive_ptr<c10d::Work> broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    Tensors host = views_of(tensors);
    gloo_->broadcast(host, options)->wait();
    return c10::make_intrusive<Finished>(tensors);
  }

  c10::intrusive_ptr<c10d::Work> allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    Tensors host = views_of(tensors);
    counts.reduced_bytes += static_cast<std::int64_t>(host.front().nbytes());
    gloo_->allreduce(host, options)->wait();
    return c10::make_intrusive<Finished>(tensors);
  }

 private:
  [[nodiscard]] Tensors views_of(const Tensors& tensors) const {
    const at::Tensor& x = tensors.at(0);
    TORCH_CHECK(tensors.size() == 1 && x.device() == device_ && x.is_contiguous());
    return {at::from_blob(x.data_ptr(), x.sizes(), x.scalar_type())};
  }

  c10::Device device_;
  dist::BackendPointer gloo_;
};

const bool kHasCollectives = [] {
  dist::set_gpu_backend([](const dist::BackendRequest& request) { return c10::make_intrusive<Collectives>(request); });
  return true;
}();

}  // namespace
}  // namespace keel::stand_in
