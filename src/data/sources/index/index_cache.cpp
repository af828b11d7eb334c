#include "data/sources/index/index_cache.h"

#include <chrono>
#include <random>
#include <span>
#include <type_traits>

#include "core/crc.h"
#include "core/log.h"
#include "core/random.h"
#include "core/text.h"

namespace keel::data {
namespace {

constexpr std::uint64_t kIndexVersion = 3;
constexpr std::string_view kIndexMagic = "keel-index";

template <class Item>
concept PlainBytes = std::has_unique_object_representations_v<Item> || std::is_same_v<Item, bool>;

class IndexWriter {
 public:
  explicit IndexWriter(File& file) : file_(file) {}

  void operator()(const PlainBytes auto& value) { write(&value, 1); }
  void operator()(const std::string& text) { write_array(text); }
  template <PlainBytes Item>
  void operator()(const std::vector<Item>& items) {
    write_array(items);
  }
  void operator()(const std::vector<std::string>& texts) {
    std::string joined;
    for (const std::string& text : texts) joined += text + '\0';
    write_array(joined);
  }
  void finish() { (*this)(std::uint32_t{crc_}); }

 private:
  void write_array(const auto& items) {
    const std::uint64_t count = items.size();
    write(&count, 1);
    write(items.data(), count);
  }

  template <class Item>
  void write(const Item* items, std::size_t count) {
    const std::string_view bytes(reinterpret_cast<const char*>(items), count * sizeof(Item));
    crc_ = extend_crc(crc_, bytes);
    file_.write(bytes);
  }

  File& file_;
  std::uint32_t crc_ = 0;
};

/// Throws InputError if the file is damaged, and takes no more memory than its size suggests.
class IndexReader {
 public:
  explicit IndexReader(const fs::path& path) : file_(File::open_to_read(path)), size_(file_.size()) {}

  void operator()(PlainBytes auto& value) { read(&value, 1); }
  void operator()(std::string& text) { read_array(text); }
  template <PlainBytes Item>
  void operator()(std::vector<Item>& items) {
    read_array(items);
  }
  void operator()(std::vector<std::string>& texts) {
    texts = split(next<std::string>(), '\0');
    texts.pop_back();
  }
  template <class Value>
  Value next() {
    Value value{};
    (*this)(value);
    return value;
  }
  void finish() {
    const std::uint32_t expected = crc_;
    expect(next<std::uint32_t>() == expected && at_ == size_);
  }
  void expect(bool holds) const {
    if (!holds) throw InputError(file_.path().string() + " is damaged.", "Remove it.");
  }

 private:
  void read_array(auto& items) {
    std::uint64_t count = 0;
    read(&count, 1);
    expect(count <= (size_ - at_) / sizeof(items[0]));
    items.resize(count);
    read(items.data(), count);
  }

  template <class Item>
  void read(Item* items, std::size_t count) {
    const std::span bytes(reinterpret_cast<char*>(items), count * sizeof(Item));
    expect(std::ssize(bytes) <= size_ - at_);
    file_.read_at(at_, bytes);
    at_ += std::ssize(bytes);
    crc_ = extend_crc(crc_, {bytes.data(), bytes.size()});
  }

  File file_;
  std::int64_t size_;
  std::int64_t at_ = 0;
  std::uint32_t crc_ = 0;
};

std::optional<std::vector<Index>> read_indices(const fs::path& file, const std::vector<std::string>& inputs) {
  IndexReader in(file);
  in.expect(in.next<std::string>() == kIndexMagic);
  if (in.next<std::uint64_t>() != kIndexVersion || in.next<std::vector<std::string>>() != inputs) return std::nullopt;
  const auto paths = in.next<std::vector<std::string>>();
  const auto stamps = in.next<std::vector<Stamp>>();
  if (!std::ranges::equal(paths, stamps, {}, Stamp::of)) return std::nullopt;
  std::vector<Index> indices;
  for (auto left = in.next<std::uint8_t>(); left > 0; --left) Index::fields(indices.emplace_back(), in);
  in.finish();
  return indices;
}

/// Of processes that were killed as they wrote.
void remove_stale_partial_files(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& entry : list_folder(folder)) {
    const bool is_partial = entry.path().native().ends_with(".index" + std::string(AtomicFile::kSuffix));
    if (is_partial && entry.last_write_time(ignored) < fs::file_time_type::clock::now() - std::chrono::hours(1)) {
      fs::remove(entry.path(), ignored);
    }
  }
}

void write_index_file(File out, const std::vector<std::string>& inputs, const Survey& survey,
                      const std::vector<Index>& indices) {
  IndexWriter write(out);
  write(std::string(kIndexMagic));
  write(kIndexVersion);
  write(inputs);
  write(survey.paths());
  write(survey.stamps());
  write(static_cast<std::uint8_t>(indices.size()));
  for (const Index& index : indices) Index::fields(index, write);
  write.finish();
}

/// Each writer has a file of its own until it is whole, so ranks that start at once need no lock. The checksum stands
/// in for a sync.
void write_indices(const fs::path& file, const std::vector<std::string>& inputs, const Survey& survey,
                   const std::vector<Index>& indices) {
  make_folder(file.parent_path());
  remove_stale_partial_files(file.parent_path());
  std::random_device entropy;
  const fs::path partial =
      fs::path(file).replace_extension(fmt::format("{:08x}{:08x}.index{}", entropy(), entropy(), AtomicFile::kSuffix));
  try {
    write_index_file(File::create(partial, file), inputs, survey, indices);
    rename_file(partial, file);
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

}  // namespace

std::vector<Index> IndexCache::get(const fs::path& place, const std::vector<std::string>& inputs,
                                   const Build& build) const {
  Survey survey(place.string());
  if (!folder) return build(survey);
  std::error_code ignored;
  std::vector<std::string> key{fs::absolute(place, ignored).string(), place.string()};
  key.insert(key.end(), inputs.begin(), inputs.end());
  std::uint64_t name = 0;
  for (const std::string& part : key) name = hash_text(name, part);
  const fs::path file = *folder / fmt::format("{:016x}.index", name);

  const bool was_kept = path_exists(file);
  try {
    if (was_kept && !renews) {
      if (auto indices = read_indices(file, key)) return *std::move(indices);
      log::info("{} has changed since it was indexed: listing it again", place.string());
    }
  } catch (const InputError& error) {
    log::info("listing {} again: {}", place.string(), error.cause());
  }
  std::vector<Index> indices = build(survey);
  if (survey.entries() < fewest_entries && !was_kept) return indices;
  try {
    write_indices(file, key, survey, indices);
    log::info("kept the index of {} in {}", place.string(), file.string());
  } catch (const Error& error) {
    log::warn("{} So each start lists {} again; set data.index_folder to a folder that can be written.", error.cause(),
              place.string());
  }
  return indices;
}

Index IndexCache::get_one(const fs::path& place, const std::vector<std::string>& inputs,
                          const std::function<Index(Survey& survey)>& build) const {
  const auto build_one = [&](Survey& survey) {
    std::vector<Index> indices(1);
    indices.front() = build(survey);
    return indices;
  };
  return std::move(get(place, inputs, build_one).at(0));
}

}  // namespace keel::data
