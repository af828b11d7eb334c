// The stand-in's allocators, with the rules of LibTorch's for CUDA. Where those could give a block to its next owner,
// these fill it with NaNs.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <cstdint>

namespace keel::stand_in {

/// A block belongs to the stream that is current when it is allocated. Once it is freed, that stream may reuse it.
c10::Allocator& device_allocator();
/// A block may be reused as soon as it is freed.
c10::Allocator& pinned_allocator();

bool is_pinned(const void* data);

/// The block, of either allocator, is not reused before the work that this stream has when it is freed.
void record_stream(const c10::DataPtr& block, c10::Stream stream);

/// As a library does for itself. False if the card has too little, whatever the allocator's cache may hold.
[[nodiscard]] bool allocate_outside(c10::DeviceIndex device, std::int64_t bytes);

/// The same memory as a tensor on the CPU, which does not keep it alive.
at::Tensor on_host(const at::Tensor& x);

}  // namespace keel::stand_in
