extends: smile-pretraining
description: Smile Transformer as in its paper, pre-trained on RAF-DB, then with a new head and the dynamic weight loss.
pretraining:
  recipe: smile-pretraining
  dataset: "" # --set pretraining.dataset=data/rafdb
data:
  report: [test]
  balance: 1
quality:
  model: face-quality
study:
  variants:
    Swin-T: { quality: null, model.config.cbam_stages: [] }
    CBAM at stage 1: { quality: null, model.config.cbam_stages: [1] }
    CBAM at stage 2: { quality: null }
    CBAM at stage 3: { quality: null, model.config.cbam_stages: [3] }
    CBAM at stage 4: { quality: null, model.config.cbam_stages: [4] }
    Quality loss: { model.config.cbam_stages: [] }
    CBAM at stage 2 and quality loss: {}
