#include "io/pth/pickle.h"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <bit>
#include <charconv>

#include "io/stored_tensor.h"

namespace keel::io {
namespace {

enum class Action : std::uint8_t {
  kUnknown,
  kStop,
  kProtocol,
  kNothing,
  kCollect,
  kTrue,
  kUnsigned,
  kInt32,
  kLong,
  kDecimal,
  kFloat,
  kString,
  kAppend,
  kSetItems,
  kNamedGlobal,
  kStackGlobal,
  kCall,
  kInstance,
  kBuild,
  kPersistentId,
  kMark,
  kDup,
  kPut,
  kMemoize,
  kGet,
};

/// As `Instruction::pops`: all values above the latest mark.
constexpr int kMarked = -1;

struct Instruction {
  unsigned char code = 0;
  Action action = Action::kUnknown;
  /// The width of the unsigned number that follows the code. For a string, that number is its length.
  int operand_bytes = 0;
  /// How many values it takes off the stack.
  int pops = 0;
  /// What kCollect and kString make.
  PickleValue::Kind kind = PickleValue::Kind::kNone;
};

/// Every instruction that torch.save writes, indexed by its code. The comments are the names in Python's pickletools.
constexpr auto kInstructions = [] {
  using enum Action;
  using enum PickleValue::Kind;
  const auto known = std::to_array<Instruction>({
      {0x80, kProtocol, 1},                 // PROTO
      {0x95, kNothing, 8},                  // FRAME
      {'.', kStop, 0, 1},                   // STOP
      {'N', kCollect, 0, 0, kNone},         // NONE
      {0x89, kCollect, 0, 0, kBool},        // NEWFALSE
      {0x88, kTrue},                        // NEWTRUE
      {'K', kUnsigned, 1},                  // BININT1
      {'M', kUnsigned, 2},                  // BININT2
      {'J', kInt32, 4},                     // BININT
      {0x8a, kLong, 1},                     // LONG1
      {0x8b, kLong, 4},                     // LONG4
      {'I', kDecimal},                      // INT
      {'G', kFloat, 8},                     // BINFLOAT
      {'U', kString, 1, 0, kText},          // SHORT_BINSTRING
      {'T', kString, 4, 0, kText},          // BINSTRING
      {0x8c, kString, 1, 0, kText},         // SHORT_BINUNICODE
      {'X', kString, 4, 0, kText},          // BINUNICODE
      {0x8d, kString, 8, 0, kText},         // BINUNICODE8
      {'C', kString, 1, 0, kBytes},         // SHORT_BINBYTES
      {'B', kString, 4, 0, kBytes},         // BINBYTES
      {0x8e, kString, 8, 0, kBytes},        // BINBYTES8
      {0x96, kString, 8, 0, kBytes},        // BYTEARRAY8
      {')', kCollect, 0, 0, kTuple},        // EMPTY_TUPLE
      {0x85, kCollect, 0, 1, kTuple},       // TUPLE1
      {0x86, kCollect, 0, 2, kTuple},       // TUPLE2
      {0x87, kCollect, 0, 3, kTuple},       // TUPLE3
      {'t', kCollect, 0, kMarked, kTuple},  // TUPLE
      {']', kCollect, 0, 0, kList},         // EMPTY_LIST
      {0x8f, kCollect, 0, 0, kList},        // EMPTY_SET
      {0x91, kCollect, 0, kMarked, kList},  // FROZENSET
      {'}', kCollect, 0, 0, kDict},         // EMPTY_DICT
      {'a', kAppend, 0, 1},                 // APPEND
      {'e', kAppend, 0, kMarked},           // APPENDS
      {0x90, kAppend, 0, kMarked},          // ADDITEMS
      {'s', kSetItems, 0, 2},               // SETITEM
      {'u', kSetItems, 0, kMarked},         // SETITEMS
      {'c', kNamedGlobal},                  // GLOBAL
      {0x93, kStackGlobal, 0, 2},           // STACK_GLOBAL
      {'R', kCall, 0, 2},                   // REDUCE
      {0x81, kCall, 0, 2},                  // NEWOBJ
      {0x92, kCall, 0, 3},                  // NEWOBJ_EX
      {'o', kInstance, 0, kMarked},         // OBJ
      {'b', kBuild, 0, 1},                  // BUILD
      {'Q', kPersistentId, 0, 1},           // BINPERSID
      {'(', kMark},                         // MARK
      {'0', kNothing, 0, 1},                // POP
      {'1', kNothing, 0, kMarked},          // POP_MARK
      {'2', kDup},                          // DUP
      {'q', kPut, 1},                       // BINPUT
      {'r', kPut, 4},                       // LONG_BINPUT
      {0x94, kMemoize},                     // MEMOIZE
      {'h', kGet, 1},                       // BINGET
      {'j', kGet, 4},                       // LONG_BINGET
  });
  std::array<Instruction, 256> by_code{};
  for (const Instruction& instruction : known) by_code.at(instruction.code) = instruction;
  return by_code;
}();

/// The stack machine that a pickle is a program for.
class Unpickler {
 public:
  Unpickler(std::string_view& bytes, std::deque<PickleValue>& values) : rest_(bytes), values_(values) {}

