description: The bundled cot-adavit, a reduced CoT_AdaptiveViT distilled on 
  FERPlus and unlabeled FairFace. About two hours on one core.
model:
  architecture: cot_adavit
  config:
    image_size: 48
    grayscale: true
    flip_averaging: true
    ir_depths:
    - 1
    - 2
    - 3
    ir_widths:
    - 16
    - 64
    - 128
    hidden_size: 128
    num_hidden_layers: 3
    num_attention_heads: 2
    intermediate_size: 256
pretraining:
  recipe: cot-adavit-first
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
  max_steps: 1105
  per_device_train_batch_size: 160
  learning_rate: 0.0025
  weight_decay: 0.05
  lr_scheduler_type: linear
  warmup_steps: 30
  dataloader_drop_last: true
