description: The bundled smile-transformer, a reduced Smile Transformer 
  distilled on FERPlus and unlabeled FairFace. About two hours on one core.
model:
  architecture: smile_transformer
  config:
    image_size: 48
    grayscale: true
    flip_averaging: true
    embed_dim: 40
    depths:
    - 2
    - 3
    - 3
    - 1
    num_heads:
    - 2
    - 4
    - 4
    - 8
    window_size: 6
    mlp_ratio: 3.0
    drop_path_rate: 0.0
    grad_cam_stage: 2
pretraining:
  recipe: smile-transformer-first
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
quality:
  model: face-quality-quick
keep: last
muon: true
training:
  max_steps: 3030
  per_device_train_batch_size: 160
  learning_rate: 0.0025
  weight_decay: 0.05
  lr_scheduler_type: linear
  lr_scheduler_kwargs:
  warmup_steps: 30
  dataloader_drop_last: true
