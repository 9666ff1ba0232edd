# Shared parts, the strong variant: words from the backbone's tokens, and parts that move with the object.
_target_: lcl_torch.papers.shared_parts.PartsLocalizer
words:
  _target_: lcl_torch.papers.shared_parts.TokenWords
  count: 400  # in the k-means codebook
model:
  _target_: lcl_torch.papers.shared_parts.MovingParts
  background_parts: 32  # shared by all classes
  parts_per_class: 1
  alpha: 1.0  # Dirichlet prior of an image's mixing weights, over all its parts
  beta: 0.5  # Dirichlet prior of a part's words, for each word
  scatter: 0.002  # inverse-Wishart prior of a part's spread, where the image's side is 1
  sweeps: 12  # of Gibbs sampling in training
  inference_sweeps: 12  # for each image's boxes; the later half is averaged
  chains: 1  # all are averaged
  blocks: 4  # in a sweep; a block's words are drawn at once
  blur: 0.7  # of the averaged map, in patches
images_per_class: 100  # each class is learned from a sample of at most this many; all images get boxes
threshold: 0.45  # cut of a map, relative to its peak
halo: 0.5  # patches taken off each side of a box
noisy_matches: null  # doubt a tag with at most this many words in its class's parts, and train again without it
