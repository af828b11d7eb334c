#include "io/pth/pth_file.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "core/zip.h"
#include "io/file_format.h"
#include "keel/error.h"

namespace keel::io {
namespace {

using Pickled = std::vector<const PickleValue*>;

constexpr const char* kSaveAgain = "Load it in Python and save it again: torch.save(torch.load(FILE), \"model.pth\").";

/// A tensor that is whole, but of a kind that holds no plain numbers. It says what that kind is.
class Unsupported : public Malformed {
 public:
  using Malformed::Malformed;
};

std::int64_t size_from(const PickleValue& value) {
  if (value.kind != PickleValue::Kind::kInteger || value.integer < 0) throw Malformed("has a size that is no count");
  return value.integer;
}

std::vector<std::int64_t> sizes_from(const PickleValue& tuple) {
  // A torch.Size is a call on the tuple.
  const bool is_call = tuple.made_by() == "torch.Size" && !tuple.arguments->items.empty();
  const Pickled& items = is_call ? tuple.arguments->items.front()->items : tuple.items;
  if (items.size() > kMaxRank) throw Malformed(fmt::format("has more than {} dimensions", kMaxRank));
  std::vector<std::int64_t> sizes;
  sizes.reserve(items.size());
  for (const PickleValue* item : items) sizes.push_back(size_from(*item));
  return sizes;
}

/// `a * b + c`, for numbers that are not negative, or the largest number if that overflows.
std::int64_t saturated(std::int64_t a, std::int64_t b, std::int64_t c) {
  std::int64_t result = 0;
  const bool overflows = __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result);
  return overflows ? std::numeric_limits<std::int64_t>::max() : result;
}

/// The persistent id ("storage", class, key, device, count), to which a stream adds a view. Null for anything else.
const Pickled* storage_id(const PickleValue& value) {
  constexpr std::size_t kLongestKey = 64;
  if (value.kind != PickleValue::Kind::kStored) return nullptr;
  const Pickled& id = value.arguments->items;
  return id.size() >= 5 && id[0]->is_text("storage") && id[2]->text.size() <= kLongestKey ? &id : nullptr;
}

std::string_view last_name(const PickleValue& global) {
  const std::string_view name = global.kind == PickleValue::Kind::kGlobal ? std::string_view(global.text) : "";
  return name.substr(name.rfind('.') + 1);
}

/// In a stream each storage starts where the last ends, so this must be known even for types that Keel does not read.
std::int64_t element_bytes(std::string_view storage) {
  if (const ElementType* type = find_element_type(&ElementType::storage, storage)) return type->bytes;
  if (storage == "ComplexDoubleStorage") return 16;
  if (storage == "ComplexFloatStorage") return 8;
  return storage == "QInt32Storage" ? 4 : 1;
}

/// The arguments of the call that makes the tensor itself, from within those that make a Parameter or a subclass of it:
/// storage, offset, sizes, strides, and in later forms requires_grad, hooks, dtype and flags.
const Pickled& tensor_arguments(const PickleValue& value, std::string_view& maker) {
  const PickleValue* callee = value.callee;
  const PickleValue* arguments = value.arguments;
  for (int wrappers = 0; wrappers < 4 && callee != nullptr; ++wrappers) {
    const Pickled& items = arguments->items;
    maker = last_name(*callee);
    if (maker.starts_with("_rebuild_from_type") && items.size() >= 3) {
      callee = items[0];
      arguments = items[2];
    } else if ((maker.starts_with("_rebuild_parameter") || maker.ends_with("_from_cpu_tensor")) && !items.empty()) {
      callee = items[0]->callee;
      arguments = items[0]->arguments;
    } else if (maker == "_rebuild_tensor" || maker == "_rebuild_tensor_v2" || maker == "_rebuild_tensor_v3") {
      if (items.size() < (maker.ends_with("v3") ? 7U : 4U)) break;
      return items;
    } else {
      throw Unsupported(fmt::format("is sparse, quantised, sharded or without values ({})", excerpt(maker)));
    }
  }
  throw Malformed("is not described as PyTorch describes one");
}

/// The result's offset counts from the start of its storage.
StoredTensor describe_tensor(const PickleValue& value) {
  std::string_view maker;
  const Pickled& arguments = tensor_arguments(value, maker);
  const Pickled* id = storage_id(*arguments[0]);
  if (id == nullptr) throw Malformed("has no storage");
  const bool has_dtype = maker.ends_with("v3");
  const std::string_view type_name = last_name(has_dtype ? *arguments[6] : *(*id)[1]);
  StoredTensor tensor{.type = find_element_type(has_dtype ? &ElementType::dtype : &ElementType::storage, type_name),
                      .shape = sizes_from(*arguments[2]),
                      .strides = sizes_from(*arguments[3]),
                      .storage_key = (*id)[2]->text};
  if (tensor.type == nullptr) throw Unsupported("has the type " + excerpt(type_name));
  if (arguments.size() > (has_dtype ? 7U : 6U) && !arguments.back()->entries.empty()) {
    throw Unsupported("is a negated or conjugated view");
  }
  if (tensor.shape.size() != tensor.strides.size()) throw Malformed("has not one stride for each size");
  if (std::ranges::count(tensor.shape, 0) > 0) return tensor;

  std::int64_t first = size_from(*arguments[1]);
  if (id->size() > 5 && (*id)[5]->items.size() == 3) first = saturated(1, first, size_from(*(*id)[5]->items[1]));
  std::int64_t elements = 1;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    if (tensor.shape[i] == 1) tensor.strides[i] = 1;  // it is never taken, and may be anything
    elements = saturated(tensor.shape[i] - 1, tensor.strides[i], elements);
  }
  tensor.offset = saturated(first, tensor.type->bytes, 0);
  tensor.span = saturated(elements, tensor.type->bytes, 0);
  return tensor;
}

