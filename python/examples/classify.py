"""python classify.py WEIGHTS IMAGE: the likeliest class of an image."""

import sys

import torch

import keel_torch

weights, image = sys.argv[1:]
model = keel_torch.load(weights)
with torch.no_grad():
    probabilities = model(model.preprocessing(image)[None])[0].softmax(0)
print(model.class_names[probabilities.argmax()], probabilities.max().item())
