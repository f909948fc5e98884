description: The first stage of the bundled smile-transformer, from random weights. About an hour on one core.
model:
  architecture: smile_transformer
  config:
    image_size: 48
    grayscale: true
    flip_averaging: true
    embed_dim: 40
    depths: [2, 3, 3, 1]
    num_heads: [2, 4, 4, 8]
    window_size: 6
    mlp_ratio: 3.0
    drop_path_rate: 0.0
    grad_cam_stage: 2
quality:
  model: face-quality-quick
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
  feature_pairs: [[1, 2], [2, 3], [3, 3]]
  unlabeled:
    dataset: "" # --set distill.unlabeled.dataset=data/fairface
    ratio: 0.125
    max_faces: 24000
keep: last
muon: true
training:
  max_steps: 1791
  per_device_train_batch_size: 144
  learning_rate: 4e-3
  weight_decay: 0.05
  lr_scheduler_type: polynomial # linear, down to lr_end
  lr_scheduler_kwargs: {lr_end: 7.6e-4, power: 1}
  warmup_steps: 50
  dataloader_drop_last: true