/// Members that shared bytes would let a small file claim any amount of work, so together they must fit in the file.
std::map<std::string, ZipEntry> members_of(const File& file) {
  constexpr std::int64_t kMaxDirectoryBytes = 64 << 20, kBytesPerEntry = 46;
  std::map<std::string, ZipEntry> members;
  std::int64_t unclaimed = file.size(), directory_bytes = 0;
  list_zip(file, [&](std::string_view name, const ZipEntry& entry) {
    unclaimed -= entry.stored_bytes;
    directory_bytes += kBytesPerEntry + std::ssize(name);
    if (unclaimed < 0) throw Malformed("its zip directory does not match its contents");
    if (directory_bytes > kMaxDirectoryBytes) {
      throw Malformed("its zip directory passes the limit of " + format_bytes(kMaxDirectoryBytes));
    }
    members[std::string(name)] = entry;
  });
  return members;
}

/// The top folder, with its slash. PyTorch names it after the file.
std::string folder_of_pickle(const fs::path& path, const std::map<std::string, ZipEntry>& members) {
  for (const auto& item : members) {
    const std::string folder = item.first.substr(0, item.first.find('/') + 1);
    if (item.first != folder + "data.pkl") continue;
    if (!members.contains(folder + "constants.pkl")) return item.first.substr(0, folder.size());
    throw InputError(path.string() + " is a TorchScript archive, which holds a program rather than named weights.",
                     "Save its weights in Python: torch.save(torch.jit.load(FILE).state_dict(), \"model.pth\").");
  }
  throw InputError(path.string() + " is a zip archive, but not one that torch.save wrote: it has no data.pkl.",
                   "If the weights are inside, unzip it and give them.");
}

}  // namespace

bool is_pickled_tensor(const PickleValue& value) {
  const std::string_view maker = value.made_by();
  return maker.starts_with("torch.") && maker.find("._rebuild_") != std::string_view::npos;
}

PthFile::PthFile(const fs::path& path)
    : file_(File::open_to_read(path)), bytes_left_(saturated(kMostGrowth, file_.size(), kSpareBytes)) {
  try {
    if (format_of(file_) == FileFormat::kPthStream) {
      open_stream();
    } else {
      open_zip();
    }
  } catch (const Malformed& fault) {
    refuse(fault.what());
  }
}

void PthFile::open_zip() {
  const std::map<std::string, ZipEntry> members = members_of(file_);
  const std::string folder = folder_of_pickle(path(), members);
  const auto place = [&](const ZipEntry& member) {
    if (member.kind != ZipEntry::Kind::kStored) {
      throw InputError(path().string() + " was compressed after it was saved.", kSaveAgain);
    }
    return Storage{locate_zip_member(file_, member, path().string()), member.stored_bytes, member.crc};
  };
  const auto order = members.find(folder + "byteorder");
  if (order != members.end() && read_whole(place(order->second), "byte order") == "big") {
    throw InputError(path().string() + " was written on a big-endian machine.", kSaveAgain);
  }
  const std::string bytes = read_whole(place(members.at(folder + "data.pkl")), "pickle");
  std::string_view rest = bytes;
  pickle_ = std::make_unique<Pickle>(rest);

  // Python's pickler and LibTorch's both put the dict into their memo before its first key.
  is_by_keel_ = folder == "archive/" && bytes.starts_with("\x80\x02}X");

  const std::string data = folder + "data/", own = folder + "keel/";
  for (const auto& [name, member] : members) {
    if (name.starts_with(data)) storages_[name.substr(data.size())] = place(member);
    if (name.starts_with(own)) own_members_[name.substr(own.size())] = place(member);
  }
}

