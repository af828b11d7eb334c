#include "io/pth/pickle.h"

#include <spdlog/fmt/fmt.h>

#include <bit>
#include <charconv>

#include "io/byte_cursor.h"
#include "io/pth/opcodes.h"

namespace keel::io {
namespace {

/// The stack machine that a pickle is a program for.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, std::deque<PickleValue>& values) : in_(bytes, "its pickle"), values_(values) {}

  const PickleValue* run() {
    while (true) {
      spend(1);
      const auto code = static_cast<Opcode>(in_.number(1));
      if (code == Opcode::kStop) return pop();
      if (!make_atom(code) && !make_container(code) && !make_object(code) && !arrange(code)) {
        throw Malformed(fmt::format("its pickle has the instruction 0x{:02x}, which torch.save does not write",
                                    static_cast<int>(code)));
      }
    }
  }

  [[nodiscard]] std::size_t bytes_left() const { return in_.rest().size(); }

 private:
  using Kind = PickleValue::Kind;
  using Values = std::vector<const PickleValue*>;

  // Each of these four answers false to an instruction that is not its own.

  bool make_atom(Opcode code) {
    using enum Opcode;
    switch (code) {
      case kNone:
        push(Kind::kNone);
        break;
      case kNewTrue:
        push(Kind::kBool).integer = 1;
        break;
      case kNewFalse:
        push(Kind::kBool);
        break;
      case kBinInt1:
        push(Kind::kInteger).integer = static_cast<std::int64_t>(in_.number(1));
        break;
      case kBinInt2:
        push(Kind::kInteger).integer = static_cast<std::int64_t>(in_.number(2));
        break;
      case kBinInt:
        push_signed(in_.take(4));
        break;
      case kLong1:
        push_signed(counted(1));
        break;
      case kLong4:
        push_signed(counted(4));
        break;
      case kInt:
        push_decimal(in_.line());
        break;
      case kBinFloat:
        push(Kind::kReal).real = std::bit_cast<double>(__builtin_bswap64(in_.number(8)));
        break;
      case kShortBinString:
      case kShortBinUnicode:
        push(Kind::kText).text = counted(1);
        break;
      case kBinString:
      case kBinUnicode:
        push(Kind::kText).text = counted(4);
        break;
      case kBinUnicode8:
        push(Kind::kText).text = counted(8);
        break;
      case kShortBinBytes:
        push(Kind::kBytes).text = counted(1);
        break;
      case kBinBytes:
        push(Kind::kBytes).text = counted(4);
        break;
      case kBinBytes8:
      case kByteArray8:
        push(Kind::kBytes).text = counted(8);
        break;
      default:
        return false;
    }
    return true;
  }

  bool make_container(Opcode code) {
    using enum Opcode;
    switch (code) {
      case kEmptyTuple:
        push(Kind::kTuple);
        break;
      case kTuple1:
        push_items(Kind::kTuple, pop_last(1));
        break;
      case kTuple2:
        push_items(Kind::kTuple, pop_last(2));
        break;
      case kTuple3:
        push_items(Kind::kTuple, pop_last(3));
        break;
      case kTuple:
        push_items(Kind::kTuple, pop_marked());
        break;
      case kEmptyList:
      case kEmptySet:
        push(Kind::kList);
        break;
      case kFrozenSet:
        push_items(Kind::kList, pop_marked());
        break;
      case kAppend:
        append(pop_last(1));
        break;
      case kAppends:
      case kAddItems:
        append(pop_marked());
        break;
      case kEmptyDict:
        push(Kind::kDict);
        break;
      case kSetItem:
        set_entries(pop_last(2));
        break;
      case kSetItems:
        set_entries(pop_marked());
        break;
      default:
        return false;
    }
    return true;
  }

  bool make_object(Opcode code) {
    using enum Opcode;
    switch (code) {
      case kGlobal: {
        const std::string_view module = in_.line();
        push_global(module, in_.line());
        break;
      }
      case kStackGlobal: {
        const Values names = pop_last(2);
        push_global(names[0]->text, names[1]->text);
        break;
      }
      case kReduce:
      case kNewObj:
        push_call(pop_last(2));
        break;
      case kNewObjEx:
        push_call(pop_last(3));
        break;
      case kObj:
        push_old_instance(pop_marked());
        break;
      case kBuild: {
        const PickleValue* state = pop();
        top()->state = state;
        break;
      }
      case kBinPersId: {
        const PickleValue* id = pop();
        push(Kind::kStored).arguments = id;
        break;
      }
      default:
        return false;
    }
    return true;
  }

