// Python's pickle format, protocols 2 to 5, read as data. Nothing is imported or called: a call stays a record of what
// it would have called. Keel has its own reader because LibTorch's refuses the Python objects in real checkpoints.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace keel::io {

inline constexpr std::int64_t kMaxPickleBytes = std::int64_t{64} * 1024 * 1024;
inline constexpr std::int64_t kMaxPickleValues = 2'000'000;
inline constexpr std::int64_t kMaxPickleSteps = 8'000'000;

/// Values can be shared and can hold themselves, so whoever walks them must bound both depth and work.
struct PickleValue {
  enum class Kind : std::uint8_t {
    kNone,
    kBool,     ///< `integer`
    kInteger,  ///< `integer`
    kReal,     ///< `real`
    kText,     ///< `text`
    kBytes,    ///< `text`; also an integer past 64 bits
    kTuple,    ///< `items`
    kList,     ///< `items`; also a set
    kDict,     ///< `entries`; also an OrderedDict
    kGlobal,   ///< A class or a function. `text` is "module.name"
    kObject,   ///< The result of calling `callee` with the tuple `arguments`, and whatever was put into it
    kStored,   ///< Something kept outside the pickle. `arguments` is its persistent id
  };

  Kind kind = Kind::kNone;
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<const PickleValue*> items;
  std::vector<std::pair<const PickleValue*, const PickleValue*>> entries;
  const PickleValue* callee = nullptr;
  const PickleValue* arguments = nullptr;
  /// An object's attributes, if it was given any.
  const PickleValue* state = nullptr;

  [[nodiscard]] bool is_text(std::string_view word) const { return kind == Kind::kText && text == word; }
  /// A dict, or an object that was filled like one.
  [[nodiscard]] bool is_dict() const { return kind == Kind::kDict || !entries.empty(); }
  /// The "module.name" that made an object, or empty.
  [[nodiscard]] std::string_view made_by() const;
  /// The entry under that text, or null.
  [[nodiscard]] const PickleValue* find(std::string_view key) const;
};

class Pickle {
 public:
  /// Reads one pickle off the front of `bytes`. Throws Malformed.
  explicit Pickle(std::string_view& bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const PickleValue& root() const { return *root_; }
  /// All values, in the order in which they were made.
  [[nodiscard]] const std::deque<PickleValue>& values() const { return values_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace keel::io