  const PickleValue* run() {
    while (true) {
      spend(1);
      const std::uint64_t code = unsigned_of(take(1));
      const Instruction& instruction = kInstructions.at(code);
      if (instruction.action == Action::kUnknown) {
        throw Malformed(fmt::format("its pickle has the instruction 0x{:02x}, which torch.save does not write", code));
      }
      const std::uint64_t operand = unsigned_of(take(instruction.operand_bytes));
      Values popped = instruction.pops == kMarked ? pop_marked() : pop_last(instruction.pops);
      if (instruction.action == Action::kStop) return popped.front();
      execute(instruction, operand, std::move(popped));
    }
  }

 private:
  using Kind = PickleValue::Kind;
  using Values = std::vector<const PickleValue*>;

  void execute(const Instruction& instruction, std::uint64_t operand, Values popped) {
    using enum Action;
    switch (instruction.action) {
      case kProtocol:
        if (operand > 5) throw Malformed("its pickle has a protocol later than 5");
        return;
      case kCollect:
        push(instruction.kind).items = std::move(popped);
        return;
      case kTrue:
        push(Kind::kBool).integer = 1;
        return;
      case kUnsigned:
        push(Kind::kInteger).integer = static_cast<std::int64_t>(operand);
        return;
      case kInt32:
        push(Kind::kInteger).integer = static_cast<std::int32_t>(operand);
        return;
      case kLong:
        return push_signed(take(operand));
      case kDecimal:
        return push_decimal(take_line());
      case kFloat:
        push(Kind::kReal).real = std::bit_cast<double>(__builtin_bswap64(operand));
        return;
      case kString:
        push(instruction.kind).text = take(operand);
        return;
      case kAppend:
        return append(popped);
      case kSetItems:
        return set_entries(popped);
      case kNamedGlobal: {
        const std::string_view module = take_line();
        return push_global(module, take_line());
      }
      case kStackGlobal:
        return push_global(popped[0]->text, popped[1]->text);
      case kCall:
        return push_call(popped[0], popped[1]);
      case kInstance:
        if (popped.empty()) refuse();
        push(Kind::kTuple).items.assign(popped.begin() + 1, popped.end());
        return push_call(popped[0], pop_last(1).front());
      case kBuild:
        top()->state = popped[0];
        return;
      case kPersistentId:
        push(Kind::kStored).arguments = popped[0];
        return;
      case kMark:
        return marks_.push_back(stack_.size());
      case kDup:
        return stack_.push_back(top());
      case kPut:
        return remember(operand);
      case kMemoize:
        return remember(memo_.size());
      case kGet:
        if (operand >= memo_.size() || memo_[operand] == nullptr) refuse();
        return stack_.push_back(memo_[operand]);
      default:
        return;
    }
  }

  [[noreturn]] static void refuse() { throw Malformed("its pickle's instructions do not fit together"); }

