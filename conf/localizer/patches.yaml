# Latent category learning on the backbone's patch tokens.
_target_: lcl_torch.localizers.patches.PatchLocalizer
images_per_class: 300  # each class is learned from a sample of at most this many; all images get boxes
sweeps: 50  # SGD steps that serve each class
scorer_penalty: 0.001  # L2 penalty of the patch scorer
top_share: 0.025  # an image's score is the mean of this share of its patches
learner: kmeans  # of the latent categories: kmeans or plsa, both online
K: 30  # latent categories of each class
category_share: 0.6  # weight of the categories' map against the scorer's
first_threshold: 0.65  # cut of that first map, relative to its peak
first_temperature: 0.1  # of the diffusion between similar patches, on that map
rounds: 2  # of EM
softmax_penalty: 0.0003  # L2 penalty of the softmax that each round fits
temperature: 0.09  # of the diffusion on the later maps
threshold: 0.55  # cut of the later maps, relative to their peak
novelty_share: 0.5  # weight of the anomaly score in the later maps, where images without the class show the same scenes
outline_cut: 0.7  # objects are cut at this share of `threshold` and then fitted to their pixels; null does neither
halo: 0.3  # patches taken off each side of a box that is not so fitted
