#include "io/safetensors_header.h"

#include <spdlog/fmt/fmt.h>

#include <utility>

#include "core/json.h"

namespace keel::io {
namespace {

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

StoredTensor tensor_in_header(const std::string& name, const nlohmann::json& entry) {
  const auto code = entry.find("dtype");
  const bool has_code = code != entry.end() && code->is_string();
  const ElementType* type = has_code ? find_element_type(&ElementType::code, code->get<std::string>()) : nullptr;
  if (type == nullptr) throw Malformed(fmt::format("the tensor {} has no type that Keel reads", excerpt(name)));
  const auto shape = sizes_at(entry, "shape");
  const auto span = sizes_at(entry, "data_offsets");
  if (shape && shape->size() > kMaxRank) {
    throw Malformed(fmt::format("the tensor {} has more than {} dimensions", excerpt(name), kMaxRank));
  }
  if (!shape || !span || span->size() != 2 || count_bytes(*shape, *type) != span->back() - span->front()) {
    throw Malformed(fmt::format("the shape of the tensor {} does not match its offsets", excerpt(name)));
  }
  return {.type = type, .shape = *shape, .offset = span->front(), .span = span->back() - span->front()};
}

/// Tensors that shared bytes would let a small file claim any amount of memory.
void check_layout(const std::map<std::string, StoredTensor>& tensors, std::int64_t available) {
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;
  spans.reserve(tensors.size());
  for (const auto& item : tensors) spans.emplace_back(item.second.offset, item.second.span);
  std::sort(spans.begin(), spans.end());
  std::int64_t end = 0;
  for (const auto& [offset, bytes] : spans) {
    if (offset < end && bytes > 0) throw Malformed("two of its tensors overlap");
    end = std::max(end, offset + bytes);
  }
  if (end > available) throw Malformed("it is cut short by " + count_of(end - available, "byte"));
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text, std::int64_t data_bytes) {
  const nlohmann::json json = parse_json(text);
  if (!json.is_object()) {
    throw Malformed(fmt::format("its header is not a JSON object, or nests more than {} deep", kMaxJsonDepth));
  }
  SafetensorsHeader header;
  for (const auto& [name, entry] : json.items()) {
    if (name != kMetadataKey) {
      header.tensors[name] = tensor_in_header(name, entry);
    } else if (entry.is_object() && std::ranges::all_of(entry, &nlohmann::json::is_string)) {
      entry.get_to(header.metadata);
    } else if (!entry.is_null()) {
      throw Malformed("its metadata is not an object of strings");
    }
  }
  check_layout(header.tensors, data_bytes);
  return header;
}

}  // namespace keel::io
