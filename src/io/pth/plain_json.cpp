#include "io/pth/plain_json.h"

#include "core/json.h"

namespace keel::io {
namespace {

class PlainCopier {
 public:
  [[nodiscard]] bool gave_up() const { return bytes_left_ < 0; }

  nlohmann::json copy(const PickleValue& value, int depth) {  // NOLINT(misc-no-recursion): kMaxJsonDepth bounds it
    using enum PickleValue::Kind;
    if (depth > kMaxJsonDepth) bytes_left_ = -1;
    if (!afford(value)) return nullptr;
    if (value.kind == kBool) return value.integer != 0;
    if (value.kind == kInteger) return value.integer;
    if (value.kind == kReal) return value.real;
    if (value.kind == kText) return value.text;
    if (value.kind == kList || value.kind == kTuple) {
      nlohmann::json list = nlohmann::json::array();
      for (const PickleValue* item : value.items) {
        if (gave_up()) break;
        list.push_back(copy(*item, depth + 1));
      }
      return list;
    }
    const PickleValue& dict = value.made_by().ends_with("Namespace") && value.state != nullptr ? *value.state : value;
    if (!dict.is_dict()) return nullptr;
    nlohmann::json object = nlohmann::json::object();
    for (const auto& [key, item] : dict.entries) {
      if (!afford(*key)) break;
      if (key->kind != kText && key->kind != kInteger) continue;
      object[key->kind == kText ? key->text : std::to_string(key->integer)] = copy(*item, depth + 1);
    }
    return object;
  }

 private:
  bool afford(const PickleValue& value) {
    constexpr std::int64_t kBytesPerValue = 24;
    bytes_left_ -= kBytesPerValue + (value.kind == PickleValue::Kind::kText ? std::ssize(value.text) : 0);
    return !gave_up();
  }

  std::int64_t bytes_left_ = std::int64_t{4} * 1024 * 1024;
};

}  // namespace

std::optional<std::string> to_plain_json(const PickleValue& value) {
  PlainCopier copier;
  const nlohmann::json json = copier.copy(value, 1);
  if (copier.gave_up()) return std::nullopt;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace keel::io
