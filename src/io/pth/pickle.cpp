#include "io/pth/pickle.h"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <bit>
#include <charconv>

#include "io/stored_tensor.h"

namespace keel::io {
namespace {

/// The stack machine that a pickle is a program for.
class Unpickler {
 public:
  Unpickler(std::string_view& bytes, std::deque<PickleValue>& values) : rest_(bytes), values_(values) {}

  const PickleValue* run();

 private:
  using Kind = PickleValue::Kind;
  using Values = std::vector<const PickleValue*>;

  /// As `Instruction::pops`: all values above the latest mark.
  static constexpr int kMarked = -1;

  struct Instruction {
    unsigned char code = 0;
    void (Unpickler::*load)() = nullptr;
    /// The width of the unsigned number that follows the code. For a string, that number is its length.
    int operand_bytes = 0;
    /// How many values it takes off the stack.
    int pops = 0;
    /// What `load_container` and `load_string` make.
    Kind kind = Kind::kNone;
  };

  /// Every instruction that torch.save writes. The comments are the names in Python's pickletools.
  static constexpr std::array<Instruction, 256> instructions_by_code() {
    using enum PickleValue::Kind;
    const auto known = std::to_array<Instruction>({
        {0x80, &Unpickler::load_protocol, 1},                   // PROTO
        {0x95, &Unpickler::load_nothing, 8},                    // FRAME
        {'.', &Unpickler::load_nothing, 0, 1},                  // STOP
        {'N', &Unpickler::load_container, 0, 0, kNone},         // NONE
        {0x89, &Unpickler::load_container, 0, 0, kBool},        // NEWFALSE
        {0x88, &Unpickler::load_true},                          // NEWTRUE
        {'K', &Unpickler::load_unsigned, 1},                    // BININT1
        {'M', &Unpickler::load_unsigned, 2},                    // BININT2
        {'J', &Unpickler::load_int32, 4},                       // BININT
        {0x8a, &Unpickler::load_long, 1},                       // LONG1
        {0x8b, &Unpickler::load_long, 4},                       // LONG4
        {'I', &Unpickler::load_decimal},                        // INT
        {'G', &Unpickler::load_float, 8},                       // BINFLOAT
        {'U', &Unpickler::load_string, 1, 0, kText},            // SHORT_BINSTRING
        {'T', &Unpickler::load_string, 4, 0, kText},            // BINSTRING
        {0x8c, &Unpickler::load_string, 1, 0, kText},           // SHORT_BINUNICODE
        {'X', &Unpickler::load_string, 4, 0, kText},            // BINUNICODE
        {0x8d, &Unpickler::load_string, 8, 0, kText},           // BINUNICODE8
        {'C', &Unpickler::load_string, 1, 0, kBytes},           // SHORT_BINBYTES
        {'B', &Unpickler::load_string, 4, 0, kBytes},           // BINBYTES
        {0x8e, &Unpickler::load_string, 8, 0, kBytes},          // BINBYTES8
        {0x96, &Unpickler::load_string, 8, 0, kBytes},          // BYTEARRAY8
        {')', &Unpickler::load_container, 0, 0, kTuple},        // EMPTY_TUPLE
        {0x85, &Unpickler::load_container, 0, 1, kTuple},       // TUPLE1
        {0x86, &Unpickler::load_container, 0, 2, kTuple},       // TUPLE2
        {0x87, &Unpickler::load_container, 0, 3, kTuple},       // TUPLE3
        {'t', &Unpickler::load_container, 0, kMarked, kTuple},  // TUPLE
        {']', &Unpickler::load_container, 0, 0, kList},         // EMPTY_LIST
        {0x8f, &Unpickler::load_container, 0, 0, kList},        // EMPTY_SET
        {0x91, &Unpickler::load_container, 0, kMarked, kList},  // FROZENSET
        {'}', &Unpickler::load_container, 0, 0, kDict},         // EMPTY_DICT
        {'a', &Unpickler::load_append, 0, 1},                   // APPEND
        {'e', &Unpickler::load_append, 0, kMarked},             // APPENDS
        {0x90, &Unpickler::load_append, 0, kMarked},            // ADDITEMS
        {'s', &Unpickler::load_set_items, 0, 2},                // SETITEM
        {'u', &Unpickler::load_set_items, 0, kMarked},          // SETITEMS
        {'c', &Unpickler::load_global},                         // GLOBAL
        {0x93, &Unpickler::load_stack_global, 0, 2},            // STACK_GLOBAL
        {'R', &Unpickler::load_call, 0, 2},                     // REDUCE
        {0x81, &Unpickler::load_call, 0, 2},                    // NEWOBJ
        {0x92, &Unpickler::load_call, 0, 3},                    // NEWOBJ_EX
        {'o', &Unpickler::load_instance, 0, kMarked},           // OBJ
        {'b', &Unpickler::load_build, 0, 1},                    // BUILD
        {'Q', &Unpickler::load_persistent_id, 0, 1},            // BINPERSID
        {'(', &Unpickler::load_mark},                           // MARK
        {'0', &Unpickler::load_nothing, 0, 1},                  // POP
        {'1', &Unpickler::load_nothing, 0, kMarked},            // POP_MARK
        {'2', &Unpickler::load_dup},                            // DUP
        {'q', &Unpickler::load_put, 1},                         // BINPUT
        {'r', &Unpickler::load_put, 4},                         // LONG_BINPUT
        {0x94, &Unpickler::load_memoize},                       // MEMOIZE
        {'h', &Unpickler::load_get, 1},                         // BINGET
        {'j', &Unpickler::load_get, 4},                         // LONG_BINGET
    });
    std::array<Instruction, 256> by_code{};
    for (const Instruction& instruction : known) by_code.at(instruction.code) = instruction;
    return by_code;
  }

