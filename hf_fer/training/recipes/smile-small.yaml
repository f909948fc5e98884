description: Smile Transformer at 112 px from ImageNet weights, with its quality loss, on FERPlus. About 40 minutes on one core with bf16.
model:
  architecture: smile_transformer
  weights:
    backbone: timm/swin_tiny_patch4_window7_224.ms_in1k
  config:
    image_size: 112
data:
  all_faces: true
augment:
  flip: 0.5
  rotate_degrees: 15
  zoom: 0.15
  shift: 0.08
quality:
  model: face-quality-small
keep: last
training:
  num_train_epochs: 3
  per_device_train_batch_size: 64
  learning_rate: 3e-4
  weight_decay: 0.05
  warmup_steps: 0.1
  eval_strategy: "no" # scoring the validation split takes as long as 16 steps
study:
  variants:
    Swin-T: { quality: null, model.config.cbam_stages: [] }
    CBAM: { quality: null }
    Quality loss: { model.config.cbam_stages: [] }
    CBAM and quality loss: {}
