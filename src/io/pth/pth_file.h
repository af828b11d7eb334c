// What torch.save writes: a pickle, and the storages that its tensors are views of.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/files.h"
#include "io/pth/pickle.h"
#include "io/stored_tensor.h"

namespace keel::io {

/// Whether PyTorch would make a tensor of the value, of any kind.
bool is_pickled_tensor(const PickleValue& value);

/// Reads the pickle at once and tensors on demand, from a zip or from the stream of PyTorch before 1.6. Throws
/// InputError.
class PthFile {
 public:
  /// Views may overlap or repeat an element, so all that is read may come to this multiple of the file's size, and
  /// kSpareBytes.
  static constexpr std::int64_t kMostGrowth = 8;
  static constexpr std::int64_t kSpareBytes = std::int64_t{16} * 1024 * 1024;

  struct Storage {
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    /// 0 if the file has no checksum, or once it has been checked.
    std::uint32_t crc = 0;
  };

  explicit PthFile(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  /// The object that was saved.
  [[nodiscard]] const PickleValue& root() const { return pickle_->root(); }

  /// The member of that name in the zip's folder keel/, which PyTorch ignores. Checks its CRC.
  [[nodiscard]] std::optional<std::string> own_member(const std::string& name) const;
  /// Whether `write_pth` wrote the file.
  [[nodiscard]] bool is_by_keel() const { return is_by_keel_; }

  /// Checks that a pickled tensor lies within its storage, and counts it towards the limit. `name` is for errors.
  [[nodiscard]] StoredTensor locate(const PickleValue& value, std::string_view name);
  /// Fills `into` with the tensor's span, and checks its storage's CRC.
  void read(const StoredTensor& tensor, std::span<char> into);

 private:
  void open_zip();
  void open_stream();
  [[nodiscard]] std::string read_whole(const Storage& member, std::string_view name) const;
  [[noreturn]] void refuse(std::string_view why) const;

  File file_;
  std::unique_ptr<Pickle> pickle_;
  std::map<std::string, Storage> storages_, own_members_;
  bool is_by_keel_ = false;
  /// How many more bytes of tensors may be read.
  std::int64_t bytes_left_;
};

// state_dict.cpp finds a model's weights among all that a training script saved.

using PickledTensors = std::map<std::string, const PickleValue*>;

enum class Averaged : bool { kNo, kYes };

/// Follows the usual names, such as `model` or `model_ema`, and failing those the only entry that holds weights.
/// The result is empty only if the moving average is asked for and there is none. Throws InputError.
PickledTensors find_state_dict(const PthFile& file, Averaged averaged);

/// The entries `config` and `args` as JSON text, of at most 4 MiB each. Throws InputError.
std::map<std::string, std::string> notes_in(const PthFile& file);

}  // namespace keel::io
