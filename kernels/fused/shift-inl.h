// Where Q-shift and a convolution find a token's neighbours.

/// A head of more than 64 channels is the whole row, or reaches beyond it.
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

/// The set of the places in the token's 3 x 3 window that lie within the grid.
KEEL_INLINE unsigned taps_inside(const fused::Call& call, int token) {
  constexpr unsigned kAll = 0b111'111'111, kTop = 0b111, kBottom = kTop << 6, kLeft = 0b001'001'001,
                     kRight = kLeft << 2;
  const int column = token % call.columns;
  return kAll & ~((token < call.columns ? kTop : 0) | (token + call.columns >= call.tokens ? kBottom : 0) |
                  (column == 0 ? kLeft : 0) | (column + 1 == call.columns ? kRight : 0));
}

/// How many rows away that place of the window lies.
KEEL_INLINE int rows_to_tap(const fused::Call& call, int tap) {
  return (((tap / 3) - 1) * call.columns) + (tap % 3) - 1;
}
