extends: cot-adavit-small
description: For `hf-fer study`. The CoT and adaptive K ablation with a tiny model, in minutes on two cores.
model:
  config:
    image_size: 48
    ir_depths: [1, 1, 1]
    ir_widths: [16, 32, 64]
    hidden_size: 64
    num_hidden_layers: 4
    num_attention_heads: 2
    intermediate_size: 128
training:
  num_train_epochs: 1
  per_device_train_batch_size: 64
  learning_rate: 2e-3
  eval_strategy: "no"
  save_steps: 0.5
study:
  repeats: 2
