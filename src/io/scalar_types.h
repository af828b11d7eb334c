// Between the types of files and those of LibTorch.
#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <string>

#include "io/stored_tensor.h"
#include "keel/error.h"

namespace keel::io {

/// In the order of kElementTypes.
inline constexpr std::array<c10::ScalarType, kElementTypes.size()> kScalarTypes{
    c10::kDouble, c10::kFloat, c10::kHalf, c10::kBFloat16, c10::kLong,
    c10::kInt,    c10::kShort, c10::kChar, c10::kByte,     c10::kBool};

inline c10::ScalarType scalar_type(const ElementType& type) { return kScalarTypes.at(&type - kElementTypes.data()); }

inline const ElementType& element_type(c10::ScalarType type) {
  const auto* const found = std::ranges::find(kScalarTypes, type);
  if (found != kScalarTypes.end()) return kElementTypes.at(found - kScalarTypes.begin());
  throw Error(std::string("a tensor of type ") + c10::toString(type) + " cannot be stored.", "Convert it to fp32.");
}

}  // namespace keel::io
