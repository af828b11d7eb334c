// The table of the scans' GPU kernels.
#include <algorithm>
#include <vector>

#include "kernels/cuda/basics.h"

namespace keel::kernels::KEEL_GPU {
namespace {

std::vector<ScanKernel>& table() {
  static std::vector<ScanKernel> all;
  return all;
}

bool comes_before(const ScanKernel& a, const ScanKernel& b) { return a.op != b.op ? a.op < b.op : a.method < b.method; }

}  // namespace

bool add_scan_kernel(const ScanKernel& kernel) {
  table().insert(std::upper_bound(table().begin(), table().end(), kernel, comes_before), kernel);
  return true;
}

std::span<const ScanKernel> scan_kernels() { return table(); }

}  // namespace keel::kernels::KEEL_GPU
