// Files, with errors that name the path, the cause and the fix. Reading throws InputError, writing Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

namespace fs = std::filesystem;

/// What a user can do about an `errno`.
std::string fix_for_errno(int code);
/// Throws the Error of a write that has failed with that `errno`.
[[noreturn]] void fail_to_write(const fs::path& path, int code);

// Look-ups that answer false where std::filesystem would throw.
bool path_exists(const fs::path& path);
bool is_folder(const fs::path& path);

/// A folder's entries, sorted by the bytes of their names.
std::vector<fs::directory_entry> list_folder(const fs::path& folder);

/// An open file descriptor, and the path by which errors name it.
class File {
 public:
  /// Refuses folders, and pipes and devices, which could block for ever.
  static File open_to_read(const fs::path& path);
  static File open_to_append(const fs::path& path);
  /// Writes to `temporary`, while errors name `path`.
  static File create(const fs::path& temporary, const fs::path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::int64_t size() const;
  void read_at(std::int64_t offset, std::span<char> into) const;
  /// Allocates `count` bytes before it reads, so check a count that comes from the file.
  [[nodiscard]] std::string read(std::int64_t offset, std::int64_t count) const;
  /// Fewer bytes if the file is shorter.
  [[nodiscard]] std::string read_start(std::int64_t most) const;
  void write(std::string_view bytes);
  void sync();
  /// Takes an exclusive lock, which ends with this object or this process. False if another holds it.
  [[nodiscard]] bool try_lock();

 private:
  File(int descriptor, fs::path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  fs::path path_;
};

/// Whether the path still names the file that was opened by it.
bool still_names(const fs::path& path, int descriptor);

/// The whole file. Refuses one of more than `limit` bytes.
std::string read_file(const fs::path& path, std::int64_t limit);

/// Throws InputError if the file states a format version above `newest`, the latest that this Keel reads.
void refuse_later_version(const fs::path& path, std::int64_t version, std::int64_t newest);

/// Writes beside `path` and renames on `commit`, so that a crash or a full disk leaves the old file whole.
class AtomicFile {
 public:
  static constexpr std::string_view kSuffix = ".partial";

  explicit AtomicFile(const fs::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes) { file_.write(bytes); }
  void commit();

 private:
  fs::path temporary_;
  File file_;
};

void write_file(const fs::path& path, std::string_view bytes);

/// Replaces any file at `to`, which is the path that an error names.
void rename_file(const fs::path& from, const fs::path& to);

/// Makes the folder and its parents.
void make_folder(const fs::path& path);

}  // namespace keel
