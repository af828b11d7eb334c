// How the maths walks through a row on the CPU, where one thread has all its packs and reads each from memory.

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

  /// At that place of the 3 x 3 window, and zero outside the grid.
  [[nodiscard]] KEEL_INLINE Pack in_window(Token token, int tap) const {
    return row.read_tap(row.call.values[token], tap, channel);
  }
  [[nodiscard]] KEEL_INLINE Pack grad_in_window(Token token, int tap) const {
    return row.read_tap(row.call.grads[token], tap, channel);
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

/// The packs of a row or a head of `size` channels.
template <class Row>
struct Span {
  struct Iterator {
    KEEL_INLINE Place<Row> operator*() const {
      // The last pack of a pointwise operator may reach back over channels that are done.
      const int last = row.call.width - Pack::kSize;
      return {row, Row::Operator::kIsPointwise && channel > last ? last : channel};
    }
    KEEL_INLINE void operator++() { channel += Pack::kSize; }
    KEEL_INLINE bool operator!=(int end) const { return channel < end; }

    const Row& row;
    int channel;
  };

  [[nodiscard]] KEEL_INLINE Iterator begin() const { return {row, first}; }
  [[nodiscard]] KEEL_INLINE int end() const { return limit; }

  /// Over all the channels, of the sum of their packs.
  [[nodiscard]] KEEL_INLINE float sum(const Pack& x) const { return sum_of(x); }
  [[nodiscard]] KEEL_INLINE float mean(const Pack& x) const { return sum(x) * (1.0F / static_cast<float>(size)); }

  const Row& row;
  int first, limit, size;
};

template <class Row>
KEEL_INLINE Span<Row> channels(const Row& row) {
  return {row, 0, row.call.width, row.call.width};
}

template <class Row>
struct Heads {
  [[nodiscard]] KEEL_INLINE Heads begin() const { return *this; }
  [[nodiscard]] KEEL_INLINE int end() const { return row.call.width; }
  KEEL_INLINE bool operator!=(int end) const { return start < end; }
  KEEL_INLINE void operator++() { start += row.call.head_size; }
  KEEL_INLINE Span<Row> operator*() const { return {row, start, start + row.call.head_size, row.call.head_size}; }

  const Row& row;
  int start;
};

template <class Row>
KEEL_INLINE Heads<Row> heads(const Row& row) {
  return {row, 0};
}
