// Every GPU kernel against its reference, and its speed.
#pragma once

#include <ostream>
#include <vector>

#include "card/card.h"

namespace keel::card {

/// The width must be a multiple of 64.
struct Size {
  std::int64_t batch = 0;
  std::int64_t tokens = 0;
  std::int64_t columns = 1;
  std::int64_t width = 0;
};

/// Each kernel that the card can run, in every type and head size, by rows and by reversed columns, and
/// there at an odd width if the scan has no heads. Prints a line for
/// each kernel and type, and returns whether all were within their tolerance.
bool check_results(const Card& card, const std::vector<Size>& sizes, std::ostream& out);

/// Prints each kernel's times in bf16, and its share of the bandwidth of a copy of `copy_bytes`. Returns whether the
/// results were within their tolerance at these sizes too.
bool measure_speed(const Card& card, const std::vector<Size>& sizes, std::size_t copy_bytes, std::ostream& out);

}  // namespace keel::card
