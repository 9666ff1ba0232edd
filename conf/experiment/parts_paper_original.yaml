# @package _global_
# "Original" in the shared-parts paper's table 2: six classes, and no noisy-image rule.
defaults:
  - parts_paper_improved

localizer:
  noisy_matches: null
