// The bytes of a TensorBoard event file: TFRecord frames around `Event` messages of protobuf.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keel::io {

/// The CRC of iSCSI (Castagnoli's), which is not zip's.
std::uint32_t crc32c(std::string_view bytes);

struct Scalar {
  std::string tag;
  float value = 0;
};

/// What a file begins with: its version, and the start of a session at step 0, on which a reader drops all that it has
/// from earlier files. Times are in seconds since 1970.
std::string opening_records(double time);

std::string scalars_record(double time, std::int64_t step, const std::vector<Scalar>& scalars);

}  // namespace keel::io
