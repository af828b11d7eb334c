# Fine-tunes model.weights, which decide the architecture and the preprocessing:
#   keel train finetune model.weights=hf:facebook/dinov2-small data.root=FOLDER
model:
  needs_weights: true
  drop_path: 0  # weights that were trained without it need many updates to get used to it
augment:
  mixup: 0  # mixing pays off only in long runs
  cutmix: 0
optimizer:
  lr: 5.0e-5
  head_lr: 1.0e-3
  lr_reference_batch: null
  layer_decay: 0.75
  clip_norm: 1.0
schedule:
  warmup_epochs: 1
  min_lr: 1.0e-6
train:
  epochs: 10
  batch_size: 64
  ema_decay: null
  keep_checkpoints: 1  # a short run is soon made again, and a checkpoint is three times the size of its weights
