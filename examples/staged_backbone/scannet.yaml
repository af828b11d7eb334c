# The quick start's recipe, with the backbone of main.cpp.
base: quickstart
model:
  arch: scannet
  width: 32
  depths: [1, 2]
