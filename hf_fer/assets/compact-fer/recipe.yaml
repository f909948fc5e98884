description: The bundled model. It trains a wide network as the second opinion 
  of a small one.
model:
  architecture: compact_fer
  config:
    widths:
    - 32
    - 64
    - 192
    - 256
    depths:
    - 1
    - 3
    - 4
    - 3
    second_below: 0.8
pretraining:
  recipe: compact-fer-wide-annealed
data:
  all_faces: true
  non_faces: 0.03
augment:
  rotate_degrees: 25.0
  zoom: 0.25
  stretch: 0.1
  shift: 0.11
  warp: 0.012
  light: 0.5
  blur: 0.1
  noise: 0.07
  jpeg: 0.1
  occlude: 0.25
  splice: 0.4
distill:
  teachers:
  - compact-fer-small
  - compact-fer-wide-annealed
  weight: 0.6
  temperature: 1.8
first_opinion: compact-fer-first
keep: last
favour_rare_classes: 0.1
muon: true
training:
  num_train_epochs: 100
  per_device_train_batch_size: 512
  learning_rate: 0.005
  weight_decay: 0.03
  warmup_steps: 60
  lr_scheduler_type: linear
