#include "core/files.h"

#include <fcntl.h>
#include <spdlog/fmt/fmt.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <random>
#include <system_error>
#include <utility>

#include "core/text.h"
#include "keel/error.h"

namespace keel {
namespace {

template <class Kind>
[[noreturn]] void fail(std::string_view action, const fs::path& path, int code = errno) {
  throw Kind(fmt::format("cannot {} {}: {}.", action, path.string(), std::generic_category().message(code)),
             fix_for_errno(code));
}

int open_to_write(const fs::path& path, int flags, const fs::path& name) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
  if (descriptor < 0) fail<Error>("write", name);
  return descriptor;
}

/// Makes a rename last through a power cut. Some file systems cannot, and the data is safe there all the same.
void sync_folder(const fs::path& folder) {
  const int descriptor = ::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

/// Opens PATH.partial if this writer gets its lock, so that what a killed writer left is reused and does not pile up.
/// A concurrent writer gets a random name with the same two extensions.
File claim_temporary(fs::path& temporary, const fs::path& path) {
  const int claim = open_to_write(temporary, 0, path);
  const std::unique_ptr<const int, void (*)(const int*)> closer(&claim, [](const int* open) { ::close(*open); });
  const int refusal = ::flock(claim, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  if (refusal == 0 && still_names(temporary, claim)) {
    File file = File::create(temporary, path);
    if (::dup3(claim, file.descriptor(), O_CLOEXEC) < 0) fail<Error>("write", path);  // the lock goes with it
    return file;
  }
  if (refusal != 0 && refusal != EWOULDBLOCK) ::unlink(temporary.c_str());  // no locks here, so no owner
  std::random_device entropy;
  temporary = fs::path(path).replace_extension(
      fmt::format("{:08x}{:08x}{}{}", entropy(), entropy(), path.extension().string(), AtomicFile::kSuffix));
  return File::create(temporary, path);
}

}  // namespace

bool still_names(const fs::path& path, int descriptor) {
  struct stat named{}, opened{};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(descriptor, &opened) == 0 && named.st_dev == opened.st_dev &&
         named.st_ino == opened.st_ino;
}

std::string fix_for_errno(int code) {
  const auto is_among = [code](auto... codes) { return ((code == codes) || ...); };
  if (is_among(ENOSPC, EDQUOT)) return "Free some space on that disk, then run the same command again.";
  if (is_among(EFBIG)) return "Raise the limit on file size (ulimit -f), then run the same command again.";
  if (is_among(EACCES, EPERM, EROFS)) return "Check its permissions, or choose another path.";
  if (is_among(ENOENT, ENOTDIR, EISDIR, EEXIST, ELOOP, ENAMETOOLONG)) return "Check the path.";
  return "Check the disk, then run the same command again.";
}

void fail_to_write(const fs::path& path, int code) { fail<Error>("write", path, code); }

bool path_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::vector<fs::directory_entry> list_folder(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    entries.push_back(*it);
  }
  if (error) fail<InputError>("read the folder", folder, error.value());
  std::ranges::sort(entries, {}, [](const auto& entry) -> const std::string& { return entry.path().native(); });
  return entries;
}

File File::open_to_read(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail<InputError>("read", path);
  File file(descriptor, path);
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail<InputError>("read", path);
  if (!S_ISREG(status.st_mode)) {
    throw InputError(
        fmt::format("{} is {}.", path.string(), S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device"),
        "Give the path of a regular file.");
  }
  return file;
}

File File::open_to_append(const fs::path& path) { return {open_to_write(path, O_APPEND, path), path}; }

File File::create(const fs::path& temporary, const fs::path& path) {
  return {open_to_write(temporary, O_TRUNC, path), path};
}

File::File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail<InputError>("read", path_);
  return status.st_size;
}

void File::read_at(std::int64_t offset, std::span<char> into) const {
  while (!into.empty()) {
    const ssize_t count = ::pread(descriptor_, into.data(), into.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<InputError>("read", path_);
    if (count == 0) throw InputError(path_.string() + " shrank while it was being read.", "Run the command again.");
    offset += count;
    into = into.subspan(count);
  }
}

std::string File::read(std::int64_t offset, std::int64_t count) const {
  std::string bytes(count, '\0');
  read_at(offset, bytes);
  return bytes;
}

std::string File::read_start(std::int64_t most) const { return read(0, std::min(most, size())); }

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<Error>("write", path_);
    bytes.remove_prefix(count);
  }
}

void File::sync() {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail<Error>("write", path_);
}

bool File::try_lock() {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  throw Error(fmt::format("cannot lock {}: {}.", path_.string(), std::generic_category().message(errno)),
              "Use a file system that supports locks (for Lustre, the mount option flock).");
}

std::string read_file(const fs::path& path, std::int64_t limit) {
  const File file = File::open_to_read(path);
  const std::int64_t size = file.size();
  if (size > limit) {
    throw InputError(fmt::format("{} has {}, and the limit for such a file is {}.", path.string(),
                                 format_bytes(static_cast<double>(size)), format_bytes(static_cast<double>(limit))),
                     "Check that it is the file you meant.");
  }
  return file.read(0, size);
}

void refuse_later_version(const fs::path& path, std::int64_t version, std::int64_t newest) {
  if (version <= newest) return;
  throw InputError(
      fmt::format("{} has format version {}, and this Keel reads up to version {}.", path.string(), version, newest),
      "Use the Keel that wrote it, or a later one.");
}

AtomicFile::AtomicFile(const fs::path& path)
    : temporary_(path.string() + std::string(kSuffix)), file_(claim_temporary(temporary_, path)) {}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::commit() {
  file_.sync();
  rename_file(temporary_, file_.path());
  temporary_.clear();  // the name may already be another writer's
  sync_folder(file_.path().parent_path());
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void rename_file(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail<Error>("write", to);
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail<Error>("create the folder", path, error.value());
}

}  // namespace keel
