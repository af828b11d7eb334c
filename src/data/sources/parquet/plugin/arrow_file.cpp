// ParquetFile through Apache Arrow. Arrow decodes the pages, and this file notes where their bytes came from.
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/util/compression.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/column_page.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <spdlog/fmt/fmt.h>

#include "core/bytes.h"
#include "data/sources/index/indexed_source.h"
#include "data/sources/parquet/parquet_file.h"

namespace keel::data {
namespace {

static_assert(PagePart::kPlain == arrow::Compression::UNCOMPRESSED && PagePart::kSnappy == arrow::Compression::SNAPPY);

void expect_intact(bool holds) {
  if (!holds) throw parquet::ParquetException("a column does not hold what the file says of it");
}

/// Arrow's own allocator would keep the pages that it has freed for the whole run.
parquet::ReaderProperties reader_properties() {
  parquet::ReaderProperties properties(arrow::system_memory_pool());
  properties.set_page_checksum_verification(true);
  return properties;
}

/// Reads a file from some place on, and keeps the bytes that were read last.
class NotingReader final : public arrow::io::RandomAccessFile {
 public:
  NotingReader(const File& file, std::int64_t at) : file_(file), size_(file.size()), at_(at) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  [[nodiscard]] bool closed() const override { return false; }
  [[nodiscard]] arrow::Result<std::int64_t> Tell() const override { return at_; }
  arrow::Result<std::int64_t> GetSize() override { return size_; }
  arrow::Status Seek(std::int64_t at) override {
    at_ = at;
    return arrow::Status::OK();
  }
  arrow::Result<std::string_view> Peek(std::int64_t most) override {
    peeked_ = file_.read(at_, available(most));
    return peeked_;
  }
  arrow::Result<std::int64_t> Read(std::int64_t most, void* into) override {
    const std::int64_t count = available(most);
    file_.read_at(at_, std::span(static_cast<char*>(into), count));
    at_ += count;
    return count;
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(std::int64_t most) override {
    last_.reset();
    ARROW_ASSIGN_OR_RAISE(last_, arrow::AllocateBuffer(available(most), arrow::system_memory_pool()));
    ARROW_RETURN_NOT_OK(Read(most, last_->mutable_data()));
    return last_;
  }

  [[nodiscard]] std::string_view last() const { return std::string_view(*last_); }
  [[nodiscard]] std::int64_t last_offset() const { return at_ - last_->size(); }

 private:
  [[nodiscard]] std::int64_t available(std::int64_t most) const {
    expect_intact(at_ >= 0 && at_ <= size_ && most >= 0);
    return std::min(most, size_ - at_);
  }

  const File& file_;
  std::int64_t size_, at_;
  std::string peeked_;
  std::shared_ptr<arrow::Buffer> last_;
};

struct ColumnPages {
  std::shared_ptr<NotingReader> input;
  arrow::Compression::type codec;
  std::unique_ptr<parquet::PageReader> pages;
};

/// Passes a column's pages on to Arrow's decoder, and tells where in the file the values that it gives are.
class LocatingPages final : public parquet::PageReader {
 public:
  explicit LocatingPages(ColumnPages column) : column_(std::move(column)) {}

  void set_max_page_header_size(std::uint32_t size) override { column_.pages->set_max_page_header_size(size); }

  std::shared_ptr<parquet::Page> NextPage() override {
    page_.reset();
    snappy_.reset();
    page_ = column_.pages->NextPage();
    if (!page_ || page_->type() != parquet::PageType::DICTIONARY_PAGE) return page_;
    // The decoder copies a dictionary's values, and so would lose their places. It gets their numbers in their stead.
    const auto& dictionary = static_cast<const parquet::DictionaryPage&>(*page_);
    std::string_view rest(*page_->buffer());
    std::string numbers;
    for (std::int32_t number = 0; number < dictionary.num_values(); ++number) {
      const std::int64_t bytes = little_endian(rest, 0, 4);
      expect_intact(4 + bytes <= std::ssize(rest));
      dictionary_.push_back(in_page(rest.substr(4, bytes)));
      rest.remove_prefix(4 + bytes);
      numbers += to_little_endian(4, 4) + to_little_endian(number, 4);
    }
    return std::make_shared<parquet::DictionaryPage>(arrow::Buffer::FromString(std::move(numbers)),
                                                     dictionary.num_values(), dictionary.encoding());
  }

  /// `value` is of the last page. Empty if the encoding has not kept it in one piece.
  std::optional<StoredImage> locate(std::string_view value) {
    const parquet::Encoding::type encoding = static_cast<const parquet::DataPage&>(*page_).encoding();
    if (encoding == parquet::Encoding::RLE_DICTIONARY || encoding == parquet::Encoding::PLAIN_DICTIONARY) {
      return dictionary_.at(little_endian(value, 0, 4));
    }
    const std::string_view page(*page_->buffer());
    const bool is_inside = std::less_equal()(page.data(), value.data()) &&
                           std::less_equal()(value.data() + value.size(), page.data() + page.size());
    return is_inside || value.empty() ? std::optional(in_page(value)) : std::nullopt;
  }

