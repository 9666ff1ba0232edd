# A briefly trained head labels the images anew. It runs where the localizer gives masks, and the detector is a head
# with a draft_share above 0.
self_training:
  _target_: lcl_torch.refiners.self_training.SelfTraining
  teacher: ${detector}
