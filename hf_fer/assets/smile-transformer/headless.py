"""Base classes that turn a classifier into the class for `AutoModel` or `AutoBackbone`.

The module names stay the same, so all three classes load the same checkpoint.
"""

from typing import Any

from torch import Tensor
from transformers.backbone_utils import BackboneConfigMixin, BackboneMixin
from transformers.modeling_outputs import BackboneOutput, BaseModelOutputWithPooling
from transformers.utils import can_return_tuple

from .base import FerPreTrainedModel


class HeadlessModel(FerPreTrainedModel):
    """Removes `classifier`, unless `encode` uses it."""

    _keys_to_ignore_on_load_unexpected = (r"^classifier\.",)

    def post_init(self) -> None:
        if not self.encodes_with_classifier:
            del self.classifier
        super().post_init()


class FerFeatureExtractor(HeadlessModel):
    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
    ) -> BaseModelOutputWithPooling:
        """Return `last_hidden_state`, and as `pooler_output` the classifier's input (B, C)."""
        encoding = self.run_encoder(pixel_values, output_attentions)
        state = encoding.last_hidden_state
        return BaseModelOutputWithPooling(
            last_hidden_state=encoding.hidden_states[-1] if state is None else state,
            pooler_output=encoding.pooled,
            hidden_states=self.select_hidden_states(encoding, output_hidden_states),
            attentions=encoding.attentions,
        )


class FerBackbone(BackboneMixin, HeadlessModel):
    """The stages are the hidden states. `config.out_features` or `config.out_indices` selects them."""

    def _init_transformers_backbone(self) -> None:
        self.stage_names = self.config.stage_names
        self.num_features = list(self.config.stage_channels.values())
        self._resolve_stages()

    def _resolve_stages(self) -> Any:
        # Resolved on use, because a stored default would go stale when a setting adds or removes a stage.
        selection = BackboneConfigMixin()
        selection.stage_names = self.stage_names
        selection.set_output_features_output_indices(self.config.out_features, self.config.out_indices)
        return selection

    out_features = BackboneMixin.out_features.getter(lambda self: self._resolve_stages().out_features)
    out_indices = BackboneMixin.out_indices.getter(lambda self: self._resolve_stages().out_indices)

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
    ) -> BackboneOutput:
        """Return the `feature_maps` (B, C, H, W) of the selected stages."""
        encoding = self.run_encoder(pixel_values, output_attentions)
        return BackboneOutput(
            feature_maps=tuple(encoding.hidden_states[index] for index in self.out_indices),
            hidden_states=self.select_hidden_states(encoding, output_hidden_states),
            attentions=encoding.attentions,
        )
