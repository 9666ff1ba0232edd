"""The deformable part model of Felzenszwalb et al. (2010), trained on a localizer's boxes."""