std::optional<std::string> PthFile::own_member(const std::string& name) const {
  if (!own_members_.contains(name)) return std::nullopt;
  return read_whole(own_members_.at(name), "keel/" + name);
}

std::string PthFile::read_whole(const Storage& member, std::string_view name) const {
  if (member.bytes > kMaxPickleBytes) {
    refuse(fmt::format("its {} passes the limit of {}", name, format_bytes(kMaxPickleBytes)));
  }
  std::string bytes = file_.read(member.offset, member.bytes);
  const bool has_crc =
      member.crc != 0 || name.starts_with("keel/");  // PyTorch can leave checksums out, Keel never does
  if (has_crc && member.crc != extend_crc(0, bytes)) refuse(fmt::format("its {} fails its checksum", name));
  return bytes;
}

// Five pickles: a magic number, a version, facts of the machine, the object, and the keys of the storages. These
// follow in that order, each after its count of elements, and little-endian on any machine.
void PthFile::open_stream() {
  const std::int64_t size = file_.size();
  const std::string start = file_.read_start(kMaxPickleBytes);
  std::string_view rest = start;
  for (int i = 0; i < 3; ++i) const Pickle skipped(rest);
  pickle_ = std::make_unique<Pickle>(rest);
  const Pickle keys(rest);

  std::map<std::string_view, std::int64_t> widths;
  for (const PickleValue& value : pickle_->values()) {
    if (const Pickled* id = storage_id(value)) widths.emplace((*id)[2]->text, element_bytes(last_name(*(*id)[1])));
  }
  auto offset = static_cast<std::int64_t>(start.size() - rest.size());
  for (const PickleValue* key : keys.root().items) {
    const auto width = widths.find(key->text);
    if (width == widths.end()) throw Malformed("it lists a storage that no tensor has");
    if (size - offset < 8) throw Malformed("it is cut short");
    const std::uint64_t count = unsigned_of(file_.read(offset, 8));
    offset += 8;
    if (std::cmp_greater(count, (size - offset) / width->second)) throw Malformed("it is cut short, inside a storage");
    const std::int64_t bytes = static_cast<std::int64_t>(count) * width->second;
    storages_[key->text] = {.offset = offset, .bytes = bytes};
    offset += bytes;
  }
}

StoredTensor PthFile::locate(const PickleValue& value, std::string_view name) {
  try {
    StoredTensor tensor = describe_tensor(value);
    const auto storage = storages_.find(tensor.storage_key);
    if (storage == storages_.end()) throw Malformed("has a storage that is not in the file");
    if (saturated(1, tensor.offset, tensor.span) > storage->second.bytes) throw Malformed("lies outside its storage");
    const std::optional<std::int64_t> bytes = count_bytes(tensor.shape, *tensor.type);
    if (!bytes || std::max(*bytes, tensor.span) > bytes_left_) {
      throw Malformed(fmt::format("brings the tensors to more than {} times the file's size", kMostGrowth));
    }
    bytes_left_ -= std::max(*bytes, tensor.span);
    tensor.offset += storage->second.offset;
    return tensor;
  } catch (const Unsupported& kind) {
    throw InputError(
        fmt::format("the tensor {} in {} {}, which Keel does not read.", excerpt(name), path().string(), kind.what()),
        "Save the weights as dense tensors in fp32, fp16 or bf16.");
  } catch (const Malformed& fault) {
    refuse(fmt::format("the tensor {} {}", excerpt(name), fault.what()));
  }
}

void PthFile::read(const StoredTensor& tensor, std::span<char> into) {
  constexpr std::int64_t kPieceBytes = std::int64_t{1024} * 1024;
  file_.read_at(tensor.offset, into);
  Storage& storage = storages_.at(tensor.storage_key);
  if (storage.crc == 0) return;
  const bool is_whole = std::ssize(into) == storage.bytes;
  std::uint32_t sum = is_whole ? extend_crc(0, {into.data(), into.size()}) : 0;
  for (std::int64_t done = 0; !is_whole && done < storage.bytes; done += kPieceBytes) {
    sum = extend_crc(sum, file_.read(storage.offset + done, std::min(kPieceBytes, storage.bytes - done)));
  }
  if (sum != storage.crc) refuse(fmt::format("the storage {} fails its checksum", excerpt(tensor.storage_key)));
  storage.crc = 0;
}

void PthFile::refuse(std::string_view why) const {
  throw InputError(fmt::format("{} is not a valid PyTorch file: {}.", path().string(), why),
                   "Check that it is the file you meant, and copy or download it again.");
}

}  // namespace keel::io
