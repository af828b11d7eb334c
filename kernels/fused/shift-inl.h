// Where Q-shift finds a channel's neighbour.

/// A head of more than 64 channels is the whole row.
KEEL_INLINE int quarter_of(const fused::Call& call, int channel) {
  if (call.head_size <= 64) return (channel >> (call.head_size == 32 ? 3 : 4)) & 3;
  const int half = call.head_size / 2;
  return channel < half ? static_cast<int>(2 * channel >= half) : 2 + static_cast<int>(2 * (channel - half) >= half);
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
