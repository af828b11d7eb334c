#include "data/sources/index/index_cache.h"

#include <sys/stat.h>

#include <random>
#include <thread>

#include "core/log.h"
#include "core/text.h"
#include "core/zip.h"

namespace keel::data {
namespace {

constexpr std::uint64_t kIndexVersion = 4;

/// Writes an index file or reads one, so that both directions follow one description of it. Reading throws InputError
/// if the file is damaged, and takes no more memory than the file's size suggests.
class IndexFile {
 public:
  IndexFile(File file, bool writes) : file_(std::move(file)), writes_(writes), size_(file_.size()) {}

  /// Returns false if the file that is read is of another version or other inputs, or is stale.
  bool transfer(const std::vector<std::string>& inputs, Dependencies& dependencies, std::vector<Index>& indices) {
    expect(constant(std::string("keel-index")));
    if (!constant(kIndexVersion) || !constant(inputs)) return false;
    field(dependencies.paths);
    field(dependencies.stamps);
    if (!writes_ && !std::ranges::equal(dependencies.paths, dependencies.stamps, {}, FileStamp::of)) return false;
    auto count = static_cast<std::uint8_t>(indices.size());
    field(count);
    indices.resize(count);
    for (Index& index : indices) index.visit_fields([&](auto&... fields) { (field(fields), ...); });
    expect(constant(std::uint32_t{crc_}) && (writes_ || at_ == size_));
    return true;
  }

 private:
  /// Writes the value, or says whether the file has it.
  bool constant(const auto& value) {
    auto stored = value;
    field(stored);
    return stored == value;
  }

  void field(std::integral auto& number) { bytes(&number, sizeof(number)); }

  template <class Array>
    requires std::has_unique_object_representations_v<typename Array::value_type>
  void field(Array& items) {
    std::uint64_t count = items.size();
    field(count);
    expect(writes_ || count <= (size_ - at_) / sizeof(items[0]));
    items.resize(count);
    bytes(items.data(), count * sizeof(items[0]));
  }

  void field(std::vector<std::string>& texts) {
    std::string joined;
    for (const std::string& text : texts) joined += text + '\0';
    field(joined);
    if (writes_) return;
    texts = split(joined, '\0');
    texts.pop_back();
  }

  void bytes(void* data, std::size_t count) {
    const std::span span(static_cast<char*>(data), count);
    expect(writes_ || std::ssize(span) <= size_ - at_);
    writes_ ? file_.write({span.data(), count}) : file_.read_at(at_, span);
    at_ += std::ssize(span);
    crc_ = extend_crc(crc_, {span.data(), count});
  }

  void expect(bool holds) const {
    if (!holds) throw InputError(file_.path().string() + " is damaged.", "Remove it.");
  }

  File file_;
  bool writes_;
  std::int64_t size_;
  std::int64_t at_ = 0;
  std::uint32_t crc_ = 0;
};

/// Each writer has a file of its own until it is whole, so ranks that start at once need no lock. The checksum stands
/// in for a sync.
void write_indices(const fs::path& file, const std::vector<std::string>& inputs, Dependencies& dependencies,
                   std::vector<Index>& indices) {
  const std::string ending = ".index" + std::string(AtomicFile::kSuffix);
  std::error_code ignored;
  make_folder(file.parent_path());
  for (const auto& entry : list_folder(file.parent_path())) {  // left by processes that were killed as they wrote
    const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
    const bool is_partial = entry.path().native().ends_with(ending);
    if (is_partial && entry.last_write_time(ignored) < long_ago) fs::remove(entry, ignored);
  }
  std::random_device entropy;
  const auto partial = fs::path(file).replace_extension(fmt::format("{:08x}{:08x}{}", entropy(), entropy(), ending));
  try {
    IndexFile(File::create(partial, file), true).transfer(inputs, dependencies, indices);
    rename_file(partial, file);
  } catch (const Error&) {
    fs::remove(partial, ignored);
    throw;
  }
}

}  // namespace

FileStamp FileStamp::of(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  const auto nanoseconds = [](const timespec& time) {  // unsigned, since a file may claim any year
    return static_cast<std::int64_t>((static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec);
  };
  return {nanoseconds(status.st_mtim), nanoseconds(status.st_ctim), status.st_size, status.st_ino};
}

void Dependencies::add(const std::string& path) {
  using namespace std::chrono_literals;
  paths.push_back(path);
  const std::chrono::nanoseconds changed(stamps.emplace_back(FileStamp::of(path)).changed_ns);
  // Stamps come from a clock that ticks every 10 ms at worst, but some file systems keep whole or even seconds.
  const std::chrono::nanoseconds tick = changed % 1s == 0ns ? 2020ms : 20ms;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  if (changed > now - tick && changed < now + tick) std::this_thread::sleep_for(changed + tick - now);
}

void Dependencies::count(std::int64_t more) {
  constexpr std::int64_t kEntriesPerLook = 1024;
  constexpr double kSecondsPerLine = 10;
  entries += more;
  if (entries % kEntriesPerLook >= more || since_logged.seconds() < kSecondsPerLine) return;
  since_logged = {};
  log::info("listing {}: {} so far", place, count_of(entries, "entry", "entries"));
}

std::vector<Index> IndexCache::get(const fs::path& place, std::vector<std::string> inputs,
                                   const std::function<std::vector<Index>(Dependencies&)>& build) const {
  Dependencies dependencies{place.string()};
  if (!folder) return build(dependencies);
  std::error_code ignored;
  inputs.insert(inputs.begin(), {fs::absolute(place, ignored).string(), place.string()});
  std::uint64_t name = 0;
  for (const std::string& input : inputs) name = hash_text(name, input);
  const fs::path file = *folder / fmt::format("{:016x}.index", name);

  const bool was_kept = path_exists(file);
  try {
    if (was_kept && !renews) {
      Dependencies stored;
      std::vector<Index> indices;
      if (IndexFile(File::open_to_read(file), false).transfer(inputs, stored, indices)) return indices;
      log::info("{} has changed since it was indexed: listing it again", place.string());
    }
  } catch (const InputError& error) {
    log::info("listing {} again: {}", place.string(), error.cause());
  }
  std::vector<Index> indices = build(dependencies);
  if (dependencies.entries < fewest_entries && !was_kept) return indices;
  try {
    write_indices(file, inputs, dependencies, indices);
    log::info("kept the index of {} in {}", place.string(), file.string());
  } catch (const Error& error) {
    log::warn("{} So each start lists {} again; set data.index_folder to a folder that can be written.", error.cause(),
              place.string());
  }
  return indices;
}

Index IndexCache::get_one(const fs::path& place, const std::vector<std::string>& inputs,
                          const std::function<Index(Dependencies&)>& build) const {
  const auto build_one = [&](Dependencies& dependencies) {
    std::vector<Index> indices;
    indices.push_back(build(dependencies));
    return indices;
  };
  return std::move(get(place, inputs, build_one).at(0));
}

}  // namespace keel::data
