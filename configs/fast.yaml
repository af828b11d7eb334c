# Put this on top of another preset, as in `keel train vrwkv7_small,fast`, and shorten train.epochs.
# docs/performance.md says on which small runs it was measured.
optimizer:
  name: muon
  nesterov: true
  momentum: 0.8
schedule:
  name: linear
train:
  progressive: true
  progressive_sides: [0.5, 0.75, 1, 1, 1]