 private:
  StoredImage in_page(std::string_view value) {
    if (value.empty()) return {};
    const auto piece = [&](std::int64_t from, std::int64_t count) { return std::string(value.substr(from, count)); };
    const std::string_view page(*page_->buffer()), stored = column_.input->last();
    const std::uint32_t bytes = capped_size(std::ssize(value));
    std::int64_t levels = 0;  // a page of version 2 compresses only what follows them
    if (page_->type() == parquet::PageType::DATA_PAGE_V2) {
      const auto& second = static_cast<const parquet::DataPageV2&>(*page_);
      levels = std::int64_t{second.definition_levels_byte_length()} + second.repetition_levels_byte_length();
    }
    const std::int64_t begin = value.data() - page.data() - levels;
    PlaceInPage place{{begin, bytes, bytes}};
    if (page.data() != stored.data() && column_.codec == arrow::Compression::SNAPPY) {
      if (!snappy_) snappy_.emplace(stored.substr(levels));
      place = snappy_->locate(begin, bytes);
    } else if (page.data() != stored.data()) {
      place = {{0, capped_size(std::ssize(stored) - levels), bytes},
               {static_cast<std::uint32_t>(column_.codec), capped_size(begin), capped_size(std::ssize(page) - levels)}};
    }
    place.location.offset += column_.input->last_offset() + levels;
    return {place, digest_of(bytes, piece)};
  }

  ColumnPages column_;
  std::shared_ptr<parquet::Page> page_;
  std::optional<SnappyLocator> snappy_;
  std::vector<StoredImage> dictionary_;
};

/// Calls `visit(value, definition, repetition)` for each entry of the column, with a null value where it has none,
/// until that returns false. A value lives only for its call.
template <class Type>
void visit_entries(const parquet::ColumnDescriptor& column, std::unique_ptr<parquet::PageReader> pages, auto&& visit) {
  constexpr std::size_t kBatch = 256;
  const auto reader = std::static_pointer_cast<parquet::TypedColumnReader<Type>>(
      parquet::ColumnReader::Make(&column, std::move(pages), arrow::system_memory_pool()));
  std::array<std::int16_t, kBatch> definitions{}, repetitions{};
  std::array<typename Type::c_type, kBatch> values{};
  while (reader->HasNext()) {
    std::int64_t defined = 0, next = 0;
    const std::int64_t count =
        reader->ReadBatch(kBatch, definitions.data(), repetitions.data(), values.data(), &defined);
    for (std::int64_t i = 0; i < count; ++i) {
      const bool has_value = definitions[i] == column.max_definition_level();
      expect_intact(!has_value || next < defined);
      if (!visit(has_value ? &values[next++] : nullptr, definitions[i], repetitions[i])) return;
    }
  }
}

std::string text_of_value(const parquet::ByteArray& value) { return std::string(std::string_view(value)); }
std::string text_of_value(auto number) { return fmt::to_string(number); }

/// The definition level from which a row has a list, if only an empty one.
int level_of_list(const parquet::ColumnDescriptor& column) {
  int level = column.max_definition_level();
  for (const parquet::schema::Node* node = column.schema_node().get(); !node->is_repeated(); node = node->parent()) {
    level -= node->is_optional() ? 1 : 0;
  }
  return level - 1;
}

ParquetColumn described(const parquet::ColumnDescriptor& column) {
  using enum ParquetColumn::Type;
  ParquetColumn own{.name = column.path()->ToDotString(), .is_list = column.max_repetition_level() > 0};
  for (const std::string_view wrapper : {".list.element", ".list.item", ".bag.array", ".array"}) {
    const std::size_t at = own.name.find(wrapper);
    if (own.is_list && at != std::string::npos) own.name.erase(at, wrapper.size());
  }
  const parquet::LogicalType& meaning = *column.logical_type();
  if (column.max_repetition_level() > 1) return own;
  switch (column.physical_type()) {
    case parquet::Type::BYTE_ARRAY:
      own.type = meaning.is_none() ? kBytes : meaning.is_string() || meaning.is_enum() ? kText : kOther;
      break;
    case parquet::Type::INT32:
    case parquet::Type::INT64:
      own.type = meaning.is_none() || meaning.is_int() ? kInteger : kOther;
      break;
    case parquet::Type::BOOLEAN:
    case parquet::Type::FLOAT:
    case parquet::Type::DOUBLE:
      own.type = kOtherNumber;
      break;
    default:
      break;
  }
  return own;
}

class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(File file) : file_(std::move(file)) {
    path = file_.path().string();
    reporting_damage([&] {
      const auto input = std::make_shared<NotingReader>(file_, 0);
      metadata_ = parquet::ParquetFileReader::Open(input, reader_properties())->metadata();
      for (int i = 0; i < metadata_->num_columns(); ++i) columns.push_back(described(*metadata_->schema()->Column(i)));
      for (int i = 0; i < metadata_->num_row_groups(); ++i) row_groups.push_back(metadata_->RowGroup(i)->num_rows());
      if (const auto& notes = metadata_->key_value_metadata()) features = notes->Get("huggingface").ValueOr("");
    });
  }

