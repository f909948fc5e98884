description: compact_fer from scratch on FERPlus, with no teachers. About an hour on one core.
model:
  architecture: compact_fer
data:
  all_faces: true
  non_faces: 0.04
augment:
  rotate_degrees: 25
  zoom: 0.3
  stretch: 0.15
  shift: 0.14
  light: 0.6
  blur: 0.15
  noise: 0.1
  jpeg: 0.15
  occlude: 0.35
training:
  num_train_epochs: 40
  per_device_train_batch_size: 128
  learning_rate: 3e-3
  weight_decay: 0.1
