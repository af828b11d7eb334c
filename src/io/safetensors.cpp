#include "io/safetensors.h"

#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "core/json.h"
#include "core/text.h"

namespace keel::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

using Length = std::array<char, 8>;
constexpr std::int64_t kLengthBytes = sizeof(Length);
constexpr std::string_view kMetadataKey = "__metadata__";

constexpr std::array<std::pair<std::string_view, at::ScalarType>, 10> kTypes{{
    {"F64", at::kDouble},
    {"F32", at::kFloat},
    {"F16", at::kHalf},
    {"BF16", at::kBFloat16},
    {"I64", at::kLong},
    {"I32", at::kInt},
    {"I16", at::kShort},
    {"I8", at::kChar},
    {"U8", at::kByte},
    {"BOOL", at::kBool},
}};

[[noreturn]] void refuse_invalid(const File& file, const std::string& why) {
  throw DamagedFile(fmt::format("{} is not a valid safetensors file: {}.", file.path().string(), why),
                    "Check that it is the file you meant, and copy or download it again.");
}

/// Names the files that people most often have in place of weights.
void refuse_other_formats(const File& file, std::string_view start) {
  const std::string name = file.path().string();
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02\x8a\x0a")) {
    throw DamagedFile(name + " is a PyTorch pickle or a zip archive, not a safetensors file.",
                      "Convert it in Python: safetensors.torch.save_file(state_dict, \"model.safetensors\").");
  }
  if (start == "version ") {
    throw DamagedFile(name + " is a Git LFS pointer, not the weights themselves.", "Fetch them with: git lfs pull");
  }
}

std::string read_header(const File& file) {
  if (file.size() < kLengthBytes) refuse_invalid(file, "it has only " + count_of(file.size(), "byte"));
  Length start{};
  file.read_at(0, start);
  const auto length = std::bit_cast<std::uint64_t>(start);
  if (length > kMaxHeaderBytes) {
    refuse_other_formats(file, {start.data(), start.size()});
    refuse_invalid(file, fmt::format("it claims a header of {}, and the limit is {}",
                                     format_bytes(static_cast<double>(length)), format_bytes(kMaxHeaderBytes)));
  }
  if (std::cmp_greater(length, file.size() - kLengthBytes)) refuse_invalid(file, "it is cut short, inside its header");
  std::string header(length, '\0');
  file.read_at(kLengthBytes, header);
  return header;
}

/// The list under `key`, if it holds nothing but sizes.
std::optional<std::vector<std::int64_t>> sizes_at(const nlohmann::json& entry, const char* key) {
  constexpr std::uint64_t kLargest = 1ULL << 60U;
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<std::int64_t> sizes;
  for (const auto& item : *list) {
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() > kLargest) return std::nullopt;
    sizes.push_back(item.get<std::int64_t>());
  }
  return sizes;
}

/// Empty if the size overflows, or the strides of an empty tensor would.
std::optional<std::int64_t> count_bytes(const std::vector<std::int64_t>& shape, at::ScalarType type) {
  auto bytes = static_cast<std::int64_t>(c10::elementSize(type));
  for (const std::int64_t size : shape) {
    if (c10::mul_overflows(bytes, std::max<std::int64_t>(size, 1), &bytes)) return std::nullopt;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

at::ScalarType type_of(const File& file, const std::string& name, const nlohmann::json& entry) {
  const auto code = entry.find("dtype");
  for (const auto& [known, type] : kTypes) {
    if (code != entry.end() && code->is_string() && code->get<std::string>() == known) return type;
  }
  refuse_invalid(file, fmt::format("the tensor {} has no type that Keel reads", excerpt(name)));
}

Metadata read_metadata(const File& file, const nlohmann::json& object) {
  if (!object.is_object() && !object.is_null()) refuse_invalid(file, "its metadata is not an object");
  Metadata metadata;
  for (const auto& [key, value] : object.items()) {
    if (!value.is_string()) refuse_invalid(file, fmt::format("its metadata {} is not text", excerpt(key)));
    metadata[key] = value.get<std::string>();
  }
  return metadata;
}

/// Tensors that shared bytes would let a small file claim any amount of memory.
void check_layout(const File& file, std::vector<std::vector<std::int64_t>> spans, std::int64_t available) {
  std::ranges::sort(spans);
  std::int64_t end = 0;
  for (const auto& span : spans) {
    if (span[0] < end && span[1] > span[0]) refuse_invalid(file, "two of its tensors overlap");
    end = std::max(end, span[1]);
  }
  if (end > available) refuse_invalid(file, "it is cut short by " + count_of(end - available, "byte"));
}

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path) : file_(File::open_to_read(path)) {
  const std::string text = read_header(file_);
  const nlohmann::json header = parse_json(text);
  if (!header.is_object()) {
    refuse_invalid(file_, fmt::format("its header is not a JSON object, or nests more than {} deep", kMaxJsonDepth));
  }
  const std::int64_t data_start = kLengthBytes + std::ssize(text);
  std::vector<std::vector<std::int64_t>> spans;
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) {
      metadata_ = read_metadata(file_, entry);
      continue;
    }
    const at::ScalarType type = type_of(file_, name, entry);
    const auto shape = sizes_at(entry, "shape");
    const auto span = sizes_at(entry, "data_offsets");
    if (shape && shape->size() > kMaxDimensions) {
      refuse_invalid(file_, fmt::format("the tensor {} has more than {} dimensions", excerpt(name), kMaxDimensions));
    }
    if (!shape || !span || span->size() != 2 || count_bytes(*shape, type) != span->back() - span->front()) {
      refuse_invalid(file_, fmt::format("the shape of the tensor {} does not match its offsets", excerpt(name)));
    }
    entries_[name] = {.type = type, .shape = *shape, .offset = data_start + span->front()};
    spans.push_back(*span);
  }
  check_layout(file_, std::move(spans), file_.size() - data_start);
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

std::string_view type_code(at::ScalarType type) {
  for (const auto& [code, known] : kTypes) {
    if (known == type) return code;
  }
  throw Error(fmt::format("a tensor of type {} cannot be stored.", c10::toString(type)), "Convert it to fp32.");
}

std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace keel::io
