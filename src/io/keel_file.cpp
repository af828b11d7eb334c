#include "io/keel_file.h"

#include <ATen/ops/empty.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "config/value.h"
#include "core/json.h"
#include "core/text.h"
#include "core/zip.h"

namespace keel::io {
namespace {

constexpr const char* kMetadataChecksum = "keel.metadata_checksum";

std::uint32_t checksum(const at::Tensor& tensor) {
  const std::string form =
      fmt::format("{}[{}]", element_type(tensor.scalar_type()).code, fmt::join(tensor.sizes(), ","));
  return extend_crc(extend_crc(0, form), bytes_of(tensor.detach().cpu().contiguous()));
}

std::string checksum(const Metadata& metadata) {
  std::uint32_t sum = 0;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with("keel.") && key != kMetadataChecksum) sum = extend_crc(sum, fmt::format("{}={}\n", key, value));
  }
  return std::to_string(sum);
}

[[noreturn]] void refuse_damaged(const fs::path& path, const std::string& why) {
  throw DamagedFile(fmt::format("{} is damaged: {}.", path.string(), why),
                    "Restore it from a copy. If you changed it on purpose, save it without its keel.* metadata.");
}

}  // namespace

void write_keel_file(const fs::path& path, const NamedTensors& tensors, const Description& description) {
  nlohmann::json checksums = nlohmann::json::object();
  for (const auto& [name, tensor] : tensors) checksums[name] = checksum(tensor);
  Metadata metadata{{"format", "pt"},
                    {"keel.version", std::to_string(kFormatVersion)},
                    {"keel.settings", description.settings},
                    {"keel.class_names", to_line(description.class_names)},
                    {"keel.trained_on", description.trained_on},
                    {"keel.checksums", checksums.dump()}};
  if (description.is_checkpoint()) {
    metadata.insert({{"keel.progress", description.progress}, {"keel.validated_on", description.validated_on}});
    if (!description.taught_by.empty()) metadata["keel.taught_by"] = description.taught_by;
  }
  const std::string sum = checksum(metadata);
  metadata[kMetadataChecksum] = sum;
  write_safetensors(path, tensors, metadata);
}

KeelFile::KeelFile(const fs::path& path) : file_(path) {
  const Metadata& metadata = file_.metadata();
  if (std::ranges::none_of(metadata, [](const auto& item) { return item.first.starts_with("keel."); })) return;
  const auto text = [&](const char* key) { return metadata.contains(key) ? metadata.at(key) : std::string(); };

  // The version comes first: a later format may compute its checksums in another way.
  const std::int64_t version = config::parse_integer(text("keel.version")).value_or(0);
  refuse_later_version(path, version, kFormatVersion);
  if (version < 1 || text(kMetadataChecksum) != checksum(metadata)) {
    refuse_damaged(path, "its metadata fails its checksum");
  }

  description_ = {.settings = text("keel.settings"),
                  .trained_on = text("keel.trained_on"),
                  .validated_on = text("keel.validated_on"),
                  .progress = text("keel.progress"),
                  .taught_by = text("keel.taught_by")};
  try {
    parse_json(text("keel.class_names")).get_to(description_.class_names);
    parse_json(text("keel.checksums")).get_to(checksums_);
  } catch (const nlohmann::json::exception&) {
    refuse_damaged(path, "its class names or checksums cannot be read");
  }
  const auto same_name = [](const auto& listed, const auto& stored) { return listed.first == stored.first; };
  if (!std::ranges::equal(checksums_, file_.tensors(), same_name)) {
    refuse_damaged(path, "it has other tensors than it lists");
  }
}

NamedTensors KeelFile::read(std::string_view prefix) const {
  NamedTensors tensors;
  for (const auto& [name, stored] : file_.tensors()) {
    if (name.starts_with(prefix)) tensors.emplace(name.substr(prefix.size()), read_one(name));
  }
  return tensors;
}

NamedTensors KeelFile::meta_tensors(std::string_view prefix) const {
  NamedTensors tensors;
  for (const auto& [name, stored] : file_.tensors()) {
    if (name.starts_with(prefix)) tensors.emplace(name.substr(prefix.size()), at::empty(stored.shape, at::kMeta));
  }
  return tensors;
}

at::Tensor KeelFile::read_one(const std::string& name) const {
  at::Tensor tensor = file_.read(name);
  if (!checksums_.empty() && checksums_.at(name) != checksum(tensor)) {
    refuse_damaged(path(), fmt::format("the tensor {} fails its checksum", excerpt(name)));
  }
  return tensor;
}

void KeelFile::verify() const {
  for (const auto& [name, stored] : file_.tensors()) std::ignore = read_one(name);
}

}  // namespace keel::io
