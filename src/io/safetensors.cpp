#include "io/safetensors.h"

#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>

#include <array>
#include <bit>
#include <utility>

#include "core/json.h"
#include "core/text.h"
#include "io/file_format.h"
#include "io/safetensors_header.h"
#include "io/scalar_types.h"

namespace keel::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

using Length = std::array<char, 8>;
constexpr std::int64_t kLengthBytes = sizeof(Length);

[[noreturn]] void refuse_invalid(const File& file, const std::string& why) {
  throw DamagedFile(fmt::format("{} is not a valid safetensors file: {}.", file.path().string(), why),
                    "Check that it is the file you meant, and copy or download it again.");
}

void refuse_other_formats(const File& file) {
  if (const auto mistake = mistaken_for_weights(file)) throw DamagedFile(mistake->cause, mistake->fix);
  if (const FileFormat format = format_of(file); format == FileFormat::kPthZip || format == FileFormat::kPthStream) {
    throw DamagedFile(file.path().string() + " is a PyTorch pickle or a zip archive, not a safetensors file.",
                      "Move it out of the run's folder, and give it as the weights.");
  }
}

std::string read_header(const File& file) {
  if (file.size() < kLengthBytes) refuse_invalid(file, "it has only " + count_of(file.size(), "byte"));
  Length start{};
  file.read_at(0, start);
  const auto length = std::bit_cast<std::uint64_t>(start);
  if (length > kMaxHeaderBytes) {
    refuse_other_formats(file);
    refuse_invalid(file, fmt::format("it claims a header of {}, and the limit is {}",
                                     format_bytes(static_cast<double>(length)), format_bytes(kMaxHeaderBytes)));
  }
  if (std::cmp_greater(length, file.size() - kLengthBytes)) refuse_invalid(file, "it is cut short, inside its header");
  return file.read(kLengthBytes, static_cast<std::int64_t>(length));
}

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path) : file_(File::open_to_read(path)) {
  const std::string text = read_header(file_);
  const std::int64_t data_start = kLengthBytes + std::ssize(text);
  try {
    SafetensorsHeader header = parse_safetensors_header(text, file_.size() - data_start);
    metadata_ = std::move(header.metadata);
    for (const auto& [name, tensor] : header.tensors) {
      entries_[name] = {.type = scalar_type(*tensor.type), .shape = tensor.shape, .offset = data_start + tensor.offset};
    }
  } catch (const Malformed& fault) {
    refuse_invalid(file_, fault.what());
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

at::Tensor SafetensorsFile::read(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  at::Tensor tensor = at::empty(entry.shape, entry.type);
  file_.read_at(entry.offset, {static_cast<char*>(tensor.data_ptr()), tensor.nbytes()});
  return tensor;
}

void write_safetensors(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  std::size_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", type_code(tensor.scalar_type())},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {end, end + tensor.nbytes()}}};
    end += tensor.nbytes();
  }
  std::string text = header.dump();
  text.append((kLengthBytes - (text.size() % kLengthBytes)) % kLengthBytes, ' ');
  if (std::ssize(text) > kMaxHeaderBytes) {
    throw Error(
        fmt::format("the header of {} would exceed the limit of {}.", path.string(), format_bytes(kMaxHeaderBytes)),
        "Use fewer classes, or shorter class names.");
  }

  AtomicFile file(path);
  const auto length = std::bit_cast<Length>(static_cast<std::uint64_t>(text.size()));
  file.write({length.data(), length.size()});
  file.write(text);
  for (const auto& [name, tensor] : tensors) file.write(bytes_of(tensor.detach().cpu().contiguous()));
  file.commit();
}

std::string_view type_code(at::ScalarType type) { return element_type(type).code; }

std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace keel::io
