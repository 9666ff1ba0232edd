# Selects, among the boxes of a pretrained open-vocabulary detector, those that explain the tags.
_target_: lcl_torch.localizers.proposals.ProposalLocalizer
model:
  _target_: lcl_torch.features.proposals.ProposalSettings
  name: google/owlvit-base-patch32  # an OWL-ViT on huggingface.co
  weights: null  # a folder with its files; null downloads them; random is for timing
  size: 768  # the side of its square input, in pixels
prompts: ${prompts}
candidates: 128  # the most object-like proposals of each image
min_score: 0.1  # an instance's least chance of being right; each tag keeps its best in any case
K: 8  # latent categories of each class, shown in the report
