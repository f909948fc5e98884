description: The first stage of the bundled cot-adavit, from random weights. About an hour on one core.
model:
  architecture: cot_adavit
  config:
    image_size: 48
    grayscale: true
    flip_averaging: true
    ir_depths: [1, 2, 3]
    ir_widths: [16, 64, 128]
    hidden_size: 128
    num_hidden_layers: 3
    num_attention_heads: 2
    intermediate_size: 256
data:
  all_faces: true
  non_faces: 0.02
augment:
  flip: 0.5
  rotate_degrees: 15
  zoom: 0.15
  shift: 0.06
  light: 0.3
  blur: 0.04
  occlude: 0.05
distill:
  teachers: [bundled]
  weight: 0.6
  temperature: 1.8 # about cancels a teacher's calibration, which sharpens it beyond the votes
  feature_pairs: [[2, 2], [2, 3], [3, 3]]
  unlabeled:
    dataset: "" # --set distill.unlabeled.dataset=data/fairface
    ratio: 0.125
    max_faces: 24000
keep: last
muon: true
training:
  max_steps: 1600
  per_device_train_batch_size: 144
  learning_rate: 4e-3
  weight_decay: 0.05
  lr_scheduler_type: linear
  warmup_steps: 50
  dataloader_drop_last: true
