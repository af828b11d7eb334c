// Names that look alike, however a system or a keyboard has encoded them.
#pragma once

#include <string>
#include <string_view>

namespace keel::data {

/// In Unicode's form NFC. Text that is not UTF-8 stays as it is.
std::string composed(std::string_view name);

/// The same without case, and with plain letters for variants such as full-width ones.
std::string folded(std::string_view name);

}  // namespace keel::data
