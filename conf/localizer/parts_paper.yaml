# Shared parts as in the paper: MSER and SIFT words, and parts that have one place in all images.
_target_: lcl_torch.papers.shared_parts.PartsLocalizer
words:
  _target_: lcl_torch.papers.shared_parts.MserWords
  count: 300  # in the k-means codebook
  side: 128  # images are squeezed to a square of this many pixels
model:
  _target_: lcl_torch.papers.shared_parts.FixedParts
  parts_per_class: 6  # all classes share them all; a class's boxes come from this many leading ones
  alpha: 5.0  # Dirichlet prior of a class's mixing weights, over all parts
  beta: 0.1  # Dirichlet prior of a part's words, for each word
  scatter: 0.000366  # inverse-Wishart prior of a part's spread, where the image's side is 1: 6 / 128²
  sweeps: 200  # of Gibbs sampling
  chains: 1  # the one with the highest log joint is kept
  blocks: 8  # in a sweep; a block's words are drawn at once
  spread: 2.0  # an ellipse's radius, in standard deviations
  least_share: 0.3  # an ellipse counts if it has this share of the words of the image's heaviest
  gap: 0.25  # ellipses farther apart than this share of the image are separate objects; 1 allows only one
images_per_class: 21  # each class is learned from a sample of at most this many; all images get boxes
threshold: 0.3  # an object is kept if it has this share of the words of the image's heaviest
halo: 0.0  # cells of a 64 × 64 map taken off each side of a box
noisy_matches: 5  # doubt a tag with at most this many words in its class's parts, and train again without it