  [[nodiscard]] std::vector<ParquetCell> cells(int row_group, int column, std::int64_t most) const override {
    std::vector<ParquetCell> rows;
    reporting_damage([&] {
      const parquet::ColumnDescriptor& about = *metadata_->schema()->Column(column);
      const int defined = columns[column].is_list ? level_of_list(about) : about.max_definition_level();
      const auto add = [&](const auto* value, int definition, int repetition) {
        if (repetition == 0 && std::ssize(rows) == most) return false;
        if (repetition == 0) rows.push_back(definition >= defined ? ParquetCell(std::in_place) : std::nullopt);
        expect_intact(!rows.empty());
        if (ParquetCell& cell = rows.back(); value != nullptr && cell) cell->push_back(text_of_value(*value));
        return true;
      };
      auto pages = pages_of(row_group, column).pages;
      switch (about.physical_type()) {
        case parquet::Type::BYTE_ARRAY:
          visit_entries<parquet::ByteArrayType>(about, std::move(pages), add);
          break;
        case parquet::Type::BOOLEAN:
          visit_entries<parquet::BooleanType>(about, std::move(pages), add);
          break;
        case parquet::Type::INT32:
          visit_entries<parquet::Int32Type>(about, std::move(pages), add);
          break;
        case parquet::Type::INT64:
          visit_entries<parquet::Int64Type>(about, std::move(pages), add);
          break;
        case parquet::Type::FLOAT:
          visit_entries<parquet::FloatType>(about, std::move(pages), add);
          break;
        case parquet::Type::DOUBLE:
          visit_entries<parquet::DoubleType>(about, std::move(pages), add);
          break;
        default:
          break;
      }
      expect_intact(std::ssize(rows) == std::min(most, row_groups[row_group]));
    });
    return rows;
  }

  [[nodiscard]] std::vector<StoredImage> images(int row_group, int column) const override {
    std::vector<StoredImage> rows;
    reporting_damage([&] {
      auto pages = std::make_unique<LocatingPages>(pages_of(row_group, column));
      const auto add = [&, &locator = *pages](const parquet::ByteArray* value, int /*definition*/, int /*repetition*/) {
        const auto image = value != nullptr ? locator.locate(std::string_view(*value)) : StoredImage();
        if (!image) {
          throw InputError(path + " stores each image as its difference from the one before (DELTA_BYTE_ARRAY).",
                           "Write it again with the encoding PLAIN, as pyarrow and Hugging Face's datasets do.");
        }
        rows.push_back(*image);
        return true;
      };
      visit_entries<parquet::ByteArrayType>(*metadata_->schema()->Column(column), std::move(pages), add);
      expect_intact(std::ssize(rows) == row_groups[row_group]);
    });
    return rows;
  }

 private:
  void reporting_damage(const std::function<void()>& read) const {
    try {
      read();
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      const std::string_view said = error.what();
      throw InputError(fmt::format("{} is cut short, damaged or no Parquet file: {}.", path,
                                   said.substr(0, std::min(said.find(". "), said.find('\n')))),
                       "Download or copy it again.");
    }
  }

  [[nodiscard]] ColumnPages pages_of(int row_group, int column) const {
    const auto chunk = metadata_->RowGroup(row_group)->ColumnChunk(column);
    std::int64_t start = chunk->data_page_offset();
    if (chunk->has_dictionary_page() && chunk->dictionary_page_offset() > 0) {
      start = std::min(start, chunk->dictionary_page_offset());
    }
    const auto input = std::make_shared<NotingReader>(file_, start);
    return {input, chunk->compression(),
            parquet::PageReader::Open(input, chunk->num_values(), chunk->compression(), reader_properties())};
  }

  File file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
};

}  // namespace

ParquetFile* keel_open_parquet(File* file) { return new ArrowFile(std::move(*file)); }

bool keel_decode_page(std::uint32_t codec, const std::string_view* stored, const std::span<char>* page) {
  const auto decoder = arrow::util::Codec::Create(static_cast<arrow::Compression::type>(codec));
  if (!decoder.ok()) return false;
  const auto made = (*decoder)->Decompress(std::ssize(*stored), reinterpret_cast<const std::uint8_t*>(stored->data()),
                                           std::ssize(*page), reinterpret_cast<std::uint8_t*>(page->data()));
  return made.ValueOr(-1) == std::ssize(*page);
}

}  // namespace keel::data
