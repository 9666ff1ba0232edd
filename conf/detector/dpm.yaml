# A deformable part model on HOG for each class. It reads pixels, and needs no backbone to predict.
_target_: lcl_torch.papers.lcl.dpm.training.PartModelTrainer
components: 3  # shapes for each class; each also stands for its mirror image
parts: 8  # of each component; 0 gives rigid templates
root_area: 60  # the most cells in a root; the smallest object found covers about this many 8 × 8 pixels at `size`
size: 500  # pixels on the long side of the pyramid's largest level; time grows with its square
scales_per_octave: 5
root_rounds: 8  # of placing the objects, searching for negatives and refitting, before parts are added
part_rounds: 6  # and after
steps: 25  # of L-BFGS in each round
cost: 1.1  # the SVM's C is this over sqrt(a component's positive examples × its cells)
min_overlap: 0.65  # the IoU with the localizer's box within which a window may move
min_object_score: 0.25  # from which a box that is not its tag's best is learnt from
max_objects: 250  # of each class; more need more negative_images, or false alarms never get rare
negative_images: 600  # searched in all the part rounds together
max_negatives: 5000  # kept for each component
