// The instruction sets that this build holds CPU kernels for.
#pragma once

#include <string>
#include <vector>

namespace keel::kernels::cpu {

/// Every instruction set that the kernels are compiled for, best first, whether or not this processor has it.
std::vector<std::string> built_in_targets();

}  // namespace keel::kernels::cpu
