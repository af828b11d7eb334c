// What stands for NCCL: Gloo on the stand-in's memory. Like NCCL, it takes only dense tensors on its rank's own GPU,
// and queues its work on a stream of its own.
#include <c10/core/StreamGuard.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "core/device.h"
#include "dist/backends.h"
#include "support/stand_in/fallback.h"
#include "support/stand_in/memory.h"
#include "support/stand_in/streams.h"

namespace keel::stand_in {
namespace {

using Tensors = std::vector<at::Tensor>;

/// Waiting for it, or for its future, holds back the current stream and not the host.
class Queued final : public c10d::Work {
 public:
  Queued(const Tensors& tensors, c10::Stream stream)
      : future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{stream.device()})) {
    const c10::StreamGuard guard(stream);
    future_->markCompleted(tensors);
  }

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    future_->wait();
    return true;
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

 private:
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

class Collectives final : public c10d::Backend {
 public:
  explicit Collectives(dist::BackendRequest request)
      : Backend(request.rank, request.world_size), device_(request.device) {
    request.store = c10::make_intrusive<c10d::PrefixStore>("stand-in", request.store);
    gloo_ = dist::connect_gloo(request);
  }

  const std::string getBackendName() const override { return "nccl"; }

  c10::intrusive_ptr<c10d::Work> broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return start(tensors, [gloo = gloo_, options](Tensors& host) { return gloo->broadcast(host, options); });
  }

  c10::intrusive_ptr<c10d::Work> allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    counts.reduced_bytes += static_cast<std::int64_t>(tensors.at(0).nbytes());
    return start(tensors, [gloo = gloo_, options](Tensors& host) {
      if (const auto* scaling = dynamic_cast<c10d::NCCLPreMulSumSupplement*>(options.reduceOp.supplement_.get())) {
        host.front().mul_(scaling->double_factor);
      }
      return gloo->allreduce(host);
    });
  }

 private:
  using Exchange = std::function<c10::intrusive_ptr<c10d::Work>(Tensors&)>;

  /// With the option "nccl_mebibytes", the first collective takes that much of the card, as NCCL's does.
  void connect() {
    if (std::exchange(is_connected_, true)) return;
    TORCH_CHECK(allocate_outside(device_.index(), options().value("nccl_mebibytes", std::int64_t{0}) << 20));
  }

  [[nodiscard]] c10::intrusive_ptr<c10d::Work> start(const Tensors& tensors, const Exchange& exchange) {
    connect();
    const at::Tensor& x = tensors.at(0);
    TORCH_CHECK(tensors.size() == 1 && x.device() == device_ && x.is_contiguous());
    const c10::Stream stream(c10::Stream::UNSAFE, device_, kCollectiveStream);
    wait_on_stream(stream, *record_event(current_stream(device_)));
    record_stream(x.storage().data_ptr(), stream);
    enqueue_on_cpu(stream, [exchange, host = Tensors{on_host(x)}]() mutable {
      try {
        exchange(host)->wait();
      } catch (const std::exception& error) {
        C10_THROW_ERROR(DistBackendError, error.what());
      }
    });
    reach_when_idle(*record_event(stream));  // the other ranks may wait for it while this host waits for them
    return c10::make_intrusive<Queued>(tensors, stream);
  }

  c10::Device device_;
  dist::BackendPointer gloo_;
  bool is_connected_ = false;
};

const bool kHasCollectives = [] {
  dist::connect_gpus = [](const dist::BackendRequest& request) -> dist::BackendPointer {
    return c10::make_intrusive<Collectives>(request);
  };
  return true;
}();

}  // namespace
}  // namespace keel::stand_in