  void load_nothing() {}
  void load_container() { push(kind_).items = std::move(popped_); }
  void load_string() { push(kind_).text = take(operand_); }
  void load_true() { push(Kind::kBool).integer = 1; }
  void load_unsigned() { push(Kind::kInteger).integer = static_cast<std::int64_t>(operand_); }
  void load_int32() { push(Kind::kInteger).integer = static_cast<std::int32_t>(operand_); }
  void load_float() { push(Kind::kReal).real = std::bit_cast<double>(__builtin_bswap64(operand_)); }
  void load_set_items() { set_entries(popped_); }
  void load_stack_global() { push_global(popped_[0]->text, popped_[1]->text); }
  void load_call() { push_call(popped_[0], popped_[1]); }
  void load_build() { top()->state = popped_[0]; }
  void load_persistent_id() { push(Kind::kStored).arguments = popped_[0]; }
  void load_mark() { marks_.push_back(stack_.size()); }
  void load_dup() { stack_.push_back(top()); }
  void load_put() { remember(operand_); }
  void load_memoize() { remember(memo_.size()); }

  void load_protocol() {
    if (operand_ > 5) throw Malformed("its pickle has a protocol later than 5");
  }

  void load_get() {
    if (operand_ >= memo_.size() || memo_[operand_] == nullptr) refuse();
    stack_.push_back(memo_[operand_]);
  }

  /// Two's complement, least significant byte first.
  void load_long() {
    std::string bytes(take(operand_));
    if (bytes.size() > 8) {
      push(Kind::kBytes).text = std::move(bytes);
      return;
    }
    bytes.resize(8, !bytes.empty() && static_cast<unsigned char>(bytes.back()) >= 0x80 ? '\xff' : '\0');
    push(Kind::kInteger).integer = static_cast<std::int64_t>(unsigned_of(bytes));
  }

  /// Python 2 writes its 64-bit integers in decimal.
  void load_decimal() {
    const std::string text(take_line());
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, push(Kind::kInteger).integer);
    if (error != std::errc() || stop != end) refuse();
  }

  void load_global() {
    const std::string_view module = take_line();
    push_global(module, take_line());
  }

  /// An instance of one of Python 2's old-style classes.
  void load_instance() {
    if (popped_.empty()) refuse();
    push(Kind::kTuple).items.assign(popped_.begin() + 1, popped_.end());
    push_call(popped_[0], pop_last(1).front());
  }

  void load_append() {
    PickleValue& list = *top();
    if (list.kind != Kind::kList && list.kind != Kind::kObject) refuse();
    list.items.insert(list.items.end(), popped_.begin(), popped_.end());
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
  // What the current instruction works on.
  Kind kind_ = Kind::kNone;
  std::uint64_t operand_ = 0;
  Values popped_;
};

const PickleValue* Unpickler::run() {
  static constexpr auto kByCode = instructions_by_code();
  while (true) {
    spend(1);
    const std::uint64_t code = unsigned_of(take(1));
    const Instruction& instruction = kByCode.at(code);
    if (instruction.load == nullptr) {
      throw Malformed(fmt::format("its pickle has the instruction 0x{:02x}, which torch.save does not write", code));
    }
    kind_ = instruction.kind;
    operand_ = unsigned_of(take(instruction.operand_bytes));
    popped_ = instruction.pops == kMarked ? pop_marked() : pop_last(instruction.pops);
    if (code == '.') return popped_.front();
    (this->*instruction.load)();
  }
}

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
