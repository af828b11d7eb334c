#include "io/safetensors.h"

#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>

#include <array>

#include "core/bytes.h"
#include "core/json.h"
#include "core/text.h"

namespace keel::io {
namespace {

constexpr std::int64_t kLengthBytes = 8;

/// In the order of kElementTypes.
constexpr std::array<at::ScalarType, kElementTypes.size()> kScalarTypes{
    at::kDouble, at::kFloat, at::kHalf, at::kBFloat16, at::kLong,
    at::kInt,    at::kShort, at::kChar, at::kByte,     at::kBool};

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path) : file_(File::open_to_read(path)) {
  try {
    if (file_.size() < kLengthBytes) throw Malformed("it has only " + count_of(file_.size(), "byte"));
    const std::uint64_t length = unsigned_of(file_.read(0, kLengthBytes));
    if (length > kMaxHeaderBytes) {
      refuse_mistaken_file(file_);
      throw Malformed(fmt::format("it claims a header of {}, and the limit is {}",
                                  format_bytes(static_cast<double>(length)), format_bytes(kMaxHeaderBytes)));
    }
    data_start_ = kLengthBytes + static_cast<std::int64_t>(length);
    if (data_start_ > file_.size()) throw Malformed("it is cut short, inside its header");
    header_ =
        parse_safetensors_header(file_.read(kLengthBytes, data_start_ - kLengthBytes), file_.size() - data_start_);
  } catch (const Malformed& fault) {
    throw DamagedFile(fmt::format("{} is not a valid safetensors file: {}.", path.string(), fault.what()),
                      "Check that it is the file you meant, and copy or download it again.");
  }
}

at::Tensor SafetensorsFile::read(const std::string& name) const {
  const StoredTensor& stored = tensors().at(name);
  at::Tensor tensor = at::empty(stored.shape, scalar_type(*stored.type));
  file_.read_at(data_start_ + stored.offset, {static_cast<char*>(tensor.data_ptr()), tensor.nbytes()});
  return tensor;
}

void write_safetensors(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  std::size_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", element_type(tensor.scalar_type()).code},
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
  file.write(to_little_endian(text.size(), kLengthBytes) + text);
  for (const auto& [name, tensor] : tensors) file.write(bytes_of(tensor.detach().cpu().contiguous()));
  file.commit();
}

at::ScalarType scalar_type(const ElementType& type) { return kScalarTypes.at(&type - kElementTypes.data()); }

const ElementType& element_type(at::ScalarType type) {
  const auto* const found = std::ranges::find(kScalarTypes, type);
  if (found != kScalarTypes.end()) return kElementTypes.at(found - kScalarTypes.begin());
  throw Error(fmt::format("a tensor of type {} cannot be stored.", c10::toString(type)), "Convert it to fp32.");
}

std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace keel::io
