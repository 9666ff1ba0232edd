# Tightens the masks that a localizer cut loosely (localizer.outline_cut) to their pixels, and rates each box.
pixel_fitting:
  _target_: lcl_torch.refiners.pixel_fitting.PixelFitting
