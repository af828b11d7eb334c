// The safetensors format: a length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "io/file_format.h"
#include "io/safetensors_header.h"
#include "keel/weights.h"

namespace keel::io {

inline constexpr std::int64_t kMaxHeaderBytes = std::int64_t{16} * 1024 * 1024;

using Metadata = std::map<std::string, std::string>;

/// Reads the header at once and tensors on demand. Nothing is allocated that the file does not really hold.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  [[nodiscard]] const Metadata& metadata() const { return header_.metadata; }
  [[nodiscard]] const std::map<std::string, StoredTensor>& tensors() const { return header_.tensors; }
  [[nodiscard]] at::Tensor read(const std::string& name) const;

 private:
  File file_;
  SafetensorsHeader header_;
  std::int64_t data_start_ = 0;
};

/// Replaces `path` atomically. Equal arguments give equal bytes.
void write_safetensors(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata = {});

// These convert between the types of files and those of LibTorch. The second throws Error for a type that no file has.
at::ScalarType scalar_type(const ElementType& type);
const ElementType& element_type(at::ScalarType type);

/// The memory of a contiguous CPU tensor.
std::string_view bytes_of(const at::Tensor& tensor);

}  // namespace keel::io