  bool arrange(Opcode code) {
    using enum Opcode;
    switch (code) {
      case kProto:
        if (in_.number(1) > 5) throw Malformed("its pickle has a protocol later than 5");
        break;
      case kFrame:
        in_.take(8);
        break;
      case kMark:
        marks_.push_back(stack_.size());
        break;
      case kPop:
        pop();
        break;
      case kPopMark:
        pop_marked();
        break;
      case kDup:
        stack_.push_back(top());
        break;
      case kBinPut:
        remember(in_.number(1));
        break;
      case kLongBinPut:
        remember(in_.number(4));
        break;
      case kMemoize:
        remember(memo_.size());
        break;
      case kBinGet:
        recall(in_.number(1));
        break;
      case kLongBinGet:
        recall(in_.number(4));
        break;
      default:
        return false;
    }
    return true;
  }

  [[noreturn]] static void refuse() { throw Malformed("its pickle's instructions do not fit together"); }

  void spend(std::size_t steps) {
    steps_ += static_cast<std::int64_t>(steps);
    if (steps_ > kMaxPickleSteps || std::ssize(values_) > kMaxPickleValues) {
      throw Malformed(fmt::format("its pickle passes the limit of {} values or {} instructions",
                                  with_commas(kMaxPickleValues), with_commas(kMaxPickleSteps)));
    }
  }

  std::string_view counted(std::size_t length_bytes) { return in_.take(in_.number(length_bytes)); }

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

  const PickleValue* pop() { return pop_last(1).front(); }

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
    push(Kind::kInteger).integer = static_cast<std::int64_t>(ByteCursor(wide, {}).number(8));
  }

  /// Python 2 writes its 64-bit integers so.
  void push_decimal(std::string_view digits) {
    const std::string text(digits);
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, push(Kind::kInteger).integer);
    if (error != std::errc() || stop != end) refuse();
  }

  void push_items(Kind kind, Values items) { push(kind).items = std::move(items); }

  /// Cut, since one long text from the memo could be copied a million times.
  void push_global(std::string_view module, std::string_view name) {
    constexpr std::size_t kLongest = 64;
    push(Kind::kGlobal).text = fmt::format("{}.{}", module.substr(0, kLongest), name.substr(0, kLongest));
  }

  void push_call(const Values& call) {
    if (call[1]->kind != Kind::kTuple) refuse();
    const bool is_ordered_dict = call[0]->kind == Kind::kGlobal && call[0]->text == "collections.OrderedDict";
    PickleValue& object = push(is_ordered_dict ? Kind::kDict : Kind::kObject);
    object.callee = call[0];
    object.arguments = call[1];
    if (!is_ordered_dict || call[1]->items.empty()) return;
    // Python 2 passes the entries as a list of pairs.
    spend(call[1]->items.front()->items.size());
    for (const PickleValue* pair : call[1]->items.front()->items) set_entries(pair->items);
  }

  void push_old_instance(const Values& call) {
    if (call.empty()) refuse();
    push_items(Kind::kTuple, {call.begin() + 1, call.end()});
    push_call({call.front(), pop()});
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

  /// Python counts its memo's places up, so a place is never past the number of instructions.
  void remember(std::uint64_t place) {
    if (std::cmp_greater(place, steps_)) refuse();
    if (place >= memo_.size()) memo_.resize(place + 1);
    memo_[place] = top();
  }

  void recall(std::uint64_t place) {
    if (place >= memo_.size() || memo_[place] == nullptr) refuse();
    stack_.push_back(memo_[place]);
  }

  ByteCursor in_;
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

Pickle::Pickle(std::string_view bytes) {
  Unpickler machine(bytes, values_);
  root_ = machine.run();
  length_ = bytes.size() - machine.bytes_left();
}

}  // namespace keel::io
