// keel_fused_blocks WIDTH...: for scripts/machine-code.sh, the blocks of each fused bf16 kernel on sm_90 in models of
// those widths. A line has the operator, the pass, the row's width, a block's threads, how many of those are idle, and
// how many blocks a multiprocessor is given at once.
#include <iostream>
#include <set>
#include <span>
#include <string>
#include <type_traits>

#include "kernels/fused/blocks.h"

namespace keel::kernels::fused {
namespace {

template <class Op>
std::set<int> row_widths(const std::set<int>& model_widths) {
  // These lie within the low-rank pairs of the VRWKVs, whatever the model's width.
  if (std::is_same_v<Op, Tanh>) return {24, 64, 128, 160};
  if (std::is_same_v<Op, Sigmoid>) return {120};
  std::set<int> widths;
  for (const int width : model_widths) {
    widths.insert(std::is_same_v<Op, SquaredRelu> || Op::kIsPointwise ? 4 * width : width);
  }
  return widths;
}

template <class Op>
void print_blocks(int number, const std::set<int>& model_widths) {
  for (const bool is_backward : {false, true}) {
    for (const int width : row_widths<Op>(model_widths)) {
      const Call call{.number = number, .is_backward = is_backward, .element = Element::kBFloat16, .width = width};
      const Blocks blocks = blocks_of(call);
      const int busy = blocks.is_possible ? width / channels_per_thread(call.element) * blocks.rows / blocks.tiles : 0;
      std::cout << Op::kName << (is_backward ? " backward " : " forward ") << width << ' ' << blocks.threads << ' '
                << blocks.threads - busy << ' ' << blocks.resident(90) << '\n';
    }
  }
}

template <class... Ops>
void print_all(const std::set<int>& model_widths, List<Ops...> /*all*/) {
  int number = 0;
  (print_blocks<Ops>(number++, model_widths), ...);
}

}  // namespace
}  // namespace keel::kernels::fused

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): a bad width may end it
  std::set<int> widths;
  for (const char* width : std::span(arguments, count).subspan(1)) widths.insert(std::stoi(width));
  keel::kernels::fused::print_all(widths, keel::kernels::fused::All());
}
