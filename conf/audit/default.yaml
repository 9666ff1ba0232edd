# How likely each tag is to be wrong, and which seem missing, judged by linear probes that never saw the image.
_target_: lcl_torch.audit.TagAudit
cut: 0.65  # a tag is suspect above this probability; 1 reports the probabilities and suspects none
folds: 10
penalty: 8.0  # of the probes' ridge regression, on a sum over images
twin_similarity: 0.9  # images with this cosine or more are held out together; 1 joins only identical ones
