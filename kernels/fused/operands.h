// The operands of each fused operator. Its formula is with its maths, in the -inl.h files of this folder.
#pragma once

namespace keel::kernels::fused {

/// A set of an operator's tokens.
template <class... Tokens>
constexpr unsigned set_of(Tokens... tokens) {
  return (0U | ... | (1U << tokens));
}

/// Each operator lists its token tensors, inputs before outputs, and its parameters, and overrides some of these.
struct Defaults {
  /// The tokens that are fp32 in any precision: the residual stream, and a selective scan's result.
  static constexpr unsigned kWide = 0;
  /// The tokens that backward reads.
  static constexpr unsigned kSaved = 0;
  /// The tokens that may be absent.
  static constexpr unsigned kOptional = 0;
  /// The first output is the first input, and is not written. That input's later users then send their gradient
  /// through this operator, which adds it in passing.
  static constexpr bool kRepeatsInput = false;
  /// The first input's gradient is the first output's, and is not written.
  static constexpr bool kRepeatsGradient = false;
  /// The last two parameters are single numbers.
  static constexpr bool kHasScalars = false;
  /// Each channel is on its own, and there are no parameters.
  static constexpr bool kIsPointwise = false;
  /// It reads the neighbours of its first input.
  static constexpr bool kShifts = false;
  /// It reads the 3 x 3 window around each token: of its one input, and in backward of its one output's gradient.
  static constexpr bool kHasWindow = false;
  /// It takes sums over each head, or over the whole row.
  static constexpr bool kHasHeads = false, kSumsRows = false;
  /// It takes drop path's factors.
  static constexpr bool kDrops = false;
};

struct Norm : Defaults {
  enum Token : unsigned char { kX, kSame, kNormed, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kParameters };
  static constexpr const char* kName = "norm";
  static constexpr int kInputs = kSame;
  static constexpr unsigned kWide = set_of(kX, kSame), kSaved = set_of(kX);
  static constexpr bool kRepeatsInput = true, kSumsRows = true;
};

struct AddNorm : Defaults {
  enum Token : unsigned char { kX, kBranch, kSum, kNormed, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kParameters };
  static constexpr const char* kName = "add_norm";
  static constexpr int kInputs = kSum;
  static constexpr unsigned kWide = set_of(kX, kSum), kSaved = set_of(kSum);
  static constexpr bool kSumsRows = true, kDrops = true;
};

struct MixNorm : Defaults {
  enum Token : unsigned char { kX, kStem, kSum, kNormed, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kOfX, kOfStem, kParameters };
  static constexpr const char* kName = "mix_norm";
  static constexpr int kInputs = kSum;
  static constexpr unsigned kWide = set_of(kX, kStem, kSum), kSaved = set_of(kX, kStem);
  static constexpr bool kHasScalars = true, kSumsRows = true;
};

struct Residual : Defaults {
  enum Token : unsigned char { kX, kBranch, kGate, kSum, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kGamma, kParameters };
  static constexpr const char* kName = "residual";
  static constexpr int kInputs = kSum;
  static constexpr unsigned kWide = set_of(kX, kSum), kSaved = set_of(kBranch, kGate), kOptional = set_of(kGate);
  static constexpr bool kRepeatsGradient = true, kSumsRows = true, kDrops = true;
};

struct ShiftBlend : Defaults {
  enum Token : unsigned char { kX, kSame, kDelta, kBlend, kTokens };
  enum Parameter : unsigned char { kMix, kParameters };
  static constexpr const char* kName = "shift_blend";
  static constexpr int kInputs = kSame;
  static constexpr unsigned kSaved = set_of(kDelta);
  static constexpr bool kRepeatsInput = true, kShifts = true;
};

struct Blends : Defaults {
  static constexpr int kMost = 5;
  enum Token : unsigned char { kX, kDelta, kOffsets, kBlends = kOffsets + kMost, kTokens = kBlends + kMost };
  enum Parameter : unsigned char { kMixes, kParameters = kMixes + kMost };
  static constexpr const char* kName = "blends";
  static constexpr int kInputs = kBlends;
  static constexpr unsigned kSaved = (1U << kBlends) - (1U << kDelta), kOptional = set_of(kBlends - 1, kTokens - 1);
};

struct ShiftMixes : Defaults {
  enum Token : unsigned char { kX, kForKey, kForGate, kForValue, kTokens };
  enum Parameter : unsigned char { kKeyMix, kGateMix, kValueMix, kParameters };
  static constexpr const char* kName = "shift_mixes";
  static constexpr int kInputs = kForKey;
  static constexpr unsigned kSaved = set_of(kX), kOptional = set_of(kForValue);
  static constexpr bool kShifts = true;
};

struct Wkv7Operands : Defaults {
  // clang-format off
  enum Token : unsigned char {
    kRawR, kRawK, kRawV, kFirstV, kDecay, kAlpha, kMu, kRemoval, kNu, kPull,
    kR, kW, kK, kV, kA, kB, kBonus, kTokens
  };
  // clang-format on
  enum Parameter : unsigned char { kDecayBias, kAlphaBias, kMuBias, kNuBias, kPullBias, kU, kParameters };
  static constexpr const char* kName = "wkv7_operands";
  static constexpr int kInputs = kR;
  static constexpr unsigned kSaved = ((1U << kR) - 1) | set_of(kK, kV, kA, kB), kOptional = set_of(kFirstV, kPull);
  static constexpr bool kHasHeads = true;
};

struct Wkv7Output : Defaults {
  enum Token : unsigned char { kY, kBonus, kGate, kOut, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kParameters };
  static constexpr const char* kName = "wkv7_output";
  static constexpr int kInputs = kOut;
  static constexpr unsigned kSaved = set_of(kY, kBonus, kGate);
  static constexpr bool kHasHeads = true;
};

struct Wkv6Output : Defaults {
  enum Token : unsigned char { kY, kGate, kOut, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kKeyWeight, kKeyBias, kParameters };
  static constexpr const char* kName = "wkv6_output";
  static constexpr int kInputs = kOut;
  static constexpr unsigned kSaved = set_of(kY, kGate);
  static constexpr bool kHasHeads = true, kSumsRows = true;
};

struct Wkv4Output : Defaults {
  enum Token : unsigned char { kY, kGate, kOut, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kParameters };
  static constexpr const char* kName = "wkv4_output";
  static constexpr int kInputs = kOut;
  static constexpr unsigned kSaved = set_of(kY, kGate);
  static constexpr bool kSumsRows = true;
};

struct GatedNorm : Defaults {
  enum Token : unsigned char { kX, kGate, kY, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kParameters };
  static constexpr const char* kName = "gated_norm";
  static constexpr int kInputs = kY;
  static constexpr unsigned kWide = set_of(kX), kSaved = set_of(kX, kGate), kOptional = set_of(kGate);
  static constexpr bool kSumsRows = true;
};

/// The places of a 3 x 3 window, row by row.
inline constexpr int kTaps = 9;

struct DepthwiseConv : Defaults {
  enum Token : unsigned char { kX, kY, kTokens };
  enum Parameter : unsigned char { kWeights, kBias = kWeights + kTaps, kParameters };
  static constexpr const char* kName = "depthwise_conv";
  static constexpr int kInputs = kY;
  static constexpr unsigned kSaved = set_of(kX);
  static constexpr bool kHasWindow = true;
};

struct SquaredRelu : Defaults {
  enum Token : unsigned char { kX, kY, kTokens };
  enum Parameter : unsigned char { kWeight, kBias, kParameters };
  static constexpr const char* kName = "squared_relu";
  static constexpr int kInputs = kY;
  static constexpr unsigned kSaved = set_of(kX);
  static constexpr bool kSumsRows = true;
};

struct Swiglu : Defaults {
  enum Token : unsigned char { kGate, kValue, kY, kTokens };
  enum Parameter : unsigned char { kParameters };
  static constexpr const char* kName = "swiglu";
  static constexpr int kInputs = kY;
  static constexpr unsigned kSaved = set_of(kGate, kValue);
  static constexpr bool kIsPointwise = true;
};

struct Activation : Defaults {
  enum Token : unsigned char { kX, kY, kTokens };
  enum Parameter : unsigned char { kParameters };
  static constexpr int kInputs = kY;
  static constexpr bool kIsPointwise = true;
};

struct Tanh : Activation {
  static constexpr const char* kName = "tanh";
  static constexpr unsigned kSaved = set_of(kY);
};

struct Sigmoid : Activation {
  static constexpr const char* kName = "sigmoid";
  static constexpr unsigned kSaved = set_of(kY);
};

struct Silu : Activation {
  static constexpr const char* kName = "silu";
  static constexpr unsigned kSaved = set_of(kX);
};

struct Gelu : Activation {
  static constexpr const char* kName = "gelu";
  static constexpr unsigned kSaved = set_of(kX);
};

/// The sets of tokens that a pass moves, unless they are absent.
struct Traffic {
  unsigned values_read = 0, grads_read = 0, values_written = 0, grads_written = 0;
};

template <class Op, bool kBackward>
inline constexpr Traffic kTraffic = [] {
  constexpr unsigned kIn = (1U << Op::kInputs) - 1, kOut = (1U << Op::kTokens) - 1 - kIn;
  if (kBackward) {
    return Traffic{
        .values_read = Op::kSaved, .grads_read = kOut, .grads_written = Op::kRepeatsGradient ? kIn - 1 : kIn};
  }
  return Traffic{.values_read = kIn, .values_written = Op::kRepeatsInput ? kOut - set_of(Op::kInputs) : kOut};
}();

template <class... Operators>
struct List {};

/// An operator's number is its place here.
using All = List<Norm, AddNorm, MixNorm, Residual, ShiftBlend, Blends, ShiftMixes, Wkv7Operands, Wkv7Output, Wkv6Output,
                 Wkv4Output, GatedNorm, DepthwiseConv, SquaredRelu, Swiglu, Tanh, Sigmoid, Silu, Gelu>;

}  // namespace keel::kernels::fused
