#include "ops/scans/wkv_choice.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "core/compute.h"
#include "ops/accelerator.h"
#include "ops/scans/wkv_backend.h"

namespace keel::ops {
namespace {

std::mutex methods_mutex;
std::map<std::tuple<c10::DeviceIndex, int, c10::ScalarType>, std::string> methods_in_use;

std::string chosen_method(const GpuWkv& use) {
  const std::scoped_lock lock(methods_mutex);
  return methods_in_use[{use.device.index(), use.version, use.type}];
}

std::vector<const kernels::WkvKernel*> kernels_for(const GpuWkv& use) {
  const int code = accelerator().platform.code_for(gpu_of(use.device));  // never newer than the card
  std::vector<const kernels::WkvKernel*> suited;
  for (const kernels::WkvKernel& kernel : accelerator().wkv_kernels()) {
    const bool takes_type = std::ranges::count(kernel.elements, element_of(use.type)) > 0;
    if (kernel.version == use.version && kernel.oldest_architecture <= code && takes_type) suited.push_back(&kernel);
  }
  return suited;
}

}  // namespace

kernels::Element element_of(c10::ScalarType type) {
  if (type == c10::kBFloat16) return kernels::Element::kBFloat16;
  if (type == c10::kHalf) return kernels::Element::kFloat16;
  return type == c10::kDouble ? kernels::Element::kFloat64 : kernels::Element::kFloat32;
}

const kernels::WkvKernel& find_kernel(const GpuWkv& wanted) {
  const std::string method = wanted.method.empty() ? chosen_method(wanted) : wanted.method;
  for (const kernels::WkvKernel* kernel : kernels_for(wanted)) {
    if (method.empty() || kernel->method == method) return *kernel;
  }
  throw Error(fmt::format("{} runs no WKV{} kernel for {}.", gpu_of(wanted.device).text(), wanted.version,
                          precision_name(wanted.type)),
              "Use a card of sm_70 or later, or the CPU.");
}

std::string GpuWkv::text() const {
  return fmt::format("the {} WKV{} kernel for {}", method, version, precision_name(type));
}

std::vector<GpuWkv> gpu_wkv_kernels(c10::Device device, int version, c10::ScalarType type) {
  std::vector<GpuWkv> found;
  for (const kernels::WkvKernel* kernel : kernels_for({device, version, type})) {
    found.push_back({device, version, type, std::string(kernel->method)});
  }
  return found;
}

void use_wkv_kernel(const GpuWkv& kernel) {
  const std::scoped_lock lock(methods_mutex);
  methods_in_use[{kernel.device.index(), kernel.version, kernel.type}] = kernel.method;
}

std::string wkv_method_in_use(c10::Device device, int version, c10::ScalarType type) {
  if (chosen_method({device, version, type}) == kWkvThroughCpu) return kWkvThroughCpu;
  return std::string(find_kernel({device, version, type}).method);
}

WkvTraffic wkv_traffic(const GpuWkv& kernel, c10::IntArrayRef shape) {
  const kernels::Sequences sequences{shape[0], shape[1], shape[2], shape[3], element_of(kernel.type)};
  const kernels::WkvPlan plan = find_kernel(kernel).plan(sequences, gpu_of(kernel.device).multiprocessors);
  return {.forward = plan.forward_traffic_bytes, .backward = plan.backward_traffic_bytes};
}

}  // namespace keel::ops
