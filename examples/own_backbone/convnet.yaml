# The quick start's recipe, with the backbone of main.cpp.
base: quickstart
model:
  arch: convnet
  width: 32
  depth: 2
