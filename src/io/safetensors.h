// The safetensors format: a length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "keel/error.h"
#include "keel/weights.h"

namespace keel::io {

inline constexpr std::int64_t kMaxHeaderBytes = std::int64_t{16} * 1024 * 1024;

using Metadata = std::map<std::string, std::string>;

/// The file could be read, but its bytes are wrong.
class DamagedFile : public InputError {
 public:
  using InputError::InputError;
};

/// Reads the header at once and tensors on demand. Nothing is allocated that the file does not really hold.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] at::IntArrayRef shape(const std::string& name) const { return entries_.at(name).shape; }
  [[nodiscard]] at::Tensor read(const std::string& name) const;

 private:
  struct Entry {
    at::ScalarType type;
    std::vector<std::int64_t> shape;
    std::int64_t offset;
  };

  File file_;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

/// Replaces `path` atomically. Equal arguments give equal bytes.
void write_safetensors(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata = {});

/// The format's name for a type, such as "F32".
std::string_view type_code(at::ScalarType type);

/// The memory of a contiguous CPU tensor.
std::string_view bytes_of(const at::Tensor& tensor);

}  // namespace keel::io