  void spend(std::size_t steps) {
    steps_ += static_cast<std::int64_t>(steps);
    if (steps_ > kMaxPickleSteps || std::ssize(values_) > kMaxPickleValues) {
      throw Malformed(fmt::format("its pickle passes the limit of {} values or {} instructions",
                                  with_commas(kMaxPickleValues), with_commas(kMaxPickleSteps)));
    }
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) throw Malformed("its pickle is cut short");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::string_view take_line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  PickleValue& push(Kind kind) {
    stack_.push_back(&values_.emplace_back());
    values_.back().kind = kind;
    return values_.back();
  }

  void need(std::size_t count) const {
    if (stack_.size() < (marks_.empty() ? 0 : marks_.back()) + count) refuse();
  }

  [[nodiscard]] PickleValue* top() const {
    need(1);
    return stack_.back();
  }

  Values pop_last(std::size_t count) {
    need(count);
    Values last(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return last;
  }

  Values pop_marked() {
    if (marks_.empty()) refuse();
    Values marked = pop_last(stack_.size() - marks_.back());
    marks_.pop_back();
    return marked;
  }

  /// Two's complement, least significant byte first.
  void push_signed(std::string_view bytes) {
    if (bytes.size() > 8) {
      push(Kind::kBytes).text = bytes;
      return;
    }
    std::string wide(bytes);
    wide.resize(8, !bytes.empty() && static_cast<unsigned char>(bytes.back()) >= 0x80 ? '\xff' : '\0');
    push(Kind::kInteger).integer = static_cast<std::int64_t>(unsigned_of(wide));
  }

  /// Python 2 writes its 64-bit integers in decimal.
  void push_decimal(std::string_view digits) {
    const std::string text(digits);
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, push(Kind::kInteger).integer);
    if (error != std::errc() || stop != end) refuse();
  }

  /// The names are cut short, since one long text from the memo could be copied a million times.
  void push_global(std::string_view module, std::string_view name) {
    constexpr std::size_t kLongest = 64;
    push(Kind::kGlobal).text = fmt::format("{}.{}", module.substr(0, kLongest), name.substr(0, kLongest));
  }

  void push_call(const PickleValue* callee, const PickleValue* arguments) {
    if (arguments->kind != Kind::kTuple) refuse();
    const bool is_ordered_dict = callee->kind == Kind::kGlobal && callee->text == "collections.OrderedDict";
    PickleValue& object = push(is_ordered_dict ? Kind::kDict : Kind::kObject);
    object.callee = callee;
    object.arguments = arguments;
    if (!is_ordered_dict || arguments->items.empty()) return;
    // Python 2 passes the entries as a list of pairs.
    spend(arguments->items.front()->items.size());
    for (const PickleValue* pair : arguments->items.front()->items) set_entries(pair->items);
  }

  void append(const Values& items) {
    PickleValue& list = *top();
    if (list.kind != Kind::kList && list.kind != Kind::kObject) refuse();
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void set_entries(const Values& pairs) {
    PickleValue& dict = *top();
    if ((dict.kind != Kind::kDict && dict.kind != Kind::kObject) || pairs.size() % 2 != 0) refuse();
    spend(pairs.size() / 2);
    for (std::size_t i = 0; i < pairs.size(); i += 2) dict.entries.emplace_back(pairs[i], pairs[i + 1]);
  }

  /// Python numbers the memo's entries in order, so an index is never past the number of instructions.
  void remember(std::uint64_t index) {
    if (std::cmp_greater(index, steps_)) refuse();
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = top();
  }

  std::string_view& rest_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<PickleValue*> memo_;
  std::int64_t steps_ = 0;
};

}  // namespace

std::string_view PickleValue::made_by() const {
  return callee != nullptr && callee->kind == Kind::kGlobal ? std::string_view(callee->text) : std::string_view();
}

const PickleValue* PickleValue::find(std::string_view key) const {
  for (std::size_t i = entries.size(); i-- > 0;) {  // as in Python, the last wins
    if (entries[i].first->is_text(key)) return entries[i].second;
  }
  return nullptr;
}

Pickle::Pickle(std::string_view& bytes) : root_(Unpickler(bytes, values_).run()) {}

}  // namespace keel::io
