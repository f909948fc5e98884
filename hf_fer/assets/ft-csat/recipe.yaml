description: The bundled ft-csat, a reduced FT-CSAT distilled on FERPlus and 
  unlabeled FairFace. About three hours on one core.
model:
  architecture: ft_csat
  config:
    image_size: 48
    grayscale: true
    flip_averaging: true
    embed_dim: 40
    depths:
    - 1
    - 3
    - 3
    - 1
    num_heads:
    - 2
    - 4
    - 4
    - 8
    stripe_widths:
    - 2
    - 3
    - 3
    - 2
    mlp_ratio: 3.0
    drop_path_rate: 0.0
    grad_cam_stage: 2
pretraining:
  recipe: ft-csat-first
data:
  all_faces: true
  non_faces: 0.02
augment:
  rotate_degrees: 15.0
  zoom: 0.18
  shift: 0.08
  flip: 0.5
  light: 0.35
  blur: 0.04
  occlude: 0.1
  splice: 0.25
distill:
  teachers:
  - bundled
  weight: 0.7
  temperature: 1.8
  unlabeled:
    dataset: ''
    ratio: 0.2
    max_faces: 40000
keep: last
muon: true
training:
  max_steps: 4280
  per_device_train_batch_size: 160
  learning_rate: 0.0025
  weight_decay: 0.05
  lr_scheduler_type: linear
  warmup_steps: 30
  dataloader_drop_last: true
