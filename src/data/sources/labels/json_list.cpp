#include "data/sources/labels/json_list.h"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <nlohmann/json.hpp>

#include "keel/error.h"

namespace keel::data {
namespace {

/// Returns false, which stops the parser, at all that is not part of such a list.
class JsonPairs final : public nlohmann::json::json_sax_t {
 public:
  explicit JsonPairs(const PairVisitor& visit) : visit_(visit) {}

  /// The number of the one that is being read.
  [[nodiscard]] std::int64_t entry() const { return entry_; }
  [[nodiscard]] bool is_json() const { return is_json_; }

  bool start_array(std::size_t /*elements*/) override {
    filled_ = 0;
    return ++depth_ <= 2;
  }
  bool end_array() override {
    if (--depth_ == 0) return true;
    if (filled_ != fields_.size()) return false;
    visit_(fields_[0], fields_[1], entry_++);
    return true;
  }
  bool string(std::string& value) override { return fill(value); }
  bool number_unsigned(std::uint64_t value) override { return filled_ == 1 && fill(std::to_string(value)); }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    is_json_ = false;
    return false;
  }

  bool null() override { return false; }
  bool boolean(bool /*value*/) override { return false; }
  bool number_integer(std::int64_t /*value*/) override { return false; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return false; }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*elements*/) override { return false; }
  bool key(std::string& /*value*/) override { return false; }
  bool end_object() override { return false; }

 private:
  bool fill(const std::string& value) {
    if (depth_ != 2 || filled_ == fields_.size() || value.empty() || value.find('\0') != std::string::npos) {
      return false;
    }
    fields_.at(filled_++) = value;
    return true;
  }

  const PairVisitor& visit_;
  std::array<std::string, 2> fields_;
  std::size_t filled_ = 0;
  int depth_ = 0;
  std::int64_t entry_ = 1;
  bool is_json_ = true;
};

}  // namespace

void read_json_list(std::istream& stream, const std::string& name, const PairVisitor& visit) {
  JsonPairs pairs(visit);
  if (nlohmann::json::sax_parse(stream, &pairs)) return;
  throw InputError(fmt::format("{}, entry {}: {}.", name, pairs.entry(),
                               pairs.is_json() ? "expected a path and a class" : "the JSON is damaged or cut short"),
                   R"(The file must be one array of pairs, as in [["cat/1.jpg", 0], ["dog/1.jpg", 1]].)");
}

}  // namespace keel::data
