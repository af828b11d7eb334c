#include "data/sources/archives/compressed_tar.h"

#include <zlib.h>

#include <random>
#include <thread>

#include "core/log.h"
#include "core/system/machine.h"
#include "core/system/plugin.h"
#include "core/text.h"
#include "data/sources/archives/tar.h"
#include "data/sources/index/index_cache.h"

namespace keel::data {
namespace {

/// The program that compressed the bytes, or nothing.
std::string_view compressor_of(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kByMagic{{{"\x1f\x8b", "gzip"},
                                                                                   {"BZh", "bzip2"},
                                                                                   {"\xfd\x37zXZ", "xz"},
                                                                                   {"\x28\xb5\x2f\xfd", "zstd"},
                                                                                   {"\x50\x2a\x4d\x18", "zstd"},
                                                                                   {"\x04\x22\x4d\x18", "lz4"}}};
  for (const auto& [magic, program] : kByMagic) {
    if (start.starts_with(magic) && !is_tar_header(start)) return program;
  }
  return {};
}

/// Unlike libarchive, zlib compares a gzip file's checksum, and every build has it.
bool gunzip(const File& file, const PlainBytesSink& take) {
  constexpr unsigned kPiece = 1U << 20U;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> stream(gzopen(file.path().c_str(), "rbe"), gzclose);
  if (!stream) return false;
  gzbuffer(stream.get(), kPiece / 4);
  std::string piece(kPiece, '\0');
  for (;;) {
    const int count = gzread(stream.get(), piece.data(), kPiece);
    int status = Z_OK;
    gzerror(stream.get(), &status);
    if (count <= 0 || status != Z_OK) return status == Z_OK;
    take(std::string_view(piece).substr(0, count), gzoffset(stream.get()));
  }
}

using Decompressor = decltype(keel_decompress);

Decompressor* decompressor_for(const std::string& archive, std::string_view program) {
  if (program == "gzip") return gunzip;
  if (KEEL_WITH_LIBARCHIVE) return plugin_function<Decompressor>("decompress", "keel_decompress");
  throw InputError(fmt::format("{} is compressed with {}, and this build of Keel has no libarchive.", archive, program),
                   "Build it with scripts/run.sh, scripts/install.sh or -DKEEL_LIBARCHIVE=ON, or unpack the file.");
}

/// Changes with the file's content, as far as that shows without reading it all, and is the same on every machine.
std::uint64_t version_of(const File& file) {
  const std::int64_t count = std::min<std::int64_t>(file.size(), 4096);
  const std::uint64_t key = make_key(file.size(), FileStamp::of(file.path().string()).modified_ns);
  return hash_text(hash_text(key, file.read(0, count)), file.read(file.size() - count, count));
}

/// Returns false on a disk without locks, where each process writes a copy of its own and the last one stays.
bool wait_for_lock(File& lock, const std::string& archive) try {
  if (lock.try_lock()) return true;
  log::info("waiting for another process to decompress {}", archive);
  while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  return true;
} catch (const Error&) {
  return false;
}

/// Removes the copies of other versions of an archive, and what killed processes have left of any.
void remove_other_copies(const fs::path& copy, const std::string& prefix, bool has_lock) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code ignored;
  for (const auto& entry : list_folder(copy.parent_path())) {
    if (!entry.path().filename().native().starts_with(prefix) || entry.path() == copy) continue;
    if (has_lock || entry.last_write_time(ignored) < long_ago) fs::remove(entry, ignored);
  }
}

/// The copy has its name only once it is whole and on the disk.
void write_plain_copy(const File& file, Decompressor* decompress, const fs::path& copy) {
  const std::string archive = file.path().string();
  std::random_device entropy;
  const fs::path partial = fmt::format("{}.{:08x}{}", copy.string(), entropy(), AtomicFile::kSuffix);
  try {
    File plain = File::create(partial, copy);
    ProgressBar bar(file.size(), 0, ProgressUnit::kBytes);
    std::int64_t done = 0;
    std::string start;
    const auto take = [&](std::string_view bytes, std::int64_t read) {
      start += bytes.substr(0, kTarBlock - start.size());
      if (std::ssize(start) == kTarBlock && !is_tar_header(start)) {
        throw InputError(archive + " is compressed, but holds no tar.",
                         "Give the folder or the archive of the data set.");
      }
      plain.write(bytes);
      bar.advance(read - std::exchange(done, read), "decompressing");
    };
    if (!decompress(file, take)) refuse_archive(archive, "is cut short or damaged");
    plain.sync();
    rename_file(partial, copy);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

}  // namespace

std::string decompressed(const std::string& archive, const std::optional<fs::path>& cache) {
  constexpr const char* kChooseFolder = "Set data.index_folder to a folder with room for it, or unpack it yourself.";
  const File file = File::open_to_read(archive);
  const std::string_view program = compressor_of(file.read_start(kTarBlock));
  if (program.empty()) return archive;
  const std::optional<fs::path> above = cache ? cache : user_cache_folder();
  if (!above) throw InputError(archive + " is compressed, and there is no cache for a plain copy.", kChooseFolder);

  std::error_code ignored;
  const fs::path folder = fs::absolute(*above / "decompressed", ignored);
  const std::string name = fmt::format("{:016x}", hash_text(0, fs::canonical(archive, ignored).string()));
  const fs::path copy = folder / fmt::format("{}-{:016x}.tar", name, version_of(file));
  if (path_exists(copy)) return copy.string();
  Decompressor* const decompress = decompressor_for(archive, program);
  try {
    make_folder(folder);
    File lock = File::open_to_append(folder / (name + ".lock"));
    const bool has_lock = wait_for_lock(lock, archive);
    if (path_exists(copy)) return copy.string();
    remove_other_copies(copy, name + "-", has_lock);
    log::info("decompressing {} once, into {}", archive, copy.string());
    write_plain_copy(file, decompress, copy);
    return copy.string();
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("cannot decompress {}: {}", archive, error.cause()), kChooseFolder);
  }
}

}  // namespace keel::data
