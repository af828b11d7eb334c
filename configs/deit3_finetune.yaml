# DeiT-III's fine-tuning on ImageNet at a larger size. model.weights decide the architecture:
#   keel train deit3_finetune model.weights=runs/deit3_base data.root=FOLDER
# The size and the drop path are those for Base. Large takes model.drop_path=0.45.
# At model.image_size=384, Small takes 0, Base 0.15 and Large 0.4.
model:
  needs_weights: true
  image_size: 224
  drop_path: 0.2
  even_drop_path: true
data:
  crop_ratio: 1.0
augment:
  erase: 0
optimizer:
  lr: 1.0e-5
  lr_reference_batch: null
  weight_decay: 0.1
  clip_norm: null
schedule:
  warmup_epochs: 5
  warmup_lr: 1.0e-6
  min_lr: 1.0e-5
train:
  epochs: 20
  batch_size: 512
