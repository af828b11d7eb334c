// How the maths walks through a row: `for (const auto at : channels(row))`, or the same for each of `heads(row)`.
// On a GPU the threads of a warp share these loops, so sums are taken between them, never inside one over channels.

/// A pack of channels in a row.
template <class Row>
struct Place {
  using Token = typename Row::Operator::Token;
  using Parameter = typename Row::Operator::Parameter;

  KEEL_INLINE Pack operator[](Token token) const { return row.read(row.call.values[token], token, channel); }
  KEEL_INLINE Pack operator[](Parameter parameter) const { return load_pack(row.call.parameters[parameter] + channel); }
  [[nodiscard]] KEEL_INLINE Pack grad(Token token) const { return row.read(row.call.grads[token], token, channel); }

  /// Q-shift, and for a gradient its transpose.
  [[nodiscard]] KEEL_INLINE Pack shifted(Token token) const { return row.gather(row.call.values[token], channel, 0); }
  [[nodiscard]] KEEL_INLINE Pack unshifted_grad(Token token) const {
    return row.gather(row.call.grads[token], channel, 1);
  }

  KEEL_INLINE void set(Token token, const Pack& x) const { row.write(row.call.values[token], token, channel, x); }
  KEEL_INLINE void set_grad(Token token, const Pack& x) const { row.write(row.call.grads[token], token, channel, x); }
  KEEL_INLINE void add_grad(Parameter parameter, const Pack& x) const {
    float* sum = row.sums + ((parameter * row.call.width) + channel);
    store_pack(sum, load_pack(sum) + x);
  }

  const Row& row;
  int channel;
};

/// This thread's packs of a row or a head of `size` channels.
template <class Row>
struct Span {
  struct Iterator {
    KEEL_INLINE Place<Row> operator*() const {
      // The last pack of a pointwise operator may reach back over channels that are done.
      const int last = row.call.width - Pack::kSize;
      return {row, Row::Operator::kIsPointwise && channel > last ? last : channel};
    }
    KEEL_INLINE void operator++() { channel += kStride; }
    KEEL_INLINE bool operator!=(int end) const { return channel < end; }

    const Row& row;
    int channel;
  };

  [[nodiscard]] KEEL_INLINE Iterator begin() const { return {row, first}; }
  [[nodiscard]] KEEL_INLINE int end() const { return limit; }

  /// Over all the channels, of what each thread has added up.
  [[nodiscard]] KEEL_INLINE float sum(const Pack& x) const { return sum_over(x, size); }
  [[nodiscard]] KEEL_INLINE float mean(const Pack& x) const { return sum(x) * (1.0F / static_cast<float>(size)); }

  const Row& row;
  int first, limit, size;
};

template <class Row>
KEEL_INLINE Span<Row> channels(const Row& row) {
  return {row, row.own_channel(), row.call.width, row.call.width};
}

/// Where a stride is longer than a head, several heads are visited at once, each by its own threads.
template <class Row>
struct Heads {
  [[nodiscard]] KEEL_INLINE int step() const { return row.call.head_size > kStride ? row.call.head_size : kStride; }
  [[nodiscard]] KEEL_INLINE Heads begin() const { return *this; }
  [[nodiscard]] KEEL_INLINE int end() const { return row.call.width; }
  KEEL_INLINE bool operator!=(int end) const { return start < end; }
  KEEL_INLINE void operator++() { start += step(); }
  KEEL_INLINE Span<Row> operator*() const {
    return {row, start + row.own_channel(), start + step() < end() ? start + step() : end(), row.call.head_size};
  }

  const Row& row;
  int start;
};

template <class Row>
KEEL_INLINE Heads<Row> heads(const Row& row) {
  return {row, 0};
}

template <class Row>
KEEL_INLINE bool has(const Row& row, typename Row::Operator::Token token) {
  return (row.call.present >> token & 1U) != 0;
}

template <class Row>
KEEL_INLINE bool has(const Row& row, typename Row::Operator::Parameter parameter) {
  return row.call.parameters[parameter] != nullptr;
}

/// Drop path's factor for the row's image.
template <class Row>
KEEL_INLINE float scale_of(const Row& row) {
  return row.call.scales == nullptr ? 1.0F : row.number(row.call.scales + (row.index / row.call.tokens));
}

/// How many rows away the neighbour lies from which a quarter of each head comes; 0 if it is outside the grid.
/// Quarters 0 and 1 move along the scan's lines, 2 and 3 across them, and the even ones come from earlier in the scan.
KEEL_INLINE int neighbour(const fused::Call& call, int token, int quarter) {
  const bool earlier = (quarter % 2 == 0) != call.reversed;
  if ((quarter < 2) != call.by_column) {
    const int column = token % call.columns;
    return earlier ? -static_cast<int>(column > 0) : static_cast<int>(column + 1 < call.columns);
  }
  if (earlier) return token >= call.columns ? -call.columns : 0;
  return token + call.columns < call.tokens ? call.columns : 0;
}
