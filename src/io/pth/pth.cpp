#include "io/pth/pth.h"

#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <limits>

#include "config/value.h"
#include "core/bytes.h"
#include "core/json.h"
#include "core/zip.h"
#include "io/safetensors.h"

namespace keel::io {
namespace {

at::Tensor read_located(PthFile& file, const StoredTensor& stored) {
  const at::ScalarType type = scalar_type(*stored.type);
  if (stored.span == 0) return at::empty(stored.shape, type);
  const at::Tensor span = at::empty({stored.span / stored.type->bytes}, type);
  file.read(stored, {static_cast<char*>(span.data_ptr()), span.nbytes()});
  const at::Tensor view = span.as_strided(stored.shape, stored.strides);
  return view.is_contiguous() ? span.view(stored.shape) : view.contiguous();
}

// These write pickle protocol 2, with only the instructions that PyTorch's restricted unpickler knows. The table in
// pickle.cpp names the codes.

std::string pickle_text(std::string_view text) { return fmt::format("X{}{}", to_little_endian(text.size(), 4), text); }

std::string pickle_int(std::int64_t value) {
  const bool is_long = value > std::numeric_limits<std::int32_t>::max();
  return is_long ? "\x8a\x08" + to_little_endian(value, 8) : "J" + to_little_endian(value, 4);
}

std::string pickle_sizes(at::IntArrayRef sizes) {
  std::string tuple = "(";
  for (const std::int64_t size : sizes) tuple += pickle_int(size);
  return tuple + "t";
}

/// The call _rebuild_tensor_v2(storage, 0, sizes, strides, False, OrderedDict()).
std::string pickle_tensor(const at::Tensor& tensor, std::int64_t storage_key) {
  const std::string storage =
      fmt::format("({}ctorch\n{}\n{}{}{}tQ", pickle_text("storage"), element_type(tensor.scalar_type()).storage,
                  pickle_text(std::to_string(storage_key)), pickle_text("cpu"), pickle_int(tensor.numel()));
  return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + pickle_int(0) + pickle_sizes(tensor.sizes()) +
         pickle_sizes(at::empty(tensor.sizes(), at::kMeta).strides()) + "\x89" + "ccollections\nOrderedDict\n)RtR";
}

}  // namespace

NamedTensors read_pth_tensors(PthFile& file, const PickledTensors& tensors) {
  std::map<std::string, StoredTensor> places;
  for (const auto& [name, value] : tensors) places[name] = file.locate(*value, name);
  NamedTensors read;
  for (const auto& [name, place] : places) read[name] = read_located(file, place);
  return read;
}

void write_pth(const fs::path& path, const NamedTensors& tensors, const Description& description) {
  std::string dict = "\x80\x02}";
  std::int64_t key = 0;
  for (const auto& [name, tensor] : tensors) dict += pickle_text(name) + pickle_tensor(tensor, key++) + "s";

  ZipWriter zip(path);
  zip.add("archive/data.pkl", dict + ".");
  zip.add("archive/byteorder", "little");
  key = 0;
  for (const auto& [name, tensor] : tensors) {
    zip.add("archive/data/" + std::to_string(key++), bytes_of(tensor.detach().cpu().contiguous()));
  }
  zip.add("archive/version", "3\n");
  if (!description.settings.empty()) {
    zip.add("archive/keel/version", std::to_string(kFormatVersion));
    zip.add("archive/keel/settings", description.settings);
    zip.add("archive/keel/class_names", to_line(description.class_names));
    zip.add("archive/keel/trained_on", description.trained_on);
  }
  zip.commit();
}

std::optional<Description> read_pth_description(const PthFile& file) {
  const auto version = file.own_member("version"), settings = file.own_member("settings"),
             names = file.own_member("class_names"), trained_on = file.own_member("trained_on");
  if (!version && !settings && !names && !trained_on) return std::nullopt;
  if (version) refuse_later_version(file.path(), config::parse_integer(*version).value_or(0), kFormatVersion);
  const nlohmann::json list = parse_json(names.value_or(""));
  const auto is_text = [](const nlohmann::json& name) { return name.is_string(); };
  if (!version || !settings || !trained_on || !list.is_array() || !std::ranges::all_of(list, is_text)) {
    throw InputError(fmt::format("{} is damaged: a part of its description is missing.", file.path().string()),
                     "Copy or export it again.");
  }
  return Description{.settings = *settings, .class_names = list, .trained_on = *trained_on};
}

}  // namespace keel::io
