#include "io/pth/pth.h"

#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <initializer_list>
#include <limits>

#include "config/value.h"
#include "core/json.h"
#include "core/zip.h"
#include "io/byte_cursor.h"
#include "io/pth/opcodes.h"
#include "io/safetensors.h"
#include "io/scalar_types.h"

namespace keel::io {
namespace {

at::Tensor read_located(PthFile& file, const PthFile::Located& located) {
  const StoredTensor& stored = located.tensor;
  const at::ScalarType type = scalar_type(*stored.type);
  if (stored.span == 0) return at::empty(stored.shape, type);
  const at::Tensor span = at::empty({stored.span / stored.type->bytes}, type);
  file.read(located, {static_cast<char*>(span.data_ptr()), span.nbytes()});
  const at::Tensor view = span.as_strided(stored.shape, stored.strides);
  return view.is_contiguous() ? span.view(stored.shape) : view.contiguous();
}

/// Protocol 2, and only the instructions that PyTorch's restricted unpickler knows.
class StateDictPickler {
 public:
  StateDictPickler() {
    put({Opcode::kProto});
    append_number(out_, 2, 1);
    put({Opcode::kEmptyDict});
  }

  void add(const std::string& name, const at::Tensor& tensor, const std::string& storage_key) {
    text(name);
    global("torch._utils", "_rebuild_tensor_v2");
    put({Opcode::kMark, Opcode::kMark});
    text("storage");
    global("torch", element_type(tensor.scalar_type()).storage);
    text(storage_key);
    text("cpu");
    number(tensor.numel());
    put({Opcode::kTuple, Opcode::kBinPersId});
    number(0);
    tuple(tensor.sizes());
    tuple(at::empty(tensor.sizes(), at::kMeta).strides());
    put({Opcode::kNewFalse});
    global("collections", "OrderedDict");
    put({Opcode::kEmptyTuple, Opcode::kReduce, Opcode::kTuple, Opcode::kReduce, Opcode::kSetItem});
  }

  [[nodiscard]] std::string finished() const { return out_ + static_cast<char>(Opcode::kStop); }

 private:
  void put(std::initializer_list<Opcode> codes) {
    for (const Opcode code : codes) out_ += static_cast<char>(code);
  }

  void text(std::string_view value) {
    put({Opcode::kBinUnicode});
    append_number(out_, value.size(), 4);
    out_ += value;
  }

  void global(std::string_view module, std::string_view name) {
    put({Opcode::kGlobal});
    out_.append(module).append("\n").append(name).append("\n");
  }

  void number(std::int64_t value) {
    const bool is_long = value > std::numeric_limits<std::int32_t>::max();
    put({is_long ? Opcode::kLong1 : Opcode::kBinInt});
    if (is_long) append_number(out_, 8, 1);
    append_number(out_, value, is_long ? 8 : 4);
  }

  void tuple(at::IntArrayRef values) {
    put({Opcode::kMark});
    for (const std::int64_t value : values) number(value);
    put({Opcode::kTuple});
  }

  std::string out_;
};

}  // namespace

NamedTensors read_pth_tensors(PthFile& file, const PickledTensors& tensors) {
  std::map<std::string, PthFile::Located> places;
  for (const auto& [name, value] : tensors) places[name] = file.locate(*value, name);
  NamedTensors read;
  for (const auto& [name, place] : places) read[name] = read_located(file, place);
  return read;
}

void write_pth(const fs::path& path, const NamedTensors& tensors, const Description& description) {
  StateDictPickler pickler;
  std::int64_t key = 0;
  for (const auto& [name, tensor] : tensors) pickler.add(name, tensor, std::to_string(key++));

  ZipWriter zip(path);
  zip.add("archive/data.pkl", pickler.finished());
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
